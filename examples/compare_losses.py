"""Gaussian NLL against beta-NLL, over paired seeds."""

import numpy as np

from jaxregress import HeteroscedasticMLP, metrics, sweep

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (2000, 1))
true_std = 0.15 + 0.45 * abs(x)
y = 2 * x + true_std * rng.normal(size=x.shape)

runs = sweep(
    HeteroscedasticMLP(),
    x[:1500],
    y[:1500],
    seeds=range(8),
    betas=(0.0, 0.5),
    validation=(x[1500:], y[1500:]),
)
nll, change = runs.summary("nll"), runs.paired("nll")
print(f"true model: NLL {metrics.nll(2 * x[1500:], true_std[1500:], y[1500:]):.3f}")
for i, beta in enumerate(runs.betas):
    print(f"beta {beta}: NLL {nll.mean[i, 0]:.3f} +/- {nll.standard_error[i, 0]:.3f}")
print(f"difference: {change.lower[1, 0]:+.3f} to {change.upper[1, 0]:+.3f}. {change.meaning}")
