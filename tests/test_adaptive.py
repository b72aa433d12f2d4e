"""The adaptive head, through JAX and through torch."""

import copy
import pickle
from itertools import pairwise

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import kalman_filter, linear
from scipy import stats

from jaxregress import streaming
from jaxregress.core import adaptive, xp_numpy
from jaxregress.core.adaptive.state import BANK, CONSTANTS, Bank
from torch_compat.test_time import AdaptiveBayesianHead, SupportsPredictiveBatch


def with_jax(x, y, weights=None, delay=0):
    state = streaming.init(x.shape[1], y.shape[1], delay=delay)
    _, prediction = streaming.stream(state, x, y, weights)
    return np.asarray(prediction.mean, float), np.asarray(prediction.std, float)


def with_torch(x, y, weights=None, delay=0):
    head = AdaptiveBayesianHead(x.shape[1], y.shape[1], delay=delay).double()
    batch = head.stream(x, y, weights)
    return batch.mean.numpy(), batch.std.numpy()


both = pytest.mark.parametrize("stream", [with_jax, with_torch])


def nll(y, prediction):
    return -stats.norm(*prediction).logpdf(y)


def never_forgetting(x, y, noise):
    """The exact one-step predictions of a static head that is told the noise."""
    phi = np.column_stack([x, np.ones(len(x))])
    precisions = np.cumsum(phi[:, :, None] * phi[:, None], axis=0) - phi[:, :, None] * phi[:, None]
    covariances = np.linalg.inv(precisions / noise**2 + np.eye(phi.shape[1]))
    shifts = (np.cumsum(phi * y, axis=0) - phi * y) / noise**2
    mean, variance = (np.einsum("ti,tij,tj->t", phi, covariances, v) for v in (shifts, phi))
    return mean[:, None], np.sqrt(variance + noise**2)[:, None]


@both
@pytest.mark.parametrize("flips", [True, False])
def test_forgetting_is_chosen_only_where_it_pays(stream, flips, rng):
    x = rng.normal(size=(1000, 3))
    slope = np.where(flips & (np.arange(1000) >= 500), -2.0, 2.0)[:, None]
    y = slope * x[:, :1] + 0.3 * rng.normal(size=(1000, 1))
    excess = (nll(y, stream(x, y)) - nll(y, never_forgetting(x, y, 0.3)))[50:].mean()
    assert excess < (-10 if flips else 0.02)
    assert nll(y, stream(x, y))[700:].mean() < stats.norm(0, 0.3).entropy() + 0.2


@both
@pytest.mark.parametrize(("row", "size"), [(5, 1e5), (400, 1e5), (400, 1e30)])
def test_one_wild_target_does_little_harm(stream, row, size):
    x, y = linear(900, 4)
    wild = y.copy()
    wild[row] += size
    after = slice(row + 1 if row > 100 else 200, max(row + 101, 300))
    assert (nll(y, stream(x, wild)) - nll(y, stream(x, y)))[after].mean() < 0.2


@both
@pytest.mark.parametrize("delay", [0, 12])
def test_intervals_hold_under_drift(stream, delay, rng):
    x = rng.normal(size=(3000, 4))
    slopes = np.cumsum(0.02 * rng.normal(size=x.shape), axis=0)
    noise = np.where(np.arange(3000) < 1500, 0.2, 1.0) * rng.normal(size=3000)
    y = ((x * slopes).sum(1) + np.sin(np.arange(3000) / 15) + noise)[:, None]
    mean, std = stream(x, y, delay=delay)
    assert 0.87 < np.mean(abs(y - mean) < 1.645 * std) < 0.93


@both
def test_units_do_not_matter(stream):
    x, y = linear(400, 3)
    mean, std = stream(x, y)
    moved = stream(x * [1e-3, 1, 1e3] + [0, 50, 0], 1e4 * y + 1e5, np.full(400, 1e-6))
    assert np.max(abs((moved[0] - 1e5) / 1e4 - mean)[20:] / std[20:]) < 0.05
    np.testing.assert_allclose(moved[1][20:] / 1e4, std[20:], rtol=0.02)


