"""A scheduled `update` learns each row once, however the exports overlap."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxregress
from jaxregress import cli
from jaxregress.tabular.model import seen

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(  # two shops at each hour, across a clock change
    {
        "when": pd.date_range("2024-10-20", periods=200, freq="h", tz="Europe/Berlin").repeat(2),
        "shop": ["a", "b"] * 200,
        "id": [f"n{i}" for i in range(400)],
        "y": RNG.normal(size=400) / 3,
    }
)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    SALES[20:200].to_csv(folder / "train.csv", index=False)
    line = [
        "fit",
        folder / "train.csv",
        "--target",
        "y",
        "--time",
        "when",
        "--out",
        folder / "model",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cli.cache, "enable", lambda: None)
        assert cli.main(list(map(str, line))) == 0
    return folder / "model"


@pytest.fixture
def update(fitted, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(fitted, "model")

    def update(rows, *options):
        rows.to_csv("rows.csv", index=False)
        return json.loads(command("update", "model", "rows.csv", "--json", *options))

    return update


@pytest.mark.parametrize(
    "exports",
    [
        [(0, 251), (0, 300), (0, 400)],
        [(150, 250), (200, 301), (250, 400)],
        [(200, 300), (300, 400), (200, 300)],
    ],
    ids=["cumulative", "rolling", "again"],
)
def test_overlapping_exports_give_the_model_of_clean_ones(update, fitted, exports):
    reports = [update(SALES[first:last]) for first, last in exports]
    for report, (first, last) in zip(reports, exports, strict=True):
        assert report["rows"] + sum(report["left_out"].values()) == last - first
    clean = jaxregress.load(fitted).partial_fit(SALES[200:], SALES.y[200:])
    assert reports[-1]["rows_seen"] == 200
    np.testing.assert_allclose(jaxregress.load("model").predict(SALES), clean.predict(SALES))


def test_late_rows_are_learnt_and_old_ones_are_not(update):
    update(SALES[200:300].drop([280, 291]))
    assert update(SALES[250:310])["rows"] == 12
    assert update(SALES[:30])["left_out"] == {
        "already learnt": 10,
        "older than the rows that the model remembers": 20,
    }
    assert update(SALES[:25], "--force")["rows"] == 25


def test_a_row_is_the_same_in_another_spelling(update):
    update(SALES[200:300])
    rows = SALES[199:300].assign(y=SALES.y.round(15), shop=SALES.shop.str.upper(), id="other")
    assert update(rows.assign(when=rows.when.dt.tz_localize(None)))["rows"] == 0
    assert update(rows[1:-1].assign(when=rows.when.dt.tz_convert("UTC")))["rows"] == 0


def test_equal_rows_count_as_often_as_they_occur(update):
    assert [update(SALES.loc[[200] * copies])["rows"] for copies in (2, 3, 1)] == [2, 1, 0]


def test_the_window_is_bounded(update, monkeypatch):
    monkeypatch.setattr(seen, "WINDOW_ROWS", 51)
    update(SALES[200:300])
    assert len(jaxregress.load("model").commands_.window.hashes) == 50
    report = update(SALES)
    assert (report["rows"], report["left_out"]["already learnt"]) == (100, 50)


def test_the_delay_is_remembered(update):
    assert [update(SALES[200:250], "--delay", 7)["delay"], update(SALES[250:300])["delay"]] == [
        7,
        7,
    ]
