"""The state of a Bayesian linear head."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxregress.core import evidence, gram, head, sizes, xp_numpy
from jaxregress.core.gram import Cholesky
from torch_compat import _xp as xp
from torch_compat.test_time._base import NARROW

_CHUNK_CELLS = 2**18  # narrow rows are predicted in longer chunks
_LEAST_WEIGHT = 1e-300  # gives a head without rows the centre 0
_SOLVE_ROWS = 8  # up to here, solving with the factor is as quick as using its inverse


@dataclass
class Prior:
    """The weights' Gaussian prior."""

    mean: Tensor  # (outputs, width)
    precision: float
    inputs: int  # the width without the intercept
    scale: float = 1.0  # what `forget_prior` has left of it
    floor: float = head.MIN_PRIOR_SCALE  # below which that counts for no less

    @property
    def effective_precision(self) -> float:
        return self.precision * max(self.scale, self.floor)

    @cached_property
    def gram(self) -> Tensor:
        return gram.prior_gram(xp, self.mean, self.inputs, self.effective_precision)


@dataclass
class HeadState:
    """Never changed, only replaced: so a refused call leaves no trace, and caches stay valid."""

    prior: Prior
    noise: tuple[float, ...]  # one variance, or one for each output
    jitter: float
    gram: Tensor  # of [design without its ones, 1, targets]
    count: float = 0.0
    fitted: bool = False
    tunable: bool = True  # false if the targets' squares are unknown, as in torchregress's files
    rbf: tuple[Tensor, float] | None = None  # centres and gamma
    _groups: list[Cholesky] | None = field(default=None, init=False)

    def library(self, rows: int, *tensors: Any) -> tuple[Any, ...]:
        """The array namespace for a job of this many rows, then the tensors as its arrays.

        On small matrices the time goes to calls, not arithmetic, and NumPy's calls are cheaper.
        """
        if rows > gram.FEW_ROWS or self.gram.shape[0] > NARROW or not self.gram.is_cpu:
            return xp, *tensors
        return xp_numpy, *[None if tensor is None else tensor.numpy() for tensor in tensors]

    def groups(self) -> list[Cholesky]:
        """The posterior, factorised once for each noise variance."""
        if self._groups is None:
            size = self.prior.inputs + 1
            lib, data, prior = self.library(0, self.gram, self.prior.gram)
            groups = [gram.factorise(lib, data, prior, v, size, self.jitter) for v in self.noise]
            if len(groups) > 1:
                groups = [Cholesky(f, p[:, k : k + 1]) for k, (f, p) in enumerate(groups)]
            self._groups = groups
        return self._groups

    @cached_property
    def factored(self) -> head.Factored:
        ones = self.prior.inputs
        width = self.prior.mean.shape[1]
        centre = (
            self.gram[ones, :ones] / self.gram[ones, ones].clamp(min=_LEAST_WEIGHT) * (width > ones)
        )
        groups = [Cholesky(*map(torch.as_tensor, group)) for group in self.groups()]
        post = gram.invert(xp, groups, centre.float().double(), centre.new_tensor(self.noise))
        return post._replace(root=post.root[..., :width])

    @cached_property
    def factored_float32(self) -> head.Factored:
        return head.Factored(*(array.float() for array in self.factored))

    @cached_property
    def trace(self) -> Tensor:
        """Of each group's posterior covariance."""
        return head.weight_root(xp, self.factored).square().sum(dim=(1, 2))

    @np.errstate(all="ignore")  # what is not finite is reported by the caller
    def added(self, forgetting: float, x: Tensor, y: Tensor, w: Tensor | None) -> Tensor | None:
        """The faded Gram matrix with these rows, or None if that is not finite."""
        lib, old, *rows = self.library(x.shape[0], self.gram, x, y, w)
        new = gram.accumulate(lib, old, forgetting, *rows)
        if not math.isfinite(new.trace()):
            return None
        return new if lib is xp else torch.from_numpy(new)

    @np.errstate(all="ignore")
    def moments(self, x: Tensor, with_variance: bool, single: bool) -> tuple[Any, Any]:
        """The mean (rows, outputs) and epistemic variance (rows, groups), as arrays or tensors.

        `single` allows float32 products, which are accurate because the posterior is centred.
        """
        rows = x.shape[0]
        if rows <= _SOLVE_ROWS and len(self.noise) == 1:
            lib, x = self.library(rows, x)
            mean, variance = gram.moments(lib, self.groups()[0], x)
            return mean, variance[:, None]
        post = self.factored_float32 if single and _exact_float32(x) else self.factored
        lib, x, *arrays = self.library(rows, x, *post)
        post = head.Factored(*arrays)
        size = max(gram.CHUNK_ROWS, _CHUNK_CELLS // x.shape[1])
        means = []
        variances = []
        for chunk in sizes.chunks(rows, size):
            centred = lib.astype(x[chunk] - post.centre, post.centre.dtype)
            means.append(head.predictive_mean(post, centred))
            if with_variance:
                each = [head.epistemic_variance(lib, r, centred, upper=True) for r in post.root]
                variances.append(each[0][:, None] if len(each) == 1 else lib.stack(each, axis=1))
        return lib.concat(means), lib.concat(variances) if with_variance else None

    def tuned_noise(self) -> tuple[float, ...]:
        """The noise variance of each output that maximises the evidence."""
        spectrum = gram.spectrum(xp, self.gram, self.prior.mean, self.prior.inputs)
        if not (self.tunable and spectrum.weight > 0):
            return self.noise
        precision = self.gram.new_tensor(self.prior.effective_precision)
        return tuple(evidence.maximise(xp, spectrum, precision, tune_prior=False)[0].tolist())


def _exact_float32(x: Tensor) -> bool:
    """Whether torch is set to multiply float32 in full, not in TF32 or half precision."""
    backend = torch.backends.mkldnn if x.is_cpu else torch.backends.cuda
    full = backend.matmul.fp32_precision in ("none", "ieee")
    return full and not torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)
