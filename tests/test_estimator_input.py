"""Tables as users have them."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import cars

from jaxregress import HeteroscedasticRegressor

pytestmark = pytest.mark.filterwarnings("ignore:these columns are left out")

TABLE, Y = cars(500)
NEW, NEW_Y = cars(500, seed=1)


def fit(x, y=Y, **options):
    return HeteroscedasticRegressor(steps=600, **options).fit(x, y)


def rmse(model, x, y=NEW_Y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    return fit(TABLE)


def test_every_kind_of_column_is_used(model):
    assert rmse(model, NEW) < 0.56
    assert list(model.feature_names_in_) == list(TABLE)


def as_polars(table):
    return pl.DataFrame({name: column.tolist() for name, column in table.items()})


FORMS = {
    "polars": as_polars,
    "lazy": lambda t: as_polars(t).lazy(),
    "nullable": lambda t: t.convert_dtypes(),
    "categorical": lambda t: t.astype({"origin": "category"}),
    "objects": lambda t: t.astype(object),
    "array": lambda t: t.to_numpy(),
    "lists": lambda t: t.to_numpy().tolist(),
    "iso dates": lambda t: t.astype({"sold": str}),
    "utc": lambda t: t.assign(sold=t.sold.dt.tz_localize("UTC")),
    "text": lambda t: t.astype(str),
    "letter case": lambda t: t.assign(origin=" " + t.origin.str.upper()).rename(columns=str.title),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.slow
def test_the_form_of_a_table_does_not_matter(model, form):
    expected = model.predict(NEW)
    np.testing.assert_allclose(model.predict(form(NEW)), expected, atol=1e-9)
    np.testing.assert_allclose(fit(form(TABLE)).predict(form(NEW)), expected, atol=1e-9)


def test_columns_match_by_name(model):
    shuffled = NEW[NEW.columns[::-1]].assign(extra=[{}] * len(NEW))
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(NEW))
    with pytest.raises(ValueError, match=r"no column 'weight'.*'wieght'"):
        model.predict(NEW.rename(columns={"weight": "wieght"}))


@pytest.mark.parametrize(
    "change", [{"origin": "mars"}, {"origin": None}, {"weight": np.nan}, {"sold": None}]
)
def test_what_training_never_saw_widens_the_interval(model, change):
    mean, std = model.predict(NEW.assign(**change), return_std=True)
    assert np.isfinite(mean).all()
    assert np.median(std) > np.median(model.predict(NEW, return_std=True)[1])


@pytest.mark.slow
def test_useless_columns_are_harmless():
    def padded(table):
        return table.assign(same=3, empty=np.nan, twin=table.weight, word="x", nothing=None)

    assert rmse(fit(padded(TABLE)), padded(NEW)) < 0.56
    only = fit(padded(TABLE)[["same", "word"]])
    mean, std = only.predict(padded(NEW), return_std=True)
    np.testing.assert_allclose(mean, Y.mean(), atol=0.2)
    np.testing.assert_allclose(std, Y.std(), rtol=0.15)


@pytest.mark.slow
def test_many_levels_are_learnt_without_leaking(rng):
    shop, effects = rng.integers(300, size=4000), rng.normal(size=300)
    table = pd.DataFrame(
        {"shop": pd.Categorical(shop), "junk": rng.integers(900, size=4000).astype(str)}
    )
    y = effects[shop] + 0.3 * rng.normal(size=4000)
    model = fit(table[:3000], y[:3000])
    lower, upper = model.predict_interval(table[3000:])
    assert rmse(model, table[3000:], y[3000:]) < 0.36
    assert 0.86 < np.mean((lower < y[3000:]) & (y[3000:] < upper)) < 0.95


@pytest.mark.slow
def test_dates_show_their_cycles(rng):
    when = pd.Series(np.datetime64("2020-01-01") + rng.integers(0, 24 * 120, 2000).astype("m8[h]"))
    y = (
        3 * (when.dt.day_of_week >= 5)
        + np.sin(when.dt.hour * np.pi / 12)
        + 0.1 * rng.normal(size=2000)
    )
    model = HeteroscedasticRegressor().fit(when.to_frame("when"), y)
    later = (when + pd.Timedelta(weeks=20)).to_frame("when")
    assert rmse(model, later, y) < 0.4


@pytest.mark.slow
def test_free_text_takes_no_room(rng):
    table = pd.DataFrame(
        {"note": [f"row {i}" for i in range(20_000)], "x": rng.normal(size=20_000)}
    )
    tracemalloc.start()
    model = HeteroscedasticRegressor(steps=50).fit(table, table.x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # an indicator for each value would take 1,600 MB
    assert model.model_.targets[0].ensemble.encoder.width == 1


def test_masked_values_are_missing():
    x = TABLE[["weight", "power"]].to_numpy()
    masked = np.ma.masked_equal(np.nan_to_num(x, nan=-999), -999)
    np.testing.assert_array_equal(fit(masked).predict(masked), fit(x).predict(x))


def test_no_rows(model):
    assert model.predict(NEW[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (TABLE.assign(power=np.inf), Y, {}, "'power' has an infinity in row 0"),
        (TABLE.assign(weight=[*TABLE.weight[1:], "heavy"]), Y, {}, "'weight'.*row 499 has 'heavy'"),
        (TABLE.assign(power=[1.5, {}] * 250), Y, {}, "'power' holds a dict"),
        (TABLE, Y[:-1], {}, "500 rows but y has 499"),
        (TABLE, TABLE.origin, {}, "y must hold numbers"),
        (TABLE, Y * np.nan, {}, "0 sample"),
        (TABLE.weight, Y, {}, "Reshape"),
        (np.zeros((500, 10_001)), Y, {}, "limit is 10,000"),
        (TABLE, Y, {"likelihood": "t"}, "likelihood must be one of"),
        (TABLE, Y, {"cv": "time"}, "'blocks'"),
        (TABLE, Y, {"hidden": 64}, "hidden must list"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(x, y, **options)


def test_text_in_a_number_column_is_named(model):
    with pytest.raises(ValueError, match=r"'weight' holds numbers.*'heavy'"):
        model.predict(NEW.assign(weight="heavy"))
