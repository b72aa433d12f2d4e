"""`train` takes any kind of model, any shape of data, a loader, and variables to start from."""

import pickle
import subprocess
import sys
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import optax
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles import fan
from test_training import assert_trees_close

from jaxregress import HeteroscedasticMLP, Run, init_train_state, sweep, train, train_step
from jaxregress._runtime import devices
from jaxregress.training import batches

KEY = jax.random.key(0)
X, Y, _ = fan(96)
NET = kinds.LinenNet()


@pytest.fixture(scope="module")
def reference():
    return train(NET, X, Y, key=KEY, epochs=5, validation=(X, Y))


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_one_net_in_four_ways(kind, reference, tmp_path):
    model = kinds.built(kind, KEY)
    before = model(X)[0] if kind in ("nnx", "equinox") else None
    run = train(model, X, Y, key=KEY, epochs=5, validation=(X, Y))
    assert_trees_close(run.history, reference.history)
    expected = NET.apply(reference.variables, X)
    run.save(tmp_path / "run")
    for predict in (run.predict, run.module(), Run.load(tmp_path / "run", model).predict):
        assert_trees_close(tuple(predict(X)), expected)
    if before is not None:
        assert type(run.module()) is type(model)
        assert_array_equal(model(X)[0], before)
    alone = Run.load(tmp_path / "run")
    assert_trees_close(alone.history, run.history)
    again = train(model, X, Y, key=KEY, epochs=5, validation=(X, Y), variables=alone.variables)
    assert again.history["val_loss"][0] < run.history["val_loss"][-1]


@pytest.mark.parametrize("kind", ["linen", "nnx", "equinox", "bridge"])
def test_modes_statistics_and_dropout(kind, rng):
    """Half the rows have no weight, so the statistics must not see them."""
    x = rng.normal(5, 1, (128, 4)).astype("f")
    x[::2] = np.nan
    options = {"key": KEY, "epochs": 6, "batch_size": 128, "optimizer": optax.sgd(0.0)}
    run = train(
        kinds.with_modes(kind, KEY), x, np.zeros(128), weights=np.arange(128) % 2, **options
    )
    assert len(set(run.history["loss"].tolist())) == 6
    means = [leaf for leaf in jax.tree.leaves(run.variables) if np.mean(leaf) > 2]
    assert_allclose(means, np.full((1, 4), 5), atol=0.4)
    assert_allclose(run.predict(x[1:8:2])[0], run.predict(x[1:8:2][::-1])[0][::-1], rtol=1e-5)


