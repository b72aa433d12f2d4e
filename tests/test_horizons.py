"""A prediction knows how far ahead it is: from what the user says, the clock, or their updates."""

import copy
import io
import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import covered, demand, linear
from scipy import signal

from jaxregress import HeteroscedasticRegressor, streaming
from jaxregress.core import adaptive, xp_numpy
from jaxregress.core.adaptive import ladder
from jaxregress.tables import frames
from jaxregress.tabular.fitting.clocks import fit_clock
from jaxregress.tabular.model.clock import advanced
from torch_compat.test_time import AdaptiveBayesianHead

TABLE, Y = demand(9000)
START = 1500


@pytest.fixture(scope="module")
def trained():
    return HeteroscedasticRegressor(steps=500).fit(TABLE[:START], Y[:START])


@pytest.fixture
def dated(trained):
    return copy.copy(trained)


@pytest.fixture
def undated(dated):
    dated.model_ = dated.model_._replace(clock=None)
    return dated


def scheduled(model, batch, **asked):
    """For each later row: whether its interval held, and that interval's width."""
    parts = []
    for first in range(START, len(Y), batch):
        rows = slice(first, first + batch)
        lower, upper = model.predict_interval(TABLE[rows], **asked)
        parts.append([(lower <= Y[rows]) & (Y[rows] <= upper), upper - lower])
        model.partial_fit(TABLE[rows], Y[rows])
    return np.hstack(parts)


@pytest.mark.parametrize("batch", [50, 250])
def test_a_scheduled_job_covers_by_default(undated, batch):
    assert 0.87 < scheduled(undated, batch)[0].mean() < 0.93
    assert scheduled(undated.reset(), batch, horizon=1)[0].mean() < 0.75


def test_with_a_clock_near_rows_are_sharp_and_far_ones_wide(dated):
    held, width = scheduled(dated, 50).reshape(2, -1, 50)
    assert 0.85 < held[:, :12].mean() < 0.95
    assert 0.85 < held[:, -12:].mean() < 0.95
    assert np.median(width[:, 0] / width[:, -1]) < 0.6


def test_what_the_user_states_comes_first(dated):
    def stds(**asked):
        return dated.predict(TABLE[2000:2040], return_std=True, **asked)[1]

    dated.partial_fit(TABLE[START:2000], Y[START:2000])
    assert_allclose(stds(), stds(horizon=np.arange(1, 41)))
    undated = TABLE[2000:2040].assign(when=pd.NaT)
    assert_allclose(dated.predict(undated), dated.predict(undated, horizon=500))
    assert_allclose(dated.predict(TABLE[:9]), dated.predict(TABLE[:9], horizon=1))  # in the past
    dated.partial_fit(TABLE[:0], Y[:0], delay=7)
    assert_allclose(stds(), stds(horizon=8))
    assert stds(horizon=2)[0] < stds()[0] < stds(horizon=40)[0]
    assert dated.reset().model_.delay is None


def test_a_row_does_not_depend_on_the_rows_beside_it(dated):
    dated.partial_fit(TABLE[START:2000], Y[START:2000])
    rows = TABLE.iloc[[2000, 2003, 2100, 8000]].assign(heat=[0, 9, 1, 0])
    alone = np.hstack([dated.predict_interval(rows[i : i + 1]) for i in range(4)])
    assert_allclose(alone, dated.predict_interval(rows), rtol=1e-9)


def test_far_rows_fall_back_toward_what_lasts(undated):
    frozen = undated.predict(TABLE[5000:5001])
    undated.partial_fit(TABLE[START:5000], Y[START:5000] + 3 * (np.arange(START, 5000) > 4990))
    near, far = (undated.predict(TABLE[5000:5001], horizon=h) - frozen for h in (1, 500))
    assert abs(far) < 0.8 < 1.5 < near


