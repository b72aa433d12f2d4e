"""torch_compat's losses beside the bare formulas: python benchmarks/torch_losses.py"""

from functools import partial

import torch
from harness import race, speed_header, speed_row
from torch_baselines import beta_nll

from torch_compat.losses import BetaNLLLoss, GaussianNLLLoss


def gaussian_nll(mean, log_var, y):
    return (0.5 * ((y - mean).square() / log_var.exp() + log_var)).mean()


def forward_and_backward(loss, mean, log_var, y):
    mean.grad = log_var.grad = None
    loss(mean, log_var, y).backward()


speed_header()
for module, bare in ((BetaNLLLoss(), beta_nll), (GaussianNLLLoss(), gaussian_nll)):
    for size in (64, 10_000, 1_000_000):
        inputs = [torch.randn(size, 1, requires_grad=grad) for grad in (True, True, False)]

        def ours(mean, log_var, y, module=module):
            return module((mean, log_var), y)

        times = race(*(partial(forward_and_backward, f, *inputs) for f in (ours, bare)), rounds=9)
        speed_row(f"`{type(module).__name__}`, {size:,} elements", *times, 1 / 1.3)