@both
def test_dead_and_collinear_features_and_constant_targets(stream, rng):
    t = rng.normal(size=(3000, 1))
    x = np.maximum(t * rng.normal(size=32) + rng.normal(size=32) - 1, 0)
    y = np.hstack([abs(t) + 0.1 * rng.normal(size=t.shape), np.full_like(t, 7)])
    mean, std = stream(x, y)
    assert np.isfinite(std).all()
    assert nll(y, (mean, std))[1000:, 0].mean() < stats.norm(0, 0.1).entropy() + 0.1
    np.testing.assert_allclose(mean[1:, 1], 7, rtol=1e-6)


@both
@pytest.mark.parametrize("delay", [0, 12])
def test_no_look_ahead(stream, delay):
    x, y = linear(200, 4)
    changed = y.copy()
    changed[100] += 1
    before, after = (np.hstack(stream(x, targets, delay=delay)) for targets in (y, changed))
    np.testing.assert_array_equal(before[: 101 + delay], after[: 101 + delay])
    assert (before[101 + delay] != after[101 + delay]).all()


@both
def test_a_row_without_a_target_is_only_predicted(stream):
    x, y = linear(200, 4)
    y[50:60] = np.nan
    kept = ~np.isnan(y[:, 0])
    whole = np.hstack(stream(x, y))
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(whole[kept], np.hstack(stream(x[kept], y[kept])), rtol=1e-5)


@given(st.integers(0, 1000), st.sampled_from([(0, 101), (3, 3)]))
@settings(max_examples=10)
def test_the_frameworks_agree(seed, sizes):
    delay, width = sizes
    x, y = (array.astype(float) for array in linear(16, width, outputs=2, seed=seed))
    weights = np.random.default_rng(seed).uniform(0.5, 2, 16)
    with jax.enable_x64(True):
        ours = with_jax(x, y, weights, delay)
    np.testing.assert_allclose(ours, with_torch(x, y, weights, delay), rtol=1e-6, atol=1e-8)


@given(st.integers(0, 64))
@pytest.mark.slow
def test_cuts_do_not_matter(cut):
    x, y = linear(64, 3)
    whole, expected = streaming.stream(streaming.init(3), x, y)
    state = streaming.update(streaming.init(3), x[:cut], y[:cut])
    next_row = streaming.predict(state, x[cut : cut + 1], horizon=1)
    np.testing.assert_allclose(next_row.mean, expected.mean[cut : cut + 1], rtol=1e-3, atol=1e-3)
    state = streaming.update(state, x[cut:], y[cut:])
    np.testing.assert_allclose(state.weights, whole.weights, atol=1e-3)
    assert state.rows == 64


def test_streams_under_jit_and_vmap():
    x, y = linear(120, 3)
    run = jax.jit(jax.vmap(lambda x, y: streaming.stream(streaming.init(3), x, y)[1].mean))
    means = run(x.reshape(2, 60, 3), y.reshape(2, 60, 1))
    np.testing.assert_allclose(means[1, 10:], with_jax(x[60:], y[60:])[0][10:], atol=1e-2)


@pytest.mark.parametrize("how", ["state_dict", "pickle", "deepcopy"])
def test_a_restart_resumes_exactly(how):
    x, y = linear(300, 4, outputs=2)
    head = AdaptiveBayesianHead(4, 2, delay=2).fit(x[:200], y[:200])
    if how == "state_dict":
        again = AdaptiveBayesianHead(4, 2, delay=2)
        again.load_state_dict(head.state_dict())
    else:
        again = copy.deepcopy(head) if how == "deepcopy" else pickle.loads(pickle.dumps(head))
    first, second = (each.stream(x[200:], y[200:]) for each in (head, again))
    assert torch.equal(first.mean, second.mean)
    assert torch.equal(first.std, second.std)
    assert again.rows_seen == 298  # the last two targets wait
    assert 0.8 < again.recent_coverage < 0.97
    assert isinstance(again, SupportsPredictiveBatch)


