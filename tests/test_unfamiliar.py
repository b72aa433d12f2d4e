"""Rows unlike the training rows get the intervals that they need, and are named."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import covered
from scipy import special, stats

import jaxregress
from jaxregress import HeteroscedasticRegressor
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shape_fitting import student_t
from jaxregress.tables import frames
from jaxregress.tabular.fitting import order


def fit(x, y, **options):
    return HeteroscedasticRegressor(steps=500, **options).fit(x, y)


def width(model, x):
    return np.median(np.subtract(*model.predict_interval(x)[::-1]))


def shops(count, rows, seed, effects=None):
    """Each shop has an effect of sd 1, and a size that tells which shop it is and nothing else."""
    rng = np.random.default_rng(seed)
    shop = rng.permutation(np.arange(rows) % count)
    effects = rng.normal(size=count) if effects is None else effects
    table = pd.DataFrame({"x": rng.normal(size=rows), "size": rng.uniform(size=count)[shop]})
    y = table.x.to_numpy() + effects[shop] + 0.3 * rng.normal(size=rows)
    return table.assign(shop=[f"shop {seed}-{number}" for number in shop]), y


NEW_SHOPS = shops(1000, 2000, seed=1)


@pytest.mark.parametrize("count", [25, 100, 400])
def test_new_levels_are_covered_and_known_ones_stay_sharp(count, tmp_path):
    table, y = shops(count, 1500, seed=0)
    fit(table[:1000], y[:1000]).save(tmp_path / "model")
    model = jaxregress.load(tmp_path / "model")
    assert 0.85 < covered(model.predict_distribution(NEW_SHOPS[0]), NEW_SHOPS[1]) < 0.96
    assert width(model, NEW_SHOPS[0]) == pytest.approx(3.5, rel=0.25)
    assert np.sqrt(np.mean((model.predict(NEW_SHOPS[0]) - NEW_SHOPS[1]) ** 2)) < 1.25
    assert 0.86 < covered(model.predict_distribution(table[1000:]), y[1000:]) < 0.95
    assert width(model, table[1000:]) < 2
    assert np.mean(model.unfamiliar(NEW_SHOPS[0]).column == "shop") > 0.99


@pytest.mark.parametrize("spread", [1.0, 0.0])
def test_three_levels_show_how_far_a_fourth_may_lie(spread):
    table, y = shops(3, 1000, seed=0, effects=spread * np.array([-1, 0, 1]))
    model = fit(table.drop(columns="size"), y)
    exact = 2 * stats.t(2).ppf(0.95) * np.sqrt(1 + 1 / 3)  # the textbook's, for a sample of three
    assert width(model, NEW_SHOPS[0]) == pytest.approx(exact if spread else 1.0, rel=0.25)


def test_a_panel_in_the_order_of_its_groups_still_learns_them():
    table, y = shops(100, 1000, seed=0)
    rows = table.shop.argsort().to_numpy()
    assert order.is_a_panel(frames.infer(table.iloc[rows]), y[rows] - table.x.to_numpy()[rows])
    days = pd.DataFrame({"day": [f"d{hour // 24}" for hour in range(960)]})
    assert not order.is_a_panel(frames.infer(days), np.sin(np.arange(960) / 20))


def test_the_commands_hold_groups_out_and_name_unfamiliar_rows(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (table, y) in {"old": shops(40, 400, seed=0), "new": NEW_SHOPS}.items():
        table.assign(y=y).to_csv(f"{name}.csv", index=False)
    report = command(
        "fit", "old.csv", "--target", "y", "--group", "shop", "--out", "model", "--json"
    )
    assert json.loads(report)["held_out"]["y"]["folds"] == "groups"
    scores = json.loads(command("evaluate", "model", "new.csv", "--json", warns=True).out)
    assert scores["scores"]["y"]["coverage"] > 0.87

    rows = pd.DataFrame({"x": [0, 40, None, 0, 0], "size": [0.5, 0.5, 0.5, -9, 0.5], "y": 1})
    rows.to_csv("odd.csv", index=False)
    for name in ("predict", "evaluate"):
        said = command(name, "model", "odd.csv", warns=True).err
        assert "3 of 5 rows are unfamiliar" in said
        assert "2 in 'x', 1 in 'size'" in said


SLOPES = pd.Series({"strong": 2.0, "weak": 0.5, "idle": 0.0, "twin": 0.0})


def straight(rows, seed, **moved):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=SLOPES.index)
    table["twin"] = table.weak + 0.05 * table.twin
    table = table.assign(**{name: table[name] + by for name, by in moved.items()})
    return table, (table @ SLOPES + 0.3 * rng.normal(size=rows)).to_numpy()


@pytest.fixture(scope="module")
def model():
    return fit(*straight(1000, seed=0))


@pytest.mark.parametrize("column", ["strong", "weak", "idle"])
@pytest.mark.parametrize("by", [5, -10, 1000])
def test_far_rows_are_covered(model, column, by):
    table, y = straight(500, seed=1, **{column: by})
    assert covered(model.predict_distribution(table), y) > 0.85
    assert np.mean(model.unfamiliar(table).column == column) > 0.75


def test_doubt_grows_with_the_distance_and_with_how_much_the_input_matters(model):
    widths = np.array(
        [
            [width(model, straight(50, 1, **{c: by})[0]) for by in (0, 5, 10, 50)]
            for c in ("strong", "idle")
        ]
    )
    assert (np.diff(widths[0]) > 5).all()
    assert (widths[0, 1:] > 5 * widths[1, 1:]).all()
    rows = pd.DataFrame({"strong": np.geomspace(3.5, 1e4, 40), "weak": 0, "idle": 0, "twin": 0})
    predicted = model.predict_distribution(rows)
    assert (np.diff(predicted.epistemic_variance / predicted.variance) >= 0).all()


def test_familiar_rows_are_not_named(model):
    found = model.unfamiliar(straight(2000, seed=1)[0])
    assert np.mean(found.score >= 1) < 0.002
    assert_array_equal(pd.isna(found.column), found.score < 1)
    assert model.unfamiliar(straight(0, seed=1)[0]).score.shape == (0,)


@pytest.mark.parametrize(
    "spoil", [lambda x: x * np.nan, lambda x: 1000 * x + 20_000, lambda x: x / 1000 - 8]
)
def test_an_input_that_is_empty_or_in_other_units(model, spoil):
    table, y = straight(500, seed=1)
    table["strong"] = spoil(table.strong)
    assert covered(model.predict_distribution(table), y) > 0.85
    assert set(model.unfamiliar(table).column) == {"strong"}


def test_columns_that_moved_together_and_now_do_not(model, rng):
    table, y = straight(500, seed=1)
    table["twin"] = -table.weak
    assert covered(model.predict_distribution(table), y) > 0.85
    assert set(model.unfamiliar(table[abs(table.weak) > 1.2]).column) <= {"weak", "twin"}


@pytest.mark.slow
def test_a_trend_is_allowed_for_years_on(rng):
    days = np.arange(2555)
    table = pd.DataFrame({"day": pd.date_range("2020", periods=2555)})
    y = 0.05 * days + 5 * np.sin(days * 2 * np.pi / 7) + 2 * rng.normal(size=2555)
    model = fit(table[:730], y[:730])
    assert set(model.unfamiliar(table[2200:]).column) == {"day"}
    for _ in range(2):
        assert covered(model.predict_distribution(table[2200:]), y[2200:]) > 0.9
        assert width(model, table[760:770]) < 20
        model.partial_fit(table[730:760], y[730:760])


def test_a_row_number_in_the_targets_order_is_left_out():
    table, y = straight(2000, seed=0)
    rows = y[:1000].argsort()
    with pytest.warns(UserWarning, match="'row' .it numbers the rows in the target's order"):
        model = fit(table.iloc[rows].assign(row=np.arange(1000)), y[rows])
    assert covered(model.predict_distribution(table[1000:].assign(row=5)), y[1000:]) > 0.87


def test_a_series_that_only_grows_keeps_its_index(rng):
    index = np.arange(200.0)
    assert not order.is_a_rank(index, rng.poisson(50, 200).cumsum())
    assert not order.is_a_rank(index, index**2)
    assert order.is_a_rank(index, -np.sort(rng.poisson(3, 200)))


@pytest.mark.slow
def test_small_tables_cover_what_they_state_and_report():
    scores = []
    for seed in range(25):
        table, y = straight(1024, seed)
        y += np.random.default_rng(-seed % 99).normal(size=1024)
        model = fit(table[:24], y[:24])
        predicted = model.predict_distribution(table[24:])
        error = np.sqrt(np.mean((predicted.mean - y[24:]) ** 2))
        scores.append([covered(predicted, y[24:]), error / model.held_out_[0]["rmse"]])
    coverage, flattery = np.mean(scores, axis=0)
    assert 0.87 < coverage < 0.95
    assert flattery < 1.05


class Shares(NamedTuple):
    """A form with bounds that differ by row: y = top * sigmoid(t)."""

    top: np.ndarray

    def from_error(self, z, location, scale):
        return self.top * special.expit(location + scale * z)

    def to_error(self, y, location, scale):
        z = (special.logit(y / self.top) - location) / scale
        return z, np.log(scale * y * (1 - y / self.top))

    def take(self, rows):
        return Shares(self.top[rows])


def test_any_form_can_be_shifted_and_widened():
    def marginal(latent):
        scale = np.sqrt(latent.variance)
        return Marginal(latent.mean, scale, latent.epistemic / latent.variance, student_t(6), link)

    link = Shares(np.array([1.0, 100.0]))
    before = Latent(np.zeros(2), np.zeros(2), np.full(2, 0.01))
    after = marginal(before.shifted(1.0).widened(np.full(2, 4.0), convexity=0))
    assert_allclose(after.quantile(np.array(0.5)), link.top * special.expit(1))
    assert (after.moments.variance > 50 * marginal(before).moments.variance).all()
    draws = after.sample(20_000, np.random.default_rng(0))
    assert ((draws >= 0) & (draws <= link.top)).all()
    assert_allclose(draws.mean(axis=0), after.moments.mean, rtol=0.02)
