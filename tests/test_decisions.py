"""Reasons, probabilities, totals, verdicts and scorers, on made-up data whose truth is known."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import covered, demand
from scipy import integrate
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxregress import HeteroscedasticRegressor, load, plots, scorers
from jaxregress.predictive.sharing import Memory, Sharing, fit_memory, sum_variances

pytestmark = pytest.mark.usefixtures("in_numpy")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(21_000, 3)), columns=["size", "risk", "idle"])
TABLE["town"] = RNG.choice(["Ely", "Ayr"], 21_000)
STD = 0.6 * np.exp(0.5 * TABLE.risk.to_numpy())
Y = 2 * TABLE["size"].to_numpy() + (TABLE.town == "Ely").to_numpy() + STD * RNG.normal(size=21_000)
NEW, ACTUAL = TABLE[1000:1400], Y[1000:1400]


@pytest.fixture(scope="module")
def model():
    return HeteroscedasticRegressor(steps=600).fit(TABLE[:1000], Y[:1000])


@pytest.fixture(scope="module")
def counting():
    counts = np.random.default_rng(1).poisson(np.exp(TABLE["size"][:1000] - 1))
    return HeteroscedasticRegressor(steps=200).fit(TABLE[:1000], np.c_[counts, Y[:1000]])


@pytest.fixture
def files(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    days = pd.date_range("2024-01-03", periods=400)
    NEW.assign(y=ACTUAL, day=days).to_csv("new.csv", index=False)


def test_reasons_add_up_and_find_the_right_columns(model):
    why = model.explain(NEW)
    mean, std = model.predict(NEW, return_std=True)
    assert_allclose(why.base + why.mean.sum(axis=1), mean)
    assert_allclose(why.base_spread + why.spread.sum(axis=1), std)
    assert np.std(why.mean[:, 0] - 2 * NEW["size"]) < 0.15
    assert np.corrcoef(why.spread[:, 1], STD[1000:1400])[0, 1] > 0.95
    assert list(why.importances)[:2] == ["size", "town"]
    assert next(iter(why.spread_importances)) == "risk"
    assert max(why.importances["idle"], why.spread_importances["idle"]) < 0.04
    assert_allclose(model.explain(NEW[7:8]).mean, why.mean[7:8], atol=1e-9)
    effect = why.effect("town")
    at = dict(zip(effect.values, effect.mean, strict=True))
    assert at["Ely"] - at["Ayr"] == pytest.approx(1, abs=0.15)


def test_reasons_of_several_targets_and_of_adapted_and_old_models(counting):
    old = load(next((Path(__file__).parent / "fixtures" / "format1").glob("*.model")))
    blank = pd.DataFrame({meaning.name: meaning.blank(9) for meaning in old.model_.schema.columns})
    for model, rows in (counting.partial_fit(NEW[:30], np.ones((30, 2))), NEW[:9]), (old, blank):
        why = model.explain(rows)
        assert_allclose(why.base + why.mean.sum(axis=1), model.predict(rows))
    assert counting.reset().explain(NEW[:9]).by_target()[1].mean.shape == (9, 4)


def test_quantiles_mean_the_same_for_any_number_of_rows(model, counting):
    for predicted in model.predict_distribution(NEW[:2]), counting.predict_distribution(NEW[:2]):
        assert_allclose(predicted.quantiles([0.05, 0.95]), predicted.interval(0.9))
        assert_allclose(predicted.quantiles([0.5])[0], predicted.median)


def test_rows_can_be_picked(model):
    predicted = model.predict_distribution(NEW)
    for rows in slice(3, 9), [5, 1], NEW.town == "Ely", -1:
        assert_allclose(predicted[rows].median, np.atleast_1d(predicted.median[rows]))


@pytest.mark.parametrize("target", [0, 1])
def test_sf_and_crps_follow_from_the_cdf(counting, target):
    one = counting.predict_distribution(NEW).by_target()[target][3]
    grid = np.linspace(-60, 60, 120_001)
    assert_allclose(one.sf(grid), 1 - one.cdf(grid), atol=1e-12)
    for y in 0, 2:
        exact = integrate.trapezoid((one.cdf(grid) - (grid >= y)) ** 2, grid)
        assert_allclose(one.crps(y), exact, rtol=0.005, atol=0.002)


def test_the_variance_of_a_sum_is_that_of_its_covariance_matrix(rng):
    places, sds, groups = rng.uniform(0, 30, 12), rng.uniform(1, 2, 12), rng.integers(3, size=12)
    sources = rng.integers(2, size=12)
    memory = Memory(0.1, np.array([0.2, 0.3]), np.array([2.0, 20]))
    sharing = Sharing(
        np.zeros((12, 2)), np.full(12, 0.25), sources, places, np.full(12, np.inf), memory
    )
    lags = abs(places - places[:, None])
    familiar = 0.2 * np.exp(-lags / 2) + 0.3 * np.exp(-lags / 20) + 0.5 * 0.1
    correlation = 0.25 * (sources == sources[:, None]) + 0.75 * familiar
    np.fill_diagonal(correlation, 1)
    members = sds * (groups == np.arange(3)[:, None])
    exact = np.diag(members @ correlation @ members.T)
    assert_allclose(sum_variances(sharing, sds, np.full(12, 0.25), groups), exact)
    assert fit_memory(rng.normal(size=5000), np.arange(5000), ordered=True).shares.sum() < 0.05


def test_totals_of_random_groups_and_of_one_row(model, counting):
    predicted = model.predict_distribution(TABLE[1000:])
    labels = np.arange(20_000) % 400
    totals = predicted.total(by=labels)
    assert 0.85 < covered(totals, np.bincount(labels, Y[1000:])) < 0.95
    assert_allclose(totals.mean, np.bincount(labels, predicted.mean))
    assert_allclose(
        predicted[:5].total(list("edcba"))[::-1].interval(), predicted[:5].interval(), atol=0.02
    )
    counts = counting.predict_distribution(NEW).total(NEW.town)
    assert list(counts.labels) == ["Ayr", "Ely"]
    assert not (counts.quantiles([0.1, 0.9])[..., 0] % 1).any()
    with pytest.raises(ValueError, match="one is missing"):
        predicted[:2].total(["a", None])


def test_daily_totals_allow_for_errors_that_run_together():
    table, y = demand(24 * 280)
    table["when"] = table.when.dt.hour
    days = np.arange(24 * 200) // 24
    model = HeteroscedasticRegressor(steps=300, cv="blocks").fit(table[:1920], y[:1920])
    new, actual = table[1920:], y[1920:]
    frozen = model.predict_distribution(new)
    sums = np.bincount(days, actual)
    added = np.bincount(days, frozen.variance) ** 0.5
    assert np.mean(abs(sums - np.bincount(days, frozen.mean)) < 1.645 * added) < 0.5
    assert 0.83 < covered(frozen.total(days), sums) < 0.97
    hits = []
    for day in range(70):
        rows = days == day
        hits.append(covered(model.predict_distribution(new[rows]).total(), sums[day]))
        model.partial_fit(new[rows], actual[rows])
    assert 0.8 < np.mean(hits) < 0.98


def test_rows_of_one_new_shop_share_their_doubt(rng):
    shops = np.arange(4400) // 20
    table = pd.DataFrame({"x": rng.normal(size=4400), "shop": [f"s{shop}" for shop in shops]})
    y = table.x.to_numpy() + rng.normal(size=220)[shops] + 0.3 * rng.normal(size=4400)
    model = HeteroscedasticRegressor(steps=300, cv="random").fit(table[:1000], y[:1000])
    predicted = model.predict_distribution(table[1000:])
    assert 0.8 < covered(predicted.total(shops[1000:]), np.bincount(shops, y)[50:]) < 0.97
    assert predicted.total().std < 0.3 * predicted.std.sum()  # different shops do not


def test_predict_adds_quantiles_chances_and_totals(command, model, files):
    predicted = model.predict_distribution(NEW)
    asked = "--coverage", "0.5,0.9", "--quantiles", "0.1,0.5", "--above", 1, "--out", "out.csv"
    command("predict", "model", "new.csv", *asked)
    out = pd.read_csv("out.csv")
    expected = *predicted.interval(0.5), predicted.median, predicted.sf(1)
    assert_allclose(out[["lower_50", "upper_50", "quantile_0.5", "above_1"]].T, expected)
    command("predict", "model", "new.csv", "--total-by", "town", *asked)
    assert_allclose(
        pd.read_csv("out.csv").sort_values("town").upper_90, predicted.total(NEW.town).interval()[1]
    )
    command("predict", "model", "new.csv", "--total-by", "day", "--per", "week", *asked)
    assert pd.read_csv("out.csv")[["day", "rows"]][:2].to_numpy().tolist() == [
        ["2024-01-01", 5],
        ["2024-01-08", 7],
    ]
    assert "needs dates" in command(
        "predict", "model", "new.csv", "--total-by", "town", "--per", "day", fails=True
    )


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (ACTUAL, "You can trust it"),
        (ACTUAL + 0.4, "predictions are too low, by 0."),
        (ACTUAL + RNG.normal(size=400), "Do not trust the intervals"),
    ],
)
def test_evaluate_ends_with_a_verdict(command, files, actual, words):
    NEW.assign(y=actual).to_csv("new.csv", index=False)
    *_, verdict, step = command("evaluate", "model", "new.csv").splitlines()
    assert words in verdict
    assert step.startswith("Next: ")


def test_evaluates_figures(command, model, files):
    scores = json.loads(command("evaluate", "model", "new.csv", "--json"))["scores"]["y"]
    predicted = model.predict_distribution(NEW)
    lower, upper = predicted.interval(0.9)
    blind = abs(ACTUAL - ACTUAL[:, None]).mean() / 2
    expected = {
        "bias": np.mean(predicted.mean - ACTUAL),
        "below": np.mean(lower > ACTUAL),
        "above": np.mean(upper < ACTUAL),
        "gain": 1 - predicted.crps(ACTUAL).mean() / blind,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert (len(scores["by_size"]), scores["over_time"]) == (4, {})
    assert model.held_out_["coverage"] == model.held_out_[0]["coverage"]


def test_explain_and_fit_name_the_leading_columns(command, model, files):
    lines = command("explain", "model", "new.csv", "--plot", "why.png").splitlines()
    assert [line.split()[0] for line in lines[-5:-2]] == ["column", "size", "town"]
    report = json.loads(command("explain", "model", "new.csv", "--json"))
    assert_allclose(report["targets"]["y"]["mean"], model.explain(NEW).mean)
    fitted = command("fit", "new.csv", "--target", "y", "--drop", "day", "--out", "other")
    assert "It depends most on 'size', 'town'" in fitted


def test_dates_do_not_overprint_and_nothing_hides_or_flattens_the_data(rng):
    y = rng.normal(size=730)
    std = np.r_[1000, np.ones(729)]
    figure = Figure((5, 3), layout="constrained")
    ax = plots.bands((y, std), y, x=pd.date_range("2020", periods=730), ax=figure.subplots())
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(box.overlaps(after) for box, after in pairwise(boxes))
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1 - 1
    assert np.ptp(ax.get_ylim()) < 30
    assert ax.lines[1].get_linestyle() == "None"  # the mean


def test_scorers_work_through_pipelines_and_searches():
    x, y = TABLE[["size", "risk"]][:200], Y[:200]
    pipeline = make_pipeline(StandardScaler(), HeteroscedasticRegressor())
    scoring = {"crps": scorers.neg_crps, "nll": scorers.neg_nll, "90": scorers.neg_interval_score}
    grid = {"heteroscedasticregressor__steps": [100]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="crps", cv=2).fit(x, y)
    assert -1.5 < search.cv_results_["mean_test_nll"] < -0.8
    predicted = scorers.predict_distribution(search, x)
    assert_allclose(predicted.mean, search.predict(x))
    lower, upper = predicted.interval(0.8)
    pinball = sum(
        np.maximum(q * (y - end), (q - 1) * (y - end)) for q, end in ((0.1, lower), (0.9, upper))
    )
    assert scorers.interval_scorer(0.8)(search, x, y) == pytest.approx(-10 * pinball.mean())
    gappy = np.r_[y[:-1], np.nan]
    assert scorers.neg_crps(search, x, gappy) == pytest.approx(-predicted.crps(y)[:-1].mean())
