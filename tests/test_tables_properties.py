"""Random tables in random spellings, and random damage to valid files."""

import csv
import gzip
import io
import re
from argparse import Namespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxregress import HeteroscedasticRegressor
from jaxregress.cli import datasets
from jaxregress.tables import frames
from jaxregress.tables.names import level

WORDS = ["north", "São Paulo", "a, b", 'the "big" one', "x;y", "Bø", "two\nlines", "ok"]
DATE_FORMATS = [
    "%Y-%m-%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d %b %Y, %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%d.%m.%y %H:%M",
]
OPTIONS = {"decimal": None, "dates": None, "sheet": None, "missing": [], "drop": [], "category": []}


def random_table(rng):
    rows = rng.integers(3, 60)
    makers = {
        "count": lambda: rng.integers(-50, 10 ** rng.integers(1, 8), rows),
        "amount": lambda: (rng.normal(size=rows) * 10 ** rng.integers(5)).round(rng.integers(1, 5)),
        "flag": lambda: rng.random(rows) < 0.5,
        "place": lambda: rng.choice(WORDS, rows),
        "when": lambda: (
            np.datetime64("2019-01-01T00:00") + rng.integers(10**6, size=rows).astype("m8[m]")
        ),
    }
    table = pd.DataFrame(
        {name: makers[name]() for name in rng.choice(list(makers), rng.integers(1, 6), False)}
    )
    gaps = rng.random(table.shape) < rng.choice([0, 0.1])
    gaps[:2] = False
    return table.mask(gaps).assign(y=rng.normal(size=rows).round(2))


def spelt(table, rng):
    """The table as text, in one locale."""
    marks, date_format = rng.choice([",.", ".,", " ,"]), rng.choice(DATE_FORMATS)
    grouped, blank, case = (
        rng.random() < 0.5,
        rng.choice(["", "NA", "-", "#N/A"]),
        rng.choice([str, str.upper]),
    )

    def cell(name, value):
        if pd.isna(value):
            return str(blank)
        if name == "when":
            return value.strftime(date_format)
        if name in ("place", "flag"):
            return case(str(value))
        number = int(value) if name == "count" else value
        return format(number, "," * grouped).translate(str.maketrans(",.", str(marks)))

    return pd.DataFrame({name: [cell(name, v) for v in column] for name, column in table.items()})


def as_files(table, text, rng):
    """Each way of saving it."""
    options = {"sep": rng.choice(list(",;\t|")), "quoting": int(rng.integers(2)), "index": False}
    saved = text.to_csv(lineterminator=rng.choice(["\n", "\r\n"]), **options)
    saved = rng.choice(["", "A report\n\n", "# made today\n"]) + saved
    data = saved.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    yield gzip.compress(data) if rng.random() < 0.2 else data
    for frame in (table, text):
        yield frame.to_parquet()
        yield frame.to_json(orient="records", lines=True, date_format="iso").encode()
        frame.to_excel(buffer := io.BytesIO(), index=False, engine="xlsxwriter")
        yield buffer.getvalue()


def assert_holds(found, table):
    assert found.schema.names == tuple(table)
    for values, (name, column) in zip(found.columns, table.items(), strict=True):
        if name == "place":
            assert list(map(level, values)) == [
                level(v if isinstance(v, str) else None) for v in column
            ]
        elif name == "when":
            assert_array_equal(values, column.to_numpy())
        else:
            assert_allclose(values, column.to_numpy(float), rtol=1e-12, err_msg=name)


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1))
@pytest.mark.slow
def test_every_way_in_gives_the_same_columns(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    text, inputs = spelt(table, rng), table.drop(columns="y")

    def from_file(data):
        (tmp_path / "table").write_bytes(data)
        return datasets.for_training(Namespace(table=tmp_path / "table", **OPTIONS), ["y"]).features

    assert_holds(frames.infer(inputs), inputs)
    ways = [(frames.infer, text[list(inputs)]), (frames.infer, pl.from_pandas(text[list(inputs)]))]
    for read, source in ways + [(from_file, data) for data in as_files(table, text, rng)]:
        try:
            found = read(source)
        except ValueError as error:
            assert re.match(r"column '\w+' is ambiguous: '.+', in (row|line) \d+", str(error))
        else:
            assert_holds(found, inputs)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model"
    table = pd.DataFrame({"x": np.arange(30.0), "kind": ["a", "b", "c"] * 10})
    HeteroscedasticRegressor(steps=20, hidden=(4,)).fit(table, table.x).save(path)
    return path


def damaged(text, rng):
    for _ in range(rng.integers(1, 4)):
        separators = [found.start() for found in re.finditer('[,;\t"\n]', text)] or [0]
        at = (
            rng.choice(separators) + rng.integers(2)
            if rng.random() < 0.8
            else rng.integers(len(text))
        )
        before, after = text[:at], text[at:]
        text = rng.choice(
            [
                before + '"' + after,
                before + rng.choice(list(",;\t\n")) + after,
                before + after[1:],
                before + "x",
            ],
            p=[0.5, 0.2, 0.2, 0.1],
        )
    return str(text)


@settings(max_examples=300)
@given(st.integers(0, 2**32 - 1))
def test_damage_never_loses_a_row_in_silence(model_file, command, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"x": rng.normal(size=12).round(2), "kind": "a", "id": [f"r{i}r" for i in range(12)]}
    )
    table["note"] = rng.choice(["ok", "a, b", "", 'say "hi"'], 12)
    table = table[rng.permutation(list(table))]
    text = damaged(
        table.to_csv(index=False, sep=rng.choice(list(",;\t")), quoting=int(rng.integers(2))), rng
    )
    model_file.with_name("in.csv").write_text(text, encoding="utf-8", newline="")

    printed = command("predict", model_file, model_file.with_name("in.csv"), fails=None, warns=True)
    if "error" in printed.err:
        assert printed.err.count("\n") == 1
        return
    rows = list(csv.reader(io.StringIO(printed.out)))[1:]
    assert all(len(re.findall(r"r\d+r", " ".join(row))) <= 1 for row in rows)
    named = sum(int(count) for count in re.findall(r"(\d+) left out", printed.err))
    assert len(rows) + named >= len(re.findall(r"r\d+r", text))
