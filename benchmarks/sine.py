"""The sine experiment of Seitzer et al. (2022): python benchmarks/sine.py

Under the plain NLL a net fits a few periods and calls the rest noise. Beta-NLL fits them all.
"""

import flax.linen as nn
import numpy as np
from harness import header, row

from jaxregress import HeteroscedasticMLP, sweep

x = np.linspace(0, 12, 1000)[:, None]
y = 0.4 * np.sin(2 * np.pi * x) + 0.01 * np.random.default_rng(0).normal(size=x.shape)
model = HeteroscedasticMLP(
    (128, 128), activation=nn.tanh, kernel_init=nn.initializers.xavier_uniform()
)
runs = sweep(
    model,
    x,
    y,
    seeds=range(2),
    betas=(0.0, 0.5, 1.0),
    learning_rates=(5e-4,),
    epochs=30_000,  # 300,000 steps
    batch_size=100,
    validation=(x, y),
)
header("Beta", "RMSE of each seed")
for beta, scores in zip(runs.betas, runs.metrics["rmse"][:, 0], strict=True):
    row(beta, ", ".join(f"{score:.3f}" for score in scores))