def test_nnx_and_equinox_are_imported_only_when_used():
    script = (
        "import sys, jaxregress; jaxregress.train; jaxregress.sweep; "
        "assert not {'equinox', 'flax.nnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sown_values_and_other_random_streams():
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = x + jax.random.normal(self.make_rng("noise"), x.shape)
            for collection in ("intermediates", "losses"):
                self.sow(collection, "x", x)
            return nn.Dense(1)(x), jnp.zeros(1)

    run = train(Noisy(), X, Y, key=KEY, epochs=4, batch_size=96, optimizer=optax.sgd(0.0))
    assert len(set(run.history["loss"].tolist())) == 4
    assert list(run.variables) == ["params"]
    assert run.predict(X)[0].shape == (96, 1)


class Sequence(nn.Module):
    @nn.compact
    def __call__(self, x):
        out = nn.Dense(4)(x["steps"]) + nn.Embed(3, 4)(x["shop"])[:, None]
        return out[..., :2], out[..., 2:]


@pytest.mark.parametrize("shape", [(40,), (40, 6), (40, 6, 2)])
def test_pytrees_sequences_and_masks(shape, rng):
    """With one full batch, the first loss is the weighted mean over the elements."""
    x = {"steps": rng.normal(size=(40, 6, 3)).astype("f"), "shop": rng.integers(3, size=40)}
    y = rng.normal(size=(40, 6, 2)).astype("f")
    weights = rng.integers(3, size=shape)
    each = np.broadcast_to(weights.reshape(shape + (1,) * (3 - len(shape))), y.shape)
    mean, log_var = Sequence().apply(Sequence().init(KEY, x), x)
    nll = ((y - mean) ** 2 / np.exp(log_var) + log_var + np.log(2 * np.pi)) / 2
    y[each == 0] = np.nan
    x["steps"][~each.any(axis=2)] = np.nan

    data = {"weights": weights, "epochs": 2, "validation": (x, y, weights)}
    run = train(Sequence(), x, y, key=KEY, beta=0.0, **data)
    assert not run.diverged
    assert_allclose(run.history["loss"][0], np.average(nll, weights=each), rtol=1e-5)
    if len(shape) == 2:
        optimizer = optax.adam(1e-3)
        state = init_train_state(Sequence(), optimizer, x, key=KEY)
        _, loss = train_step(
            Sequence(), optimizer, state, x, y, weights=weights, beta=lambda step: 0.0
        )
        assert_allclose(loss, run.history["loss"][0], rtol=1e-5)
        folds = [(np.arange(30), np.arange(30, 40))]
        runs = sweep(Sequence(), x, y, weights=weights, splits=folds, seeds=[0, 1], epochs=2)
        assert np.isfinite(runs.metrics["crps"]).all()
        assert runs.ensemble().predict_distribution(x).mean.shape == (240, 2)


def test_a_nan_that_no_weight_excuses_is_reported():
    x = X.copy()
    x[5] = np.nan
    assert train(NET, x, Y, key=KEY, epochs=5, weights=np.arange(96) % 2).diverged


def in_batches(size=20):
    for first in range(0, 96, size):
        yield X[first : first + size], Y[first : first + size]


@pytest.mark.parametrize("loader", ["function", "list", "torch"])
def test_a_loader_takes_the_steps_of_ones_own_loop(loader, monkeypatch):
    monkeypatch.setattr(batches, "CHUNK_BATCHES", 2)
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    given = {
        "function": in_batches,
        "list": list(in_batches()),
        "torch": torch.utils.data.DataLoader(rows, 20),
    }
    run = train(NET, batches=given[loader], key=KEY, epochs=2, optimizer=ADAM)
    state = init_train_state(NET, ADAM, X, key=KEY)
    for _ in range(2):
        total = 0
        for x, y in in_batches():
            state, loss = train_step(NET, ADAM, state, x, y)
            total += loss * len(x)
    assert_trees_close(run.variables, state.variables)
    assert_allclose(run.history["loss"][1], total / 96, rtol=1e-5)


ADAM = optax.adam(1e-2)


def test_a_loader_may_fill_one_buffer_again_and_again():
    def refilling():
        buffer = np.empty((2, 16, 1), "f")
        for batch in in_batches(16):
            buffer[:] = batch
            yield buffer[0], buffer[1]

    runs = (
        train(NET, batches=each, key=KEY, epochs=2) for each in (refilling, list(in_batches(16)))
    )
    assert_trees_close(*runs)


def test_a_callback_and_a_bar_change_nothing(reference, capsys):
    seen = []
    run = train(
        NET, X, Y, key=KEY, epochs=5, validation=(X, Y), callback=seen.append, progress=True
    )
    assert_trees_close(run, reference)
    assert [figures["epoch"] for figures in seen] == [0, 1, 2, 3, 4]
    assert_allclose(
        [figures["val_nll"] for figures in seen], reference.history["val_nll"], rtol=1e-5
    )
    assert "100%" in capsys.readouterr().err


def test_patience_stops_a_loader():
    run = train(NET, batches=in_batches, key=KEY, validation=(X, -Y), patience=3, optimizer=ADAM)
    assert run.epochs == run.best_epoch + 4 < 80


def test_fine_tuning_a_head_on_a_frozen_body(reference):
    body = {"params": {"Dense_0": reference.variables["params"]["Dense_0"]}}
    frozen = optax.selective_transform(ADAM, freeze_mask={"Dense_0": True, "Dense_1": False})
    runs = sweep(NET, X, -Y, seeds=[1, 2], variables=body, optimizer=frozen, epochs=3)
    kernels = {name: layer["kernel"][0, 0] for name, layer in runs.variables["params"].items()}
    assert_array_equal(kernels["Dense_0"], [body["params"]["Dense_0"]["kernel"]] * 2)
    assert abs(np.diff(kernels["Dense_1"], axis=0)).max() > 0.1
    assert runs.learning_rates == (None,)


def test_functions_that_read_a_changed_variable(compilations):
    settings = {"decay": 0.0}

    def optimizer(rate):
        return optax.adamw(rate, weight_decay=settings["decay"])

    def size():
        run = train(NET, X, Y, key=KEY, optimizer=optimizer, epochs=2)
        return optax.tree.norm(run.variables)

    plain = size()
    settings["decay"] = 200.0
    assert size() < 0.7 * plain
    compilations.clear()
    size()
    assert not compilations


class Weights(NamedTuple):
    slope: jax.Array


def test_files_keep_any_container_and_dtype_and_pickles_any_model(tmp_path):
    model = (lambda key, x: Weights(jnp.ones(1, jnp.bfloat16)), lambda w, x: (w.slope * x, 0 * x))
    run = train(model, X, Y, key=KEY, epochs=2, optimizer=optax.sgd(0.1))
    run.save(tmp_path / "run")
    assert Run.load(tmp_path / "run").variables["slope"].dtype == jnp.bfloat16
    unpickled = pickle.loads(pickle.dumps(run))
    for again in (Run.load(tmp_path / "run", model), unpickled.with_model(model)):
        assert_array_equal(again.predict(X), run.predict(X))
    with pytest.raises(ValueError, match="no model"):
        unpickled.predict(X)
    with pytest.raises(ValueError, match="which the model lacks"):
        Run.load(tmp_path / "run", NET).predict(X)


def test_a_net_in_half_precision():
    run = train(HeteroscedasticMLP((8,), dtype=jnp.bfloat16), X, Y, key=KEY, learning_rate=3e-2)
    assert run.module()(X)[0].dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves(run.variables)} == {np.dtype("f")}
    assert abs(run.predict(X)[0] - 2 * X).mean() < 0.3


def test_an_accelerator_makes_a_fixed_number_of_trips(monkeypatch):
    def program(count):
        return devices.repeat(lambda trip, total: total + trip, 0, count, 10)

    assert "while" in str(jax.make_jaxpr(lambda n: program(n))(4))
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    assert "while" not in str(jax.make_jaxpr(lambda n: program(n))(4))
    assert jax.jit(program)(4) == 6


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"model": "net"}, "Linen, NNX or Equinox"),
        ({"x": {"a": X, "b": X[1:]}}, "same number of rows"),
        ({"batches": in_batches}, "or else batches"),
        ({"x": None, "y": None, "batches": in_batches()}, "generator function"),
        ({"x": None, "y": None, "batches": []}, "no batch"),
        ({"x": None, "y": None, "batches": [X]}, r"must be \(x, y\)"),
        ({"variables": {"Dense_0": {"bias": np.ones(8)}}}, "model has params/Dense_0/bias"),
        ({"variables": {"params": {"Dense_0": {"bias": np.ones(3)}}}}, r"needs \(8,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises((ValueError, TypeError), match=named):
        train(**{"model": NET, "x": X, "y": Y, "key": KEY} | arguments)
