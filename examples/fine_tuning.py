"""Pretrain on many rows of one task, then fine-tune only the last layer on a few of another."""

import jax
import numpy as np
import optax

from jaxregress import HeteroscedasticMLP, metrics, train

rng = np.random.default_rng(0)


def task(rows, gain, offset):
    x = rng.uniform(-2, 2, (rows, 3))
    shape = np.sin(2 * x[:, 0]) * x[:, 1] + np.abs(x[:, 2])
    return x, gain * shape + offset + 0.1 * rng.normal(size=rows)


model, key = HeteroscedasticMLP((32, 32)), jax.random.key(0)
pretrained = train(model, *task(4000, 1.0, 0.0), key=key, learning_rate=3e-3)

few, (x_test, y_test) = task(40, 1.3, -1.0), task(1000, 1.3, -1.0)
frozen = {layer: layer != "Dense_2" for layer in pretrained.variables["params"]}
optimizer = optax.selective_transform(optax.adam(3e-3), freeze_mask=frozen)
runs = {
    "pretrained": pretrained,
    "from scratch": train(model, *few, key=key, epochs=300, learning_rate=3e-3),
    "fine-tuned": train(
        model, *few, key=key, epochs=300, variables=pretrained.variables, optimizer=optimizer
    ),
}
errors = {name: metrics.rmse(run.predict(x_test)[0], y_test) for name, run in runs.items()}
for name, error in errors.items():
    print(f"RMSE, {name}: {error:.2f}")
