"""No ordinary accident in a stream wrecks what adapts to it."""

import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import covered, demand, linear
from test_adaptive import both, nll

import jaxregress
from jaxregress import HeteroscedasticRegressor

TABLE, Y = demand(6500, level=20)
WEEKS = [np.arange(first, first + 168) for first in range(1500, 6300, 168)]


@pytest.fixture(scope="module")
def trained():
    return HeteroscedasticRegressor(steps=500).fit(TABLE[:1500], Y[:1500])


@pytest.fixture(params=["dated", pytest.param("undated", marks=pytest.mark.slow)])
def model(trained, request):
    model = copy.copy(trained)
    if request.param == "undated":
        model.model_ = model.model_._replace(clock=None)
    return model


def after_an_accident(model, spoil):
    """The coverage and the RMSE in each next week: after a clean week, and after a spoilt one."""
    scores = []
    for week, later in pairwise(WEEKS):
        spoilt = copy.copy(model).partial_fit(*spoil(TABLE.iloc[week], Y[week]))
        model.partial_fit(TABLE.iloc[week], Y[week])
        predicted = [each.predict_distribution(TABLE.iloc[later]) for each in (model, spoilt)]
        scores.append(
            [[covered(p, Y[later]), np.mean((p.mean - Y[later]) ** 2)] for p in predicted]
        )
    coverage, squared_error = np.mean(scores, axis=0).T
    return coverage, np.sqrt(squared_error)


ACCIDENTS = {
    "sorted": lambda x, y: (x.iloc[y.argsort()], np.sort(y)),
    "newest first": lambda x, y: (x[::-1], y[::-1]),
    "unfinished": lambda x, y: (x, np.r_[y[:-1], 0]),
    "a code": lambda x, y: (x, np.r_[y[:-1], -999]),
    "codes": lambda x, y: (x, np.r_[y[:-6], [-999] * 6]),
    "wild": lambda x, y: (x, np.r_[y[:-1], 1e9]),
    "wild input": lambda x, y: (x.assign(heat=np.r_[x.heat[:-1], -999]), y),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_the_next_week_is_as_after_a_clean_one(model, accident):
    (clean, spoilt), (clean_error, error) = after_an_accident(model, ACCIDENTS[accident])
    assert abs(spoilt - clean) < 0.03
    assert error < 1.1 * clean_error


@pytest.mark.parametrize("inputs", ["stuck too", "moving"])
def test_a_stuck_logger(trained, inputs):
    model = copy.copy(trained).partial_fit(TABLE[1500:2000], Y[1500:2000])
    clean = copy.copy(model).stream(TABLE[2000:2400], Y[2000:2400])
    rows = [1999] * 3000 if inputs == "stuck too" else np.arange(3000) % 1500
    stuck = model.stream(TABLE.iloc[rows], np.full(3000, Y[1999]))
    assert_allclose(stuck.mean[-100:], Y[1999], atol=0.1)
    assert model.rows_seen_ == 3500
    assert covered(model.predict_distribution(TABLE[2000:2100], horizon=100), Y[2000:2100]) > 0.85
    resumed = model.stream(TABLE[2000:2400], Y[2000:2400])
    lower, upper = resumed.interval(0.9)
    assert np.mean(((lower < Y[2000:2400]) & (Y[2000:2400] < upper))[:100]) >= 0.85
    assert np.median((resumed.std / clean.std)[200:]) < 1.2


@both
@pytest.mark.parametrize("quiet", [0, 1e-4])
@pytest.mark.slow
def test_a_long_idle_stretch(stream, quiet):
    x, y = linear(3900, 3)
    clean = stream(x, y)
    x[500:3500] *= quiet
    y[500:3500] *= quiet
    mean, std = stream(x, y)
    assert np.mean((abs(y - mean) < 1.645 * std)[3500:3600]) > 0.8
    assert (nll(y, (mean, std)) - nll(y, clean))[3700:].mean() < 0.1


@both
def test_common_ties_are_no_stuck_logger(stream, rng):
    y = (rng.random((3000, 1)) < 0.1) * 1.0
    mean, _ = stream(rng.normal(size=(3000, 1)), y)
    assert np.mean(mean[y == 1] > 1e-3) > 0.5
    assert np.mean(abs(mean[1000:] - y[1000:]) < 1e-3) < 0.5


@both
@pytest.mark.parametrize(
    ("spoilt", "rows", "value"),
    [
        ("x", [0], -999),
        ("x", [5], 1e9),
        ("x", [999], 1e9),
        ("x", range(950, 1000), -999),
        ("x", range(20, 1000, 30), -999),
        ("y", [0], 1e9),
        ("y", [1], 1e9),
        ("y", [0], -999),
        ("y", range(950, 1000), -999),
    ],
)
@pytest.mark.slow
def test_the_heads_get_over_wild_values(stream, spoilt, rows, value):
    data = dict(zip("xy", linear(1500, 4), strict=True))
    clean = stream(**data)
    y = data["y"].copy()
    data[spoilt][rows, 0] = value
    later = slice(max(rows) + 200, max(rows) + 500)
    assert (nll(y, stream(**data)) - nll(y, clean))[later].mean() < 0.05


@both
@pytest.mark.parametrize("what", ["x", "y"])
def test_a_lasting_jump_is_no_accident(stream, what):
    x, y = linear(1200, 3)
    if what == "x":
        y[600:] += 200 * x[600:, :1]
        x[600:, 0] *= 100
    else:
        y[600:] += 100
    mean, _ = stream(x, y)
    assert np.sqrt(np.mean((mean - y)[900:] ** 2)) < 1


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 1))
    return x, np.exp(x[:, 0] + 0.2 * rng.normal(size=rows))


