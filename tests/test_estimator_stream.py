"""Adaptation, and the model file that carries it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import cars

from jaxregress import HeteroscedasticRegressor
from jaxregress._runtime import startup

TABLE, Y = cars(500)
NEW, CALM = cars(2000, seed=1)
CALM = CALM.to_numpy()
DRIFTED = CALM + np.linspace(0, 3, 2000) * (NEW.weight.to_numpy() / 200 - 5)


@pytest.fixture(scope="module")
def trained():
    return HeteroscedasticRegressor(steps=600).fit(TABLE, Y)


@pytest.fixture
def model(trained):
    return copy.copy(trained)


def summary(distribution):
    return np.column_stack([distribution.mean, distribution.std, distribution.quantile(0.05)])


def coverage(distribution, y):
    lower, upper = distribution.interval(0.9)
    return np.mean((lower < y) & (y < upper))


@pytest.mark.parametrize("delay", [0, 24])
def test_drift_is_tracked(model, delay):
    assert coverage(model.predict_distribution(NEW), DRIFTED) < 0.6
    streamed = model.stream(NEW, DRIFTED, delay=delay)
    assert 0.87 < coverage(streamed, DRIFTED) < 0.93
    assert np.sqrt(np.mean((streamed.mean - DRIFTED) ** 2)) < 0.65  # the noise alone gives 0.5


def test_adapting_costs_little_without_drift(model):
    frozen = model.predict_distribution(NEW).log_prob(CALM).mean()
    assert model.stream(NEW, CALM).log_prob(CALM).mean() > frozen - 0.02


def test_weights_do_not_change_the_noise(model, rng):
    streamed = model.stream(NEW, DRIFTED, sample_weight=rng.choice([0, 1, 10], 2000))
    assert 0.87 < coverage(streamed, DRIFTED) < 0.93


@pytest.mark.parametrize("size", [5e5, 1e200])
def test_one_wild_target_does_little_harm(model, size):
    wild = np.where(np.arange(2000) == 900, size, DRIFTED)
    clean, hit = (model.reset().stream(NEW, y).log_prob(y)[901:1001] for y in (DRIFTED, wild))
    assert hit.mean() > clean.mean() - 0.2


@given(st.lists(st.integers(0, 59), max_size=4), st.sampled_from([0, 24]))
def test_cuts_do_not_matter(trained, cuts, delay):
    """Nor does the library: the whole runs in JAX, and the parts in NumPy."""
    whole = copy.copy(trained).stream(NEW[:60], DRIFTED[:60], delay=delay)
    model, bounds = copy.copy(trained), pairwise([0, *sorted(cuts), 60])
    with patch.object(startup, "worth_starting", lambda seconds: False):
        parts = [summary(model.stream(NEW[a:b], DRIFTED[a:b], delay=delay)) for a, b in bounds]
    np.testing.assert_allclose(np.vstack(parts), summary(whole), atol=1e-9)


@pytest.mark.parametrize("delay", [0, 24])
def test_a_backtest_is_what_the_live_loop_gives(model, delay):
    x, y = NEW[-60:], DRIFTED[-60:]
    backtest, live = summary(model.stream(x, y, delay=delay)), []
    model.reset()
    for t in range(60):
        live.append(summary(model.predict_distribution(x[t : t + 1])))
        if t >= delay:
            due = slice(t - delay, t - delay + 1)
            model.partial_fit(x[due], y[due], delay=delay)
    np.testing.assert_allclose(np.vstack(live), backtest, atol=1e-9)


@pytest.mark.parametrize("delay", [0, 24])
def test_no_look_ahead(model, delay):
    changed = DRIFTED + (np.arange(2000) == 300)
    before, after = (summary(model.reset().stream(NEW, y, delay=delay)) for y in (DRIFTED, changed))
    np.testing.assert_array_equal(before[: 301 + delay], after[: 301 + delay])
    assert (before[301 + delay] != after[301 + delay]).all()


def test_rows_without_a_target_are_only_predicted(model):
    known = np.arange(2000) % 3 > 0
    gapped = summary(model.stream(NEW, np.where(known, DRIFTED, np.nan)))
    assert model.rows_seen_ == known.sum()
    assert np.isfinite(gapped).all()
    np.testing.assert_allclose(
        gapped[known], summary(model.reset().stream(NEW[known], DRIFTED[known])), atol=1e-9
    )


def test_waiting_targets_are_not_lost(model):
    model.stream(NEW[:100], DRIFTED[:100], delay=24)
    assert model.rows_seen_ == 76
    assert model.partial_fit(NEW[100:101], DRIFTED[100:101]).rows_seen_ == 101


def test_state_has_a_fixed_size_and_resets(model, trained):
    sizes = [len(pickle.dumps(model.partial_fit(NEW[:n], DRIFTED[:n]))) for n in (10, 2000)]
    assert abs(sizes[0] - sizes[1]) < 100
    np.testing.assert_array_equal(model.reset().predict(NEW), trained.predict(NEW))


def test_a_refused_call_changes_nothing(model):
    with pytest.raises(ValueError, match="infinity in row 1999"):
        model.partial_fit(NEW, np.append(CALM[1:], np.inf))
    assert model.rows_seen_ == 0


def test_partial_fit_first_fits(trained):
    model = HeteroscedasticRegressor(steps=600).partial_fit(TABLE, Y)
    np.testing.assert_array_equal(model.predict(NEW), trained.predict(NEW))


def test_changing_lengths_do_not_recompile(model, compilations):
    for lengths in ((3, 9, 40), range(1, 60, 3)):
        compilations.clear()
        for n in lengths:
            model.partial_fit(NEW[:n], CALM[:n]).predict(NEW[:n])
    assert not compilations


def test_a_saved_model_resumes_exactly(model, tmp_path):
    model.stream(NEW[:300], DRIFTED[:300], delay=24)
    model.save(tmp_path / "model")
    loaded = HeteroscedasticRegressor.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.held_out_ == model.held_out_
    first, second = (summary(m.stream(NEW[300:], DRIFTED[300:], delay=24)) for m in (model, loaded))
    np.testing.assert_array_equal(first, second)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_threads_take_turns(model):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda row: model.partial_fit(NEW[row : row + 1], CALM[row : row + 1]), range(400)
            )
        )
    assert model.rows_seen_ == 400


def test_a_delay_is_remembered(model, trained):
    told = copy.copy(trained).partial_fit(NEW[:50], DRIFTED[:50], delay=24)
    told.partial_fit(NEW[50:99], DRIFTED[50:99], delay=24)
    model.partial_fit(NEW[:50], DRIFTED[:50], delay=24).partial_fit(NEW[50:99], DRIFTED[50:99])
    np.testing.assert_array_equal(model.predict(NEW), told.predict(NEW))
