import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import fan
from scipy import stats

from jaxregress import (
    HeteroscedasticMLP,
    init_train_state,
    student_t_nll,
    train,
    train_step,
)
from jaxregress._runtime import random_bits

KEY = jax.random.key(0)
SMALL = HeteroscedasticMLP(hidden=(16,))
X, Y, _ = fan(200)


def assert_trees_close(a, b, tolerance=1e-5):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=tolerance, atol=tolerance), a, b)


def test_validation_nll_is_near_the_true_models():
    x, y, std = fan(2000)
    model = HeteroscedasticMLP()
    run = train(model, x[:1500], y[:1500], key=KEY, validation=(x[1500:], y[1500:]))
    mean, log_var = model.apply(run.variables, x[1500:])
    nll = -stats.norm.logpdf(y[1500:], mean, np.exp(log_var / 2)).mean()
    assert nll < -stats.norm.logpdf(y[1500:], 2 * x[1500:], std[1500:]).mean() + 0.05
    assert_allclose(run.history["val_nll"][-1], nll, rtol=1e-5)
    assert not run.diverged


class Tally(nn.Module):
    """One weight for each row, so gradient descent on the mean counts each row's uses."""

    rows: int

    @nn.compact
    def __call__(self, x):
        mean = self.param("uses", nn.initializers.zeros, (self.rows,))[x]
        return mean, jnp.zeros_like(mean)


@pytest.mark.parametrize("rows", [1, 5, 64, 65, 203])
def test_every_row_is_used_once_in_every_epoch(rows):
    run = train(
        Tally(rows),
        np.arange(rows)[:, None],
        np.zeros(rows),
        key=KEY,
        epochs=3,
        optimizer=optax.sgd(1.0),
        loss=lambda mean, log_var, y: -mean,
    )
    assert_allclose(run.variables["params"]["uses"], 3 * -(-rows // 64) / rows, rtol=1e-5)


shuffle = jax.jit(lambda seed, n: random_bits.shuffle(seed, jnp.arange(3000) % n, n))


@given(st.integers(0, 2**32 - 1), st.integers(1, 3000))
def test_shuffle_is_a_permutation(seed, n):
    assert sorted(shuffle(np.uint32(seed), n)[:n].tolist()) == list(range(n))


def test_shuffles_and_initial_weights_are_uniform():
    seeds = random_bits.bits_at(KEY, jnp.arange(20_000))
    first = np.array(jax.vmap(lambda seed: random_bits.shuffle(seed, jnp.arange(2), 50))(seeds))
    assert stats.chisquare(np.bincount(first[:, 0])).pvalue > 1e-3
    assert stats.chisquare(np.bincount((first[:, 1] - first[:, 0]) % 50)[1:]).pvalue > 1e-3
    assert stats.kstest(random_bits.uniform(KEY, (20_000,), 1.0), "uniform", (-1, 2)).pvalue > 1e-3


class ConvNet(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, x, train):
        for width in self.widths:
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(width, (3, 3))(x)))
        x = nn.Dropout(0.1, deterministic=not train)(x.mean(axis=(1, 2)))
        return nn.Dense(1)(x)[:, 0], nn.Dense(1)(x)[:, 0]


def test_images_with_dropout_and_batch_norm(rng):
    y = rng.normal(size=100)
    x = 5 + y[:, None, None, None] + 0.3 * rng.normal(size=(100, 4, 4, 1))
    options = {"epochs": 60, "batch_size": 32, "learning_rate": 1e-2, "validation": (x, y)}
    run = train(ConvNet([8]), x, y, key=KEY, **options)
    assert run.history["val_rmse"][-1] < 0.4
    assert abs(run.variables["batch_stats"]["BatchNorm_0"]["mean"]).max() > 0.5


def test_dropout_changes_from_step_to_step():
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, x, deterministic):
            return nn.Dense(1)(nn.Dropout(0.5)(x, deterministic)), jnp.zeros(())

    run = train(Noisy(), np.ones((1, 32)), [0.0], key=KEY, epochs=5, optimizer=optax.sgd(0.0))
    assert len(set(run.history["loss"].tolist())) == 5