@settings(max_examples=6)
@given(st.lists(st.integers(0, 300), max_size=3))
def test_only_the_default_horizon_depends_on_the_cuts(trained, in_numpy, cuts):
    whole = copy.copy(trained).partial_fit(TABLE[START:1800], Y[START:1800])
    model = copy.copy(trained)
    for rows in np.split(np.arange(START, 1800), sorted(cuts)):
        model.partial_fit(TABLE.iloc[rows], Y[rows])
    assert_allclose(*(m.predict_interval(TABLE[1800:1900]) for m in (model, whole)), rtol=1e-8)


@pytest.mark.parametrize("horizon", [-1, np.nan, np.inf, [1, 2]])
def test_a_bad_horizon_is_named(dated, horizon):
    x = np.zeros((3, 2))
    for predict in (
        lambda: dated.predict(TABLE[:3], horizon=horizon),
        lambda: streaming.predict(streaming.init(2), x, horizon=horizon),
        lambda: AdaptiveBayesianHead(2).predict(x, horizon=horizon),
    ):
        with pytest.raises(ValueError, match="horizon"):
            predict()


def test_only_a_date_that_orders_the_rows_is_a_clock(rng):
    born = TABLE.assign(when=rng.permutation(TABLE.when), step=np.arange(9000) * 2)
    assert fit_clock(frames.infer(born), "auto") is None
    assert fit_clock(frames.infer(TABLE), None) is None
    assert fit_clock(frames.infer(TABLE[::-1]), "auto").step == 3600e6
    assert fit_clock(frames.infer(born), "step").step == 2
    with pytest.raises(ValueError, match="no column 'stop'"):
        fit_clock(frames.infer(born), "stop")
    with pytest.raises(ValueError, match="'kind' is text"):
        fit_clock(frames.infer(born.assign(kind="a")), "kind")


def test_a_named_time_column_orders_the_training_rows(trained, rng):
    rows = rng.permutation(START)
    model = HeteroscedasticRegressor(steps=500, time="when").fit(TABLE.iloc[rows], Y[rows])
    assert_array_equal(model.predict(TABLE), trained.predict(TABLE))


def test_rows_that_share_a_time_and_a_mistyped_date():
    clock = fit_clock(frames.infer(np.repeat(np.arange(100.0), 24)[:, None]), 0)
    half_a_day = advanced(clock.trained, np.full(12, 100.0))
    days = np.array([99.0, 100, 101, 107])
    assert clock.horizons(half_a_day, days, usual=1).tolist() == [1, 1, 13, 157]
    assert clock.horizons(half_a_day, days, usual=24).tolist() == [1, 12, 24, 157]
    mistyped = advanced(clock.trained, np.array([9999.0]))
    assert clock.horizons(mistyped, days, usual=1)[-1] == 192


