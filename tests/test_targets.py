"""Counts, zeros, shares, ratings and two modes, against the distributions that made them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import demand
from scipy import integrate, stats

from jaxregress import HeteroscedasticRegressor, load, plots
from jaxregress.predictive.links import LogLink, RankLink
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shape_fitting import student_t
from jaxregress.predictive.support import Bound, Support
from jaxregress.tabular.fitting import kernels, supports
from jaxregress.tabular.model.kernel import Kernel

pytestmark = pytest.mark.usefixtures("in_numpy")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 2))
NOISE = RNG.normal(size=4000)
RATE = np.exp(X[:, 0] - 1.5)
COUNTS = RNG.poisson(RATE).astype(float)
TRAINING, NEW = slice(1000), slice(1000, None)


def fit(y, x=X, **options):
    return HeteroscedasticRegressor(steps=600, **options).fit(x[TRAINING], y[TRAINING])


@pytest.fixture(scope="module")
def counts():
    return fit(COUNTS)


@pytest.mark.parametrize(
    ("y", "found"),
    [
        (NOISE, "any number"),
        (1e-9 * NOISE, "any number"),
        (170 + 8 * NOISE, "any number"),
        (np.exp(NOISE), "any number from 0"),
        (stats.norm.cdf(NOISE), "any number from 0 up to 1"),
        (stats.norm.cdf(NOISE) * 0.6, "any number from 0"),
        (np.round(20 * NOISE), "whole numbers"),
        (COUNTS, "whole numbers from 0"),
        (np.clip(np.round(3.5 + 2 * NOISE), 1, 6), "whole numbers from 1 up to 6"),
        (np.clip(np.round(6 + 4 * NOISE), 2, 10) / 2, "steps of 0.5 from 1 up to 5"),
        (np.minimum(90 + 10 * NOISE, 100), "any number up to 100, with a pile at 100"),
        (np.where(X[:, 0] > 0, 40, np.round(40 + 9 * NOISE)), "whole numbers, with a pile at 40"),
    ],
)
def test_a_support_is_found(y, found):
    assert supports.find("y", y, "auto", "auto").describe() == found


def test_an_inferred_bound_leaves_the_next_count_possible():
    for seed in range(200):
        y = np.random.default_rng(seed).poisson(0.2 + seed / 50, 100).astype(float)
        top = supports.find("y", y, "auto", "auto").high.value
        assert stats.poisson(0.2 + seed / 50).sf(top) < 0.03


SUPPORTS = [
    Support(Bound(0.0, piled=True), step=1.0, piles=np.array([3.0]), widths=np.array([2.0])),
    Support(
        Bound(0.0, piled=True), Bound(6.0, margin=0.3), piles=np.array([2.0]), widths=np.ones(1)
    ),
    Support(Bound(0.0, margin=0.2), Bound(5.0, piled=True)),
    Support(Bound(0.5, piled=True), Bound(5.0, piled=True), step=0.5),
    Support(Bound(0.0, piled=True), edges=np.array([0, 1, 3.0]), moved_edges=np.array([0.2, 2, 3])),
]
LINKS = [None, LogLink(1.0, 3.0, 4.0, 2.0), RankLink(np.array([0, 1, 4, 5.0]), np.arange(4.0))]


@given(st.sampled_from(SUPPORTS), st.sampled_from(LINKS), st.floats(0, 2), st.floats(0.2, 1))
def test_every_figure_agrees_with_the_samples(support, link, location, scale):
    link = None if isinstance(link, LogLink) and support.low.margin else link
    row = Marginal(
        np.array([location]), np.array([scale]), np.zeros(1), student_t(30), link, support
    )
    draws = row.sample(100_000, np.random.default_rng(0))[:, 0]
    assert support.low.value <= draws.min() <= draws.max() <= support.high.value
    assert_allclose(row.moments.mean, draws.mean(), atol=0.02 * draws.std() + 0.002)
    assert_allclose(row.moments.variance, draws.var(), rtol=0.05, atol=0.01)
    at = np.array([[0], [0.5], [1.7], [2], [3], [5.0]])
    assert_allclose(row.cdf(at)[:, 0], (draws <= at).mean(axis=1), atol=0.007)
    assert_allclose(row.chance_of(at)[:, 0], (draws == at).mean(axis=1), atol=0.007)
    assert (row.cdf(row.quantile(at[1:] / 6)) >= at[1:] / 6 - 1e-9).all()
    if not support.step:
        grid = np.linspace(0.01, 1.9, 2000)
        mass = integrate.trapezoid(np.exp(row.log_prob(grid[:, None]))[:, 0], grid)
        assert mass == pytest.approx(np.mean((draws > 0.01) & (draws < 1.9)), abs=0.007)


def test_counts_are_whole_numbers_from_0_with_the_right_chances(counts):
    predicted = counts.predict_distribution(X[NEW])
    values = np.array([*predicted.interval(0.9), *predicted.sample(3, 0)])
    assert values.min() == 0
    assert not (values % 1).any()
    assert np.abs(predicted.cdf(0) - np.exp(-RATE[NEW])).mean() < 0.04
    best = stats.poisson.logpmf(COUNTS[NEW], RATE[NEW]).mean()
    assert best - 0.03 < predicted.log_prob(COUNTS[NEW]).mean() < best
    assert predicted.covered(COUNTS[NEW]).mean() == pytest.approx(0.9, abs=0.02)
    assert counts.held_out_[0]["coverage"] == pytest.approx(0.9, abs=0.02)
    assert np.isfinite(predicted.log_prob([[-1], [0.5], [1000]])).all()  # only inferred


@pytest.mark.parametrize("transform", ["auto", "log"])
def test_means_of_counts_are_unbiased_and_an_extreme_row_explodes_nothing(transform):
    y = np.r_[500, RNG.poisson(RATE * RNG.gamma(0.7, 3, 4000))[1:]]
    predicted = fit(y, target_transform=transform).predict_distribution(np.r_[X[NEW], [[9, 9]]])
    assert predicted.mean[:-1].sum() == pytest.approx(y[NEW].sum(), rel=0.2)
    assert predicted.quantile(0.975).max() < 5000


def test_each_row_has_its_own_chance_of_a_pile():
    y = np.minimum(98 + 10 * X[:, 0] + 5 * NOISE, 100)
    predicted = fit(y).predict_distribution(X[NEW])
    assert predicted.quantile(0.99).max() == 100
    truth = stats.norm.sf(100, 98 + 10 * X[NEW, 0], 5)
    assert np.abs(np.exp(predicted.log_prob(100)) - truth).mean() < 0.03


def test_a_nearly_exact_target_with_a_pile_stays_sharp():
    y = np.maximum(X[:, 0] + X[:, 1] + 0.003 * NOISE, 0)
    predicted = fit(y).predict_distribution(X[NEW])
    assert predicted.covered(y[NEW]).mean() > 0.85
    assert predicted.crps(y[NEW]).mean() < 0.002


def test_a_pile_inside_the_range():
    y = np.where(RNG.random(4000) < 0.4, 40, 40 + 5 * X[:, 0] + 5 * NOISE)
    predicted = fit(y).predict_distribution(X[NEW])
    assert np.exp(predicted.log_prob(40)).mean() == pytest.approx(0.4, abs=0.03)


def test_heaped_answers_get_their_chance():
    children = RNG.poisson(2 * np.exp(0.3 * X[:, 0]))
    children[(abs(children - 2) == 1) & (RNG.random(4000) < 0.25)] = 2
    chance = np.exp(fit(children).predict_distribution(X[NEW]).log_prob(2)).mean()
    assert chance == pytest.approx(np.mean(children[TRAINING] == 2), abs=0.02)


def test_without_piles_counts_still_start_at_0():
    predicted = fit(COUNTS, discrete=False).predict_distribution(X[NEW])
    lower, upper = predicted.interval(0.9)
    assert lower.min() == 0
    assert np.mean((lower <= COUNTS[NEW]) & (COUNTS[NEW] <= upper)) > 0.8
    assert predicted.mean.mean() == pytest.approx(COUNTS[NEW].mean(), rel=0.2)


def test_matching_the_tail_leaves_small_values_possible():
    y = np.round(RNG.gamma(2, 40 * np.exp(X[:, 0] / 2)))
    y[::50] = 0
    predicted = fit(y, target_transform="log").predict_distribution(X[:1])
    assert predicted.log_prob(np.arange(30)).min() > -15


def test_given_bounds_and_densities():
    y = np.clip(np.round(3 + X[:, 0] + NOISE), 1, 6)
    model = fit(y, bounds=(0, 7), discrete=False)
    grid = np.linspace(0, 7, 7001)
    one = model.predict_distribution(X[:1])
    assert integrate.trapezoid(np.exp(one.log_prob(grid)), grid) == pytest.approx(1, abs=0.01)
    assert one.log_prob(7.1) == -np.inf
    with pytest.raises(ValueError, match="is 8 in row 1, but the model was told"):
        model.partial_fit(X[:2], [1, 8])
    for options, cause in [
        ({"bounds": (2, None)}, "has 1, outside its bounds"),
        ({"bounds": (3, 1)}, "low below high"),
        ({"discrete": "yes"}, "discrete must be"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(y, **options)
    with pytest.raises(ValueError, match="needs whole numbers"):
        fit(y + 0.5, discrete=True)


@pytest.mark.parametrize("moving", [False, True])
def test_two_modes(moving):
    upper = RNG.random(4000) < stats.norm.cdf(X[:, 0] / 2)
    middle = 3 * X[:, 1] * moving
    y = middle + np.where(upper, 1, -1) + 0.2 * NOISE
    predicted = fit(y).predict_distribution(X[NEW])
    between = predicted.cdf(middle[NEW] + 0.4) - predicted.cdf(middle[NEW] - 0.4)
    assert between.mean() < 0.08  # a Gaussian has a third there
    assert np.abs(predicted.cdf(middle[NEW]) - stats.norm.sf(X[NEW, 0] / 2)).mean() < 0.06


def test_each_row_has_its_own_skew(tmp_path):
    y = X[:, 1] + np.sign(X[:, 0]) * (RNG.exponential(size=4000) - 1)
    model = fit(y).partial_fit(X[-50:], y[-50:])
    model.save(tmp_path / "model")
    rows = [[-1, 0], [1, 0]]
    low, middle, high = (
        load(tmp_path / "model").predict_distribution(rows).quantile([[0.05], [0.5], [0.95]])
    )
    assert_allclose(middle, model.predict_distribution(rows).quantile(0.5))
    left, right = (high - middle) / (middle - low)
    assert left < 0.6 < 1.7 < right  # truly 0.28 and 3.6


def test_exponential_noise_is_covered_as_stated(rng):
    x = rng.normal(size=(11_900, 2))
    y = x[:, 0] + rng.exponential(size=11_900)
    model = HeteroscedasticRegressor(steps=600).fit(x[:1900], y[:1900])
    assert 0.88 < model.predict_distribution(x[1900:]).covered(y[1900:]).mean() < 0.92


def test_the_kernel_head_wins_on_a_small_smooth_table(rng):
    x = rng.normal(size=(1100, 8))
    y = x @ np.arange(8) + np.sin(2 * x[:, 0]) + 0.02 * rng.normal(size=1100)
    predicted = HeteroscedasticRegressor().fit(x[:100], y[:100]).predict_distribution(x[100:])
    assert np.median(abs(predicted.mean - y[100:])) < 0.1  # the nets alone miss by 0.5
    assert predicted.covered(y[100:]).mean() > 0.84


def test_the_kernel_head_survives_a_noiseless_grid_of_near_copies(rng):
    x = np.tile(rng.integers(9, size=(500, 1)), 6) + 1e-3 * rng.normal(size=(500, 6))
    kernel = Kernel(np.full(6, 1000.0), smooth=1000.0, linear=1.0, level=1.0)
    seen = kernels.Observations(x[:, 0], np.zeros(500), np.ones(500))
    assert kernels.tune(x.round(3), seen, kernels.Tuned(kernel, 1e-6), 2).noise > 0


def test_the_kernel_head_does_not_repeat_a_series_passing_swings():
    table, y = demand(600)
    head = HeteroscedasticRegressor(steps=20).fit(table, y).model_.targets[0].ensemble.members.head
    heat, time, *daily = head.kernel.rates[:4]
    assert time == 0 < min(heat, *daily)


def test_solar_power_is_covered_by_day(rng):
    hours = np.arange(3400)
    sun = np.sin(hours * 2 * np.pi / 24 + 0.1)
    y = 100 * np.maximum(sun, 0) * rng.lognormal(0, 0.3, 3400)
    x = np.column_stack([sun, np.cos(hours * 2 * np.pi / 24)])
    predicted = fit(y, x).stream(x[NEW], y[NEW])
    lower, upper = predicted.interval(0.9)
    day = y[NEW] > 0
    assert 0.87 < np.mean(((lower <= y[NEW]) & (y[NEW] <= upper))[day]) < 0.93
    assert predicted.cdf(0)[~day].mean() > 0.93


def test_counts_adapt_however_the_rows_are_cut(counts):
    y = RNG.poisson(4 * RATE).astype(float)
    whole = counts.reset().stream(X[:500], y[:500], delay=3)
    assert whole.mean[200:].sum() == pytest.approx(y[200:500].sum(), rel=0.2)
    assert whole.covered(y[:500])[200:].mean() == pytest.approx(0.9, abs=0.04)
    counts.reset().stream(X[:17], y[:17], delay=3)
    assert_allclose(counts.stream(X[17:60], y[17:60], delay=3).mean, whole.mean[17:60], rtol=1e-6)
    counts.reset()


def test_what_was_inferred_gives_way_but_not_to_a_code(counts, tmp_path):
    coded = np.where(np.arange(100) % 9, COUNTS[:100], -999)
    assert counts.reset().partial_fit(X[:100], coded).support_ == ("whole numbers from 0",)
    y = np.r_[COUNTS[:20], X[20:400, 0] - 3 + NOISE[20:400]]
    predicted = counts.reset().stream(X[:400], y)
    assert_array_equal(predicted.quantile(0.05)[:20], 0)
    assert predicted.covered(y)[200:].mean() > 0.8
    counts.save(tmp_path / "model")
    assert load(tmp_path / "model").support_ == ("any number",)
    assert counts.reset().support_ == ("whole numbers from 0",)


def test_reports_and_plots_allow_for_ties(command, counts, tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "visits": COUNTS})
    table[TRAINING].to_csv(tmp_path / "old.csv", index=False)
    table[NEW].to_csv(tmp_path / "new.csv", index=False)
    model = tmp_path / "model"
    told = "--target", "visits", "--bounds", "none", 50, "--out", model
    assert "'visits' is taken to be whole numbers up to 50" in command(
        "fit", tmp_path / "old.csv", *told
    )
    scores = json.loads(command("evaluate", model, tmp_path / "new.csv", "--json"))["scores"][
        "visits"
    ]
    assert (scores["verdict"], scores["coverage"]) == ("", pytest.approx(0.9, abs=0.02))
    stated, found = (
        plots.calibration(counts.predict_distribution(X[NEW]), COUNTS[NEW]).lines[0].get_data()
    )
    assert_allclose(found, stated, atol=0.03)
