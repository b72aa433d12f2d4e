"""Frames and arrays in Python: text, zones, labels and levels."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxregress import HeteroscedasticRegressor
from jaxregress.tables import frames
from jaxregress.tables.rounding import is_constant
from jaxregress.tabular.fitting.inputs import fit_encoder
from jaxregress.tabular.fitting.order import ordering_date

MONTHS = np.arange("2024-01", "2024-04", dtype="M8[M]").astype("M8[us]")
HOURS = pd.Series(pd.date_range("2023-01-01", "2024-01-01", freq="30min", tz="Europe/Berlin"))


def fit(x, y, **options):
    return HeteroscedasticRegressor(**{"steps": 600, "hidden": (16,)} | options).fit(x, y)


def inferred(values):
    return frames.infer(pd.DataFrame({"a": values}))


def later(training, values):
    return frames.read(pd.DataFrame({"a": values}), inferred(training).schema).columns[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"2024-0{m}-01T00:00:00Z" for m in "123"], MONTHS),
        (["2024-01", "2024-02", "2024-03"], MONTHS),
        (["2024-01-01", "", "2024-03-01"], [MONTHS[0], np.datetime64("NaT", "us"), MONTHS[2]]),
        (["1.25", np.float32("nan"), "2"], [1.25, np.nan, 2]),
        ([1.5, "?", 900, 2.201], [1.5, np.nan, 900, 2.201]),
        (pd.period_range("2024-01", periods=3, freq="M"), MONTHS),
        ([datetime.time(6, 30), None], [6.5, np.nan]),
        (pd.to_timedelta([1, None], "h"), [3600, np.nan]),
    ],
)
def test_what_a_column_means(values, expected):
    assert_array_equal(inferred(values).columns[0], np.array(expected, np.asarray(expected).dtype))


@pytest.mark.parametrize(
    "span", [datetime.timedelta, pd.Timedelta, lambda days: np.timedelta64(days, "D")]
)
def test_durations_in_a_list_of_rows(span):
    assert_array_equal(
        frames.infer([[1, span(days=1)], [2, span(days=2)]]).columns, [[1, 2], [86400, 172800]]
    )


def test_digits_held_as_text_beside_numbers_are_labels():
    table = pd.DataFrame({"shop": ["1", "2"] * 5, "x": np.arange(10), "n": list("0123456789")})
    assert frames.infer(table).schema.kinds == ("category", "number", "number")
    assert frames.infer(table.astype(str)).schema.kinds == ("number",) * 3


@pytest.mark.parametrize(
    ("cells", "odd"),
    [(["4", "6", "8"] * 20 + ["rotary"], "rotary"), ([*map(str, range(60)), "7a"], "7a")],
)
def test_a_word_among_such_digits_is_named(cells, odd):
    table = pd.DataFrame({"a": cells, "x": np.arange(61)})
    with pytest.warns(UserWarning, match=f"'a' is read as labels, since row 60 has '{odd}'"):
        assert frames.infer(table).schema.kinds[0] == "category"
    with pytest.raises(ValueError, match=f"row 60 has '{odd}'"):
        frames.infer(table.astype(str))


def test_what_is_ambiguous_is_refused_in_pythons_words():
    with pytest.raises(ValueError, match=r"'01/02/2024', in row 0.*numbers or dates first"):
        inferred(["01/02/2024"])
    with pytest.raises(ValueError, match="ambiguous"):
        later(["2024-01-31"], ["01/02/24"])
    assert later(["31/01/2024"], ["01/02/2024"]) == MONTHS[1]
    assert later(["31/01/2024"], [20240201]) == MONTHS[1]


ZONED = {
    "typed": lambda t: t,
    "objects": lambda t: t.astype(object),
    "text": lambda t: t.astype(str),
    "polars": lambda t: pl.from_pandas(t).to_pandas(),
}


@pytest.mark.parametrize("form", ZONED.values(), ids=ZONED)
def test_dates_are_in_the_training_zones_local_time(form):
    local, training = HOURS.dt.tz_localize(None), form(HOURS)
    assert_array_equal(inferred(training).columns[0], local)
    assert ordering_date(inferred(training)) is not None
    for other in (HOURS.dt.tz_convert("UTC"), HOURS.dt.tz_convert("Asia/Tokyo")):
        for rows in (local, local.astype(str), other, other.astype(str)):
            assert_array_equal(later(training, rows[::97]), local[::97])
    assert_array_equal(frames.infer(pl.DataFrame({"a": HOURS})).columns[0], local)


def test_a_winters_offset_leads_on_into_summer():
    winter, summer = HOURS[:999].astype(str), HOURS[9000:9009]
    assert_array_equal(later(winter, summer.astype(str)), summer.dt.tz_localize(None))
    assert later(winter, ["2024-01-01T00:00Z"]) == MONTHS[0] + np.timedelta64(1, "h")
    assert later(MONTHS, ["2024-01-01T09:00+09:00"]) == MONTHS[0]  # without a zone, UTC
    with pytest.raises(ValueError, match="'2024-01-01 10:00 EST', whose letters fix no offset"):
        later(HOURS, ["2024-01-01 10:00 EST"])


def test_a_daily_cycle_survives_a_clock_change(rng, tmp_path):
    when = HOURS[::7].to_frame("when")
    y = np.sin(when.when.dt.hour * np.pi / 12) + 0.1 * rng.normal(size=len(when))
    fit(when[:500], y[:500], cv="random").save(tmp_path / "model")
    model = HeteroscedasticRegressor.load(tmp_path / "model")
    summer = when[1000:1500].apply(lambda column: column.dt.tz_convert("UTC"))
    assert np.std(model.predict(summer) - y[1000:1500]) < 0.16  # an hour's shift gives 0.22


@pytest.fixture(scope="module")
def pair():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)))
    y = pd.DataFrame({"up": x[0], "down": -5 * x[1]})
    return x, y, fit(x, y)


def test_columns_and_targets_match_by_label(pair):
    x, y, model = pair
    swapped = y[["down", "up"]]
    assert_array_equal(model.predict(x[[1, 0]]), model.predict(x))
    assert model.score(x, swapped) == model.score(x, y) > 0.9
    predicted = model.predict_distribution(x)
    assert_array_equal(predicted.log_prob(swapped), predicted.log_prob(y.to_numpy()))
    first, second = (
        model.reset().stream(x, each).mean for each in (y, swapped.rename(columns=str.upper))
    )
    assert_array_equal(first, second)
    with pytest.raises(ValueError, match=r"y has the columns \['down', 'other'\]"):
        model.reset().partial_fit(x, swapped.rename(columns={"up": "other"}))


def test_indexes_that_disagree_are_refused(pair):
    x, y, model = pair
    for call in (HeteroscedasticRegressor().fit, model.partial_fit, model.stream, model.score):
        with pytest.raises(ValueError, match="X and y hold the same labels in different orders"):
            call(x, y[::-1])
    with pytest.raises(ValueError, match="X and groups"):
        HeteroscedasticRegressor().fit(x, y, groups=y.up[::-1])
    assert model.score(x[100:], y[100:].reset_index(drop=True)) > 0.9


def test_score_leaves_out_unknown_targets(pair):
    x, y, model = pair
    assert model.score(x, y.mask(y.index.to_series() < 50)) == pytest.approx(
        model.score(x[50:], y[50:])
    )


def test_a_generator_seeds_the_fit(pair):
    x, y, _ = pair
    first, second = (fit(x, y.up, random_state=np.random.default_rng(1)) for _ in range(2))
    assert_array_equal(first.predict(x), second.predict(x))


def encoded(training, y=None, new=None):
    table = frames.infer(pd.DataFrame(training))
    y = np.arange(table.rows) % 5.0 if y is None else y
    encoder, x = fit_encoder(table, y, np.arange(table.rows) % 5)
    return x if new is None else encoder.encode(frames.read(pd.DataFrame(new), table.schema))


BIG = [2**53 + 1, 2**53 + 2, 2**53]


@pytest.mark.parametrize(
    ("levels", "then"),
    [
        (pd.Categorical([True, False]), [True, False]),
        (pd.Categorical([True, False]), ["TRUE", "0"]),
        (["00501", "02134", "90210"], [501, 2134, 90210]),
        (["00501", "02134", None], [501.0, 2134.0, np.nan]),
        (pd.Categorical([1.5, 2.0]), ["1.50", "2.0"]),
        (pd.Categorical(BIG), BIG),
        (pd.Categorical([*BIG, None]), pd.array([*BIG, None], "Int64")),
        (
            pd.Categorical(pd.to_datetime(["2024-01-01", "2024-02-01"])),
            ["2024-01-01", "2024-02-01"],
        ),
    ],
)
def test_levels_stay_themselves_in_another_dtype(levels, then):
    training = {"a": pd.concat([pd.Series(levels)] * 3)}
    x = encoded(training, new={"a": then})
    assert_array_equal(x, encoded(training)[: len(then)])
    assert np.linalg.matrix_rank(x) == len(then)


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["EU", "NA", None], ["Polish", "polish", "x"]]
)
def test_spellings_are_kept_apart_if_declared_or_if_they_differ(labels, rng):
    which, x, noise = rng.integers(3, size=300), *rng.normal(size=(2, 300))
    table = pd.DataFrame({"a": np.array(labels)[which], "x": x})

    def levels(table, y):
        return encoded(table, y).shape[1] - 1

    assert levels(table, 5 * x + which + 0.5 * noise) == 3
    assert levels(table, 5 * x + noise) < 3
    assert levels(table.astype({"a": "category"}), 5 * x + noise) == 3


@pytest.mark.parametrize(
    ("values", "constant"),
    [
        ([0.1 + 0.2, 0.3], True),
        ([0.1 + 0.2 - 0.3, 0.0], True),
        (np.float32([1, 0.99999994]), True),
        ([1, 0.99999994], True),
        ([1e-17, 3e-17], False),
        ([20240101.0, 20240102.0], False),
        ([52.520001, 52.520002], False),
    ],
)
def test_rounding_errors_are_no_signal(values, constant):
    assert is_constant(np.array(values)) == constant
    assert encoded({"a": np.tile(values, 9), "b": range(18)}).shape[1] == 2 - constant


def test_columns_left_out_are_named_and_never_read_again(pair):
    x, y, _ = pair
    useless = {"empty": np.nan, "same": [0.3, 0.1 + 0.2] * 100, "id": [f"n{i}" for i in range(200)]}
    with pytest.warns(
        UserWarning, match=r"'empty' \(it is empty\), 'same' \(it is constant\), 'id' \(no value"
    ):
        model = fit(x.assign(**useless), y.up)
    expected = model.predict(x.assign(**useless))
    assert_allclose(model.predict(x.assign(empty="text", same=7, id=None)), expected)
    assert_allclose(model.predict(x), expected)
