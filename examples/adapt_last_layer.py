"""Adapt a frozen net's last layer while a sensor drifts, in Flax and then in torch.

The head learns the net's errors from its features, with rows weighted by its predicted precision.
"""

import jax
import numpy as np
import torch

from jaxregress import HeteroscedasticMLP, metrics, streaming, train
from torch_compat.convert import mlp_from_jax
from torch_compat.test_time import AdaptiveBayesianHead

rng = np.random.default_rng(0)


def readings(drift):
    x = rng.uniform(-2, 2, (len(drift), 2)).astype(np.float32)
    y = (1 + drift) * np.sin(2 * x[:, 0]) + x[:, 1] + drift + 0.1 * rng.normal(size=len(x))
    return x, y[:, None].astype(np.float32)


def report(name, mean, std):
    mean, std = np.asarray(mean), np.asarray(std)
    rmse, coverage = metrics.rmse(mean, y), metrics.coverage(*metrics.interval(mean, std, 0.9), y)
    print(f"{name}: RMSE {rmse:.2f}; 90% intervals cover {coverage:.0%}")
    return rmse, coverage


model = HeteroscedasticMLP()
variables = train(model, *readings(np.zeros(3000)), key=jax.random.key(0)).variables
x, y = readings(np.linspace(0, 1, 2000))

mean, log_var = model.apply(variables, x)
features = model.apply(variables, x, method="features")
_, correction = streaming.stream(streaming.init(64), features, y - mean, np.exp(-log_var))
frozen = report("frozen", mean, np.exp(log_var / 2))
in_flax = report("Flax", mean + correction.mean, correction.std)

net, head = mlp_from_jax(model, variables), AdaptiveBayesianHead(64)
with torch.no_grad():
    mean, log_var = net(torch.from_numpy(x))
    features = net.features(torch.from_numpy(x))
correction = head.stream(features, torch.from_numpy(y) - mean, torch.exp(-log_var))
in_torch = report("torch", mean + correction.mean, correction.std)
print(f"after {head.rows_seen} rows, recent coverage is {head.recent_coverage:.0%}")