@pytest.mark.slow
def test_train_works_inside_jit_vmap_and_grad():
    def final_loss(key, beta, rate=1e-2):
        return train(SMALL, X, Y, key=key, beta=beta, learning_rate=rate, epochs=2).history["loss"][
            -1
        ]

    keys, betas = jax.random.split(KEY, 3), jnp.array([0.0, 0.5, 1.0])
    alone = list(map(final_loss, keys, betas))
    assert_allclose(jax.jit(jax.vmap(final_loss))(keys, betas), alone, rtol=1e-4)

    def after_sgd(rate):
        run = train(
            SMALL, X, Y, key=KEY, beta=0.0, learning_rate=rate, optimizer=optax.sgd, epochs=1
        )
        return run.history["loss"][0]

    slope = (after_sgd(1.1e-3) - after_sgd(0.9e-3)) / 2e-4
    assert_allclose(jax.grad(after_sgd)(1e-3), slope, rtol=0.05)


def test_own_loop_matches_train_with_schedules_and_weights(rng):
    weights, beta = rng.uniform(0, 2, 200), optax.linear_schedule(1.0, 0.0, 4)
    rate = optax.cosine_decay_schedule(1e-2, 5)
    options = {"beta": beta, "learning_rate": rate, "weights": weights}
    run = train(SMALL, X, Y, key=KEY, epochs=5, batch_size=200, **options)
    optimizer = optax.adam(rate)
    state = init_train_state(SMALL, optimizer, X, key=KEY)
    assert_trees_close(state.variables, SMALL.init(KEY, X))
    for step in range(5):
        state, loss = train_step(SMALL, optimizer, state, X, Y, beta=beta(step), weights=weights)
        assert_allclose(loss, run.history["loss"][step], rtol=1e-5)
    assert_trees_close(state.variables, run.variables)


def test_weights_count_as_copies_and_zero_hides_nan():
    copies, x, y = np.arange(200) % 3, X.copy(), Y.copy()
    x[0] = y[3] = np.nan
    options = {"key": KEY, "epochs": 5, "batch_size": 1000}
    repeated = train(SMALL, X.repeat(copies, 0), Y.repeat(copies, 0), **options)
    assert_trees_close(train(SMALL, x, y, weights=copies, **options).variables, repeated.variables)


def test_early_stopping_returns_the_best_epoch():
    model = HeteroscedasticMLP()
    options = {"epochs": 2000, "learning_rate": 1e-2, "patience": 20}
    run = train(model, X[:12], Y[:12], key=KEY, validation=(X[12:], Y[12:]), **options)
    curve = np.array(run.history["val_nll"])
    assert run.best_epoch == np.nanargmin(curve)
    assert run.epochs == run.best_epoch + 21 == np.isfinite(curve).sum()
    mean, log_var = model.apply(run.variables, X[12:])
    nll = -stats.norm.logpdf(Y[12:], mean, np.exp(log_var / 2)).mean()
    assert_allclose(nll, np.nanmin(curve), rtol=1e-4)


def test_student_t_ignores_outliers_with_several_outputs():
    clean = np.hstack([Y, -Y])
    y = clean + 30 * (np.arange(200) % 10 == 0)[:, None]
    model = HeteroscedasticMLP(hidden=[16], out_features=2, activation=nn.tanh)
    run = train(model, X, y, key=KEY, loss=student_t_nll, learning_rate=1e-2, epochs=150)
    assert np.abs(model.apply(run.variables, X)[0] - [2, -2] * X).mean() < 0.25


def test_many_validation_rows_are_scored_in_chunks():
    x, y, _ = fan(9001)
    run = train(SMALL, X, Y, key=KEY, epochs=1, validation=(x, y))
    error = SMALL.apply(run.variables, x)[0] - y
    assert_allclose(run.history["val_rmse"][0], np.sqrt(np.mean(error**2)), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"x": X[:, 0]}, r"x\[:, None\]"),
        ({"y": Y[1:]}, r"\(200, 1\) and \(199, 1\)"),
        ({"y": np.hstack([Y, Y])}, "out_features"),
        ({"weights": np.ones(3)}, "weights"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"beta": -1}, "beta"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"patience": 3}, "validation"),
        ({"validation": (np.ones((4, 2)), np.ones(4))}, "validation"),
        ({"optimizer": optax.adam(1e-3), "learning_rate": 0.1}, "its own learning rate"),
        ({"loss": lambda m, s, y: (m - y) ** 2, "beta": 0.5}, "no `beta`"),
        ({"loss": lambda m, s, y: jnp.mean(m - y)}, "per element"),
        ({"model": nn.Dense(2)}, r"\(mean, log_var\)"),
        ({"key": 0}, "key"),
    ],
)
def test_bad_arguments_are_named(change, named):
    with pytest.raises((ValueError, TypeError), match=named):
        train(**{"model": SMALL, "x": X, "y": Y, "key": KEY} | change)