LATER_X, CALM = sales(1500, seed=1)
SUNK = CALM - np.clip(np.arange(1500) / 50, 0, 5)


@pytest.fixture(scope="module")
def logged():
    model = HeteroscedasticRegressor(steps=500).fit(*sales(1500, seed=0))
    assert model.predict_distribution(LATER_X).quantile(0.0).min() == 0
    return model


def test_an_inferred_log_scale_gives_way(logged, tmp_path):
    plain = HeteroscedasticRegressor(steps=500, target_transform=None).fit(*sales(1500, seed=0))
    model = copy.copy(logged)
    ours, theirs = (each.stream(LATER_X, SUNK) for each in (model, plain))
    assert 0.86 < covered(ours, SUNK) < 0.94
    assert ours.log_prob(SUNK)[300:].mean() > theirs.log_prob(SUNK)[300:].mean() - 0.1
    model.save(tmp_path / "model")
    assert (
        covered(jaxregress.load(tmp_path / "model").predict_distribution(LATER_X), CALM - 5) > 0.8
    )
    assert_allclose(model.reset().predict(LATER_X), logged.predict(LATER_X))


def test_codes_and_a_stated_log_scale_do_not(logged):
    coded = np.where(np.arange(1500) % 100, CALM, -999)
    assert (
        copy.copy(logged).partial_fit(LATER_X, coded).predict_interval(LATER_X, 0.999)[0].min() >= 0
    )
    stated = HeteroscedasticRegressor(steps=500, target_transform="log").fit(*sales(1500, seed=0))
    assert stated.partial_fit(LATER_X, SUNK).predict_interval(LATER_X)[0].min() == 0


@settings(max_examples=8)
@given(st.lists(st.integers(0, 60), max_size=3), st.sampled_from([0, 5]))
def test_the_scale_gives_way_at_the_same_row_however_the_rows_are_cut(
    logged, in_numpy, cuts, delay
):
    whole, model, learner = (copy.copy(logged) for _ in range(3))
    expected = whole.stream(LATER_X[:60], SUNK[:60], delay=delay)
    assert expected.quantile(0.0)[[0, -1]].tolist() == [0, -np.inf]
    for a, b in pairwise([0, *sorted(cuts), 60]):
        streamed = model.stream(LATER_X[a:b], SUNK[a:b], delay=delay)
        assert_allclose(streamed.quantile(0.1), expected.quantile(0.1)[a:b], atol=1e-8)
        learner.partial_fit(LATER_X[a:b], SUNK[a:b])
    whole.partial_fit(LATER_X[:0], SUNK[:0])
    assert_allclose(*(m.predict(LATER_X, horizon=3) for m in (whole, learner)), atol=1e-8)