@given(st.lists(st.integers(0, 1000), max_size=8))
def test_the_usual_size_is_the_median_of_the_last_five(sizes):
    pace = adaptive.init(1).pace
    for size in sizes:
        pace = adaptive.paced(xp_numpy, pace, size)
    recent = sorted([size for size in sizes if size][-5:]) or [1]
    assert adaptive.usual_horizon(xp_numpy, pace) == recent[len(recent) // 2]


def test_each_rung_is_judged_at_its_own_horizons():
    x, y = (array.astype(float) for array in linear(2500, 1))
    state = adaptive.init(1)
    ones = np.ones(2500)
    state, _ = adaptive.update(
        xp_numpy, state, adaptive.Observations(x, 0 * ones, y[:, 0], ones, ones)
    )
    periods = state.constants.periods
    assert (periods[:-1] <= state.older.age[:-1]).all()
    assert (state.older.age <= np.maximum(2 * periods, 1)).all()
    weights = ladder.rung_weights(xp_numpy, state.constants, np.array([1, 5**0.5, 17, 1e6]))
    assert_allclose(weights, [np.eye(6)[0], [0.5, 0.5, 0, 0, 0, 0], np.eye(6)[2], np.eye(6)[5]])


class JaxHead:
    def __init__(self, width, **options):
        self.state = streaming.init(width, **options)

    def partial_fit(self, x, y):
        self.state = streaming.update(self.state, x, y)

    def predictive_batch(self, x, **asked):
        return streaming.predict(self.state, x, **asked)


heads = pytest.mark.parametrize("make", [JaxHead, AdaptiveBayesianHead])


@heads
@pytest.mark.slow
def test_the_heads_cover_a_batch_ahead(make, rng):
    x, y = linear(6000, 3)
    y += signal.lfilter([0.2], [1, -0.95], rng.normal(size=6000))[:, None]
    head = make(3)
    held = []
    for rows in np.split(np.arange(6000), 60):
        predicted = (head.predictive_batch(x[rows], horizon=h) for h in (None, 1))
        held.append([covered(each, y[rows]) for each in predicted])
        head.partial_fit(x[rows], y[rows])
    default, as_the_next_row = np.mean(held[5:], axis=0)
    assert 0.87 < default < 0.94
    assert as_the_next_row < 0.7


@heads
@pytest.mark.parametrize("rows", [60, 500])
def test_a_horizon_costs_little_where_nothing_drifts(make, rows):
    x, y = linear(rows + 200, 8)
    head = make(8)
    head.partial_fit(x[:rows], y[:rows])
    default, nearest = (head.predictive_batch(x[rows:], horizon=h).std for h in (None, 1))
    assert np.median(np.asarray(default / nearest)) < 1.2


@heads
@pytest.mark.parametrize(("delay", "horizon"), [(None, 300), (0, 1), (9, 10)])
@pytest.mark.slow
def test_a_head_keeps_to_its_delay(make, delay, horizon):
    x, y = linear(300, 3)
    head = make(3, delay=delay)
    head.partial_fit(x, y)
    assert_allclose(
        head.predictive_batch(x).std, head.predictive_batch(x, horizon=horizon).std, rtol=1e-6
    )


@pytest.mark.slow
def test_horizons_may_be_traced_and_a_long_update_is_one_update():
    x, y = linear(33_000, 1)
    state = streaming.update(streaming.init(1), x, y)
    traced = jax.jit(lambda h: streaming.predict(state, x[:4], horizon=h).std)(33_000)
    assert_allclose(traced, streaming.predict(state, x[:4]).std, rtol=1e-5)
    assert state.pace.sizes.tolist() == [[33_000, 0, 0, 0, 0]]


def test_the_commands_follow_a_time_column_that_is_no_input(command, tmp_path, monkeypatch):
    def widths(table, *options):
        predicted = pd.read_csv(io.StringIO(command("predict", "model", table, *options)))
        return (predicted.upper - predicted.lower).to_numpy()

    monkeypatch.chdir(tmp_path)
    table = TABLE.assign(when=np.arange(9000), y=Y, heat=TABLE.heat.clip(-2, 2))
    for name, rows in {"old": table[:400], "new": table[400:900], "next": table[900:940]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    table[900:940].drop(columns="when").to_csv("timeless.csv", index=False)
    command("fit", "old.csv", "--target", "y", "--time", "when", "--drop", "when", "--out", "model")
    assert "each row's time, by 'when'" in command("update", "model", "new.csv")
    assert_allclose(
        widths("next.csv")[[0, 39]], [widths("next.csv", "--horizon", h)[h - 1] for h in (1, 40)]
    )
    assert_allclose(widths("timeless.csv"), widths("next.csv", "--horizon", 500))
    near, far = (
        json.loads(command("evaluate", "model", "next.csv", "--json", "--horizon", h))["scores"][
            "y"
        ]
        for h in (1, 100)
    )
    assert near["width"] < 0.7 * far["width"]
    assert "a delay of 7 rows" in command("update", "model", "next.csv", "--delay", 7)