def test_bad_input_is_refused_and_changes_nothing():
    x, y = linear(20, 4)
    head = AdaptiveBayesianHead(4).fit(x, y)
    y[7] = np.nan
    for learn in (head.fit, head.partial_fit):
        with pytest.raises(ValueError, match="row 7"):
            learn(x, y)
    assert head.rows_seen == 20
    assert head.partial_fit(x, y, np.arange(20) != 7).rows_seen == 39
    with pytest.raises(ValueError, match=r"\(rows, 3\)"):
        streaming.predict(streaming.init(3), x)
    with pytest.raises(RuntimeError, match="size mismatch"):
        AdaptiveBayesianHead(5).load_state_dict(head.state_dict())


@pytest.mark.parametrize("number", [0, 2, 5, 7, 8])
def test_each_filter_is_a_textbook_kalman_filter(number, rng):
    """With one filter there is no blend, and with inputs of known size its steps are constant."""
    settings = [column[number] for column in BANK]
    prior, step, level_step, swing, persistence, reliance = settings
    x, w = rng.normal(size=(80, 3)), rng.uniform(0.5, 2, 80)
    y = x @ [1, -2, 0.5] + rng.normal(size=80)
    given = rng.normal(size=80)
    shares = np.array([1 / 3, 1 / 3, 1 / 3, 1])
    start = np.diag([*(prior * shares), swing])
    bank = Bank(*([value] for value in settings))
    state = adaptive.init(3, 0, bank, CONSTANTS._replace(max_surprise=1e9, wild_target=1e9))
    state = state._replace(covariance=start[None], active=np.full(4, 1e15))
    _, got, _ = adaptive.stream(
        xp_numpy, state, adaptive.Observations(x, given, y, w, np.ones(80)), 80
    )

    mean, variance = kalman_filter(
        np.column_stack([x, np.ones(80), w**-0.5]),
        y - reliance * given,
        w,
        start,
        transition=np.diag([1, 1, 1, 1, persistence]),
        process_noise=np.diag([*[step / 3] * 3, level_step, swing * (1 - persistence**2)]),
    )
    np.testing.assert_allclose(got.mean, mean + reliance * given, atol=1e-8)
    noise = got.aleatoric_variance * w
    np.testing.assert_allclose(got.epistemic_variance / noise, variance, rtol=1e-7, atol=1e-10)


@given(st.lists(st.integers(0, 40), max_size=3))
@pytest.mark.slow
def test_a_delayed_stream_may_be_cut_anywhere(cuts):
    x, y = (array.astype(float) for array in linear(40, 3))
    whole, _ = with_torch(x, y, delay=5)
    head = AdaptiveBayesianHead(3, delay=5).double()
    with jax.enable_x64(True):
        state = streaming.init(3, delay=5)
        for a, b in pairwise([0, *sorted(cuts), 40]):
            state, predicted = streaming.stream(state, x[a:b], y[a:b])
            np.testing.assert_allclose(predicted.mean, whole[a:b], atol=1e-7)
            np.testing.assert_allclose(head.stream(x[a:b], y[a:b]).mean, whole[a:b], atol=1e-9)
        assert state.rows == head.rows_seen == 35
        assert streaming.update(state, x[:1], y[:1]).rows == 41
    assert head.partial_fit(x[:1], y[:1]).rows_seen == 41


def test_a_delayed_stream_does_not_compile_for_each_length(compilations):
    x, y = linear(64, 3)
    state, _ = streaming.stream(streaming.init(3, delay=4), x, y)
    compilations.clear()
    for rows in range(17, 64, 9):
        state, _ = streaming.stream(state, x[:rows], y[:rows])
    assert not compilations
