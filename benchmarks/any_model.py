"""Each kind of model, loaders and grids: python benchmarks/any_model.py [UCI_DIR]

With UCI_DIR, it scores ensembles of a plain net on those sets instead.
"""

import sys
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
import uci
from flax import nnx
from harness import duration, header, process, race, row

from jaxregress import HeteroscedasticMLP, sweep, train

KEY = jax.random.key(0)
LOADER_BATCH = 256
LOADER_INPUTS = 32


def forward(layers, x):
    *hidden, (kernel, bias) = layers
    for weights, offsets in hidden:
        x = jax.nn.relu(x @ weights + offsets)
    out = x @ kernel + bias
    return out[:, :1], out[:, 1:]


class InNNX(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(1, 64, rngs=rngs)
        self.second = nnx.Linear(64, 64, rngs=rngs)
        self.last = nnx.Linear(64, 2, rngs=rngs)

    def __call__(self, x):
        out = self.last(nnx.relu(self.second(nnx.relu(self.first(x)))))
        return out[:, :1], out[:, 1:]


class InEquinox(eqx.Module):
    layers: list

    def __call__(self, x):
        return forward(self.layers, x)


def initial(key, x):
    shapes = (x.shape[1], 64), (64, 64), (64, 2)
    return [
        (jax.random.normal(own, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for own, shape in zip(jax.random.split(key, 3), shapes, strict=True)
    ]


def kinds():
    x = np.random.default_rng(0).uniform(-2, 2, (1500, 1)).astype("f")
    models = {
        "Linen": HeteroscedasticMLP(),
        "NNX": InNNX(nnx.Rngs(0)),
        "Equinox": InEquinox(initial(KEY, x)),
        "A pair of functions": (initial, forward),
    }
    times = race(*(partial(train, m, x, 2 * x, key=KEY) for m in models.values()), rounds=15)
    header("Model", "A run", "Over Linen's", "Target")
    for name, seconds in zip(models, times, strict=True):
        row(name, duration(seconds), f"{seconds / times[0]:.2f}", "1.10")


def generated(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        x = rng.random((LOADER_BATCH, LOADER_INPUTS), np.float32)
        yield x, x[:, :1]


def loaders():
    model = HeteroscedasticMLP((256,) * 3)
    x, y = map(np.concatenate, zip(*generated(400), strict=True))
    rows = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    sampler = torch.utils.data.BatchSampler(range(len(x)), LOADER_BATCH, False)
    sources = {
        "In memory": {"x": jnp.asarray(x), "y": jnp.asarray(y), "batch_size": LOADER_BATCH},
        "A generator function": {"batches": partial(generated, 400)},
        "A `DataLoader` that slices batches": {
            "batches": torch.utils.data.DataLoader(rows, None, sampler=sampler)
        },
        "A `DataLoader` that collates rows": {
            "batches": torch.utils.data.DataLoader(rows, LOADER_BATCH)
        },
    }
    times = race(
        *(partial(train, model, key=KEY, epochs=2, **s) for s in sources.values()), rounds=3
    )
    header("Data", "Two epochs", "Share of the in-memory speed", "Target")
    for name, seconds in zip(sources, times, strict=True):
        row(name, duration(seconds), f"{times[0] / seconds:.0%}", "80%")
    header("Rows from a generator", "Peak memory")
    for count in (400, 8000):
        _, megabytes = process(sys.executable, __file__, "--generate", count)
        row(f"{count * LOADER_BATCH:,}", f"{megabytes:.0f} MB")


def compilations():
    names = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **details: (
            event.endswith("backend_compile_duration") and names.append(details["fun_name"])
        )
    )
    x = np.random.default_rng(0).normal(size=(500, 4))
    grid = {"weight_decay": [0, 0.01, 0.1, 1], "hidden": [(32,), (64,)]}
    rates = 1e-4, 1e-3, 3e-3, 1e-2
    sweep(HeteroscedasticMLP(), x, x[:, 0], optimizer=optax.adamw, learning_rates=rates, grid=grid)
    print(f"\n4 decays x 4 rates x 2 widths: {names.count('jit(_job)')} compilations (target: 2).")


def ensemble_scores(X, y, new, actual):
    """The ensemble's coverage and NLL, and the mean NLL of its runs. A fifth validates."""
    rows = np.random.default_rng(0).permutation(len(y))
    validating, training = np.split(rows, [len(y) // 5])
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    X, new = ((each - X.mean(axis=0)) / spread for each in (X, new))
    unit = y.std()
    y, actual = ((each - y.mean()) / unit for each in (y, actual))
    options = {"seeds": range(5), "epochs": max(40, 150_000 // len(y)), "patience": 30}
    runs = sweep(
        HeteroscedasticMLP(),
        X[training],
        y[training],
        validation=(X[validating], y[validating]),
        **options,
    )
    ensemble = runs.ensemble()
    predicted = ensemble.predict_distribution(new)
    means, log_vars = np.array([run.predict(new) for run in ensemble.runs])[..., 0].swapaxes(0, 1)
    squared_z = (actual - means) ** 2 / np.exp(log_vars)
    alone = np.mean(squared_z + log_vars + np.log(2 * np.pi)) / 2
    held = np.mean(abs(predicted.cdf(actual) - 0.5) <= 0.45)
    return (
        held,
        -predicted.log_prob(actual).mean() + np.log(unit),
        np.mean(squared_z < 1.645**2),
        alone + np.log(unit),
    )


def ensembles(folder):
    header("Set", "Ensemble: 90% coverage", "NLL", "A single run: 90% coverage", "NLL")
    for name in uci.PUBLISHED:
        splits = list(uci.splits(Path(folder, name, "data"), 20))
        splits = splits if len(splits[0][1]) < 2000 else splits[:2]
        scores = np.mean([ensemble_scores(*split) for split in splits], axis=0)
        row(name, *map(format, scores, (".1%", ".3f") * 2))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--generate", count]:
            train(
                HeteroscedasticMLP((256,) * 3),
                batches=partial(generated, int(count)),
                key=KEY,
                epochs=1,
            )
        case [folder]:
            ensembles(folder)
        case _:
            kinds()
            loaders()
            compilations()
