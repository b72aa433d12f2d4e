"""Tables as people save them give the clean table's values, or a message that names the cause."""

import datetime
import re
from argparse import Namespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import cars

from jaxregress.cli import datasets as tables
from jaxregress.tables import dates, numerals, reading
from jaxregress.tables.names import fold

FRAME = pd.concat(cars(120), axis=1)
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(contents, target="economy", **options):
        path = tmp_path / "table [1]*.csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        defaults = {"decimal": None, "dates": None, "missing": [], "drop": [], "category": []}
        data = tables.for_training(Namespace(table=path, **defaults | options), [target])
        names, columns = (a + b for a, b in zip(data.features[:2], data.targets[:2], strict=True))
        return dict(zip(map(fold, names), columns, strict=True))

    return read


def saved(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def with_lines(position, *lines):
    rows = CLEAN.splitlines()
    return "\n".join([*rows[:position], *lines, *rows[position:]])


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "semicolons and decimal points": saved(sep=";"),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "all quoted": saved(quoting=1),
    "index column": saved(index=True),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "blank rows": with_lines(5, "", "  ", ",,,,,", "# checked") + "\n\n\n",
    "title": with_lines(0, "Fleet report, 2020", "", "Exported;today"),
    "padded title": with_lines(0, "economy,,,,,", ",,,,,", "Author,me,,,,"),
    "sep line": "sep=;\n" + saved(sep=";"),
    "total": CLEAN + "Total,,,,,99\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "thousands": saved(FRAME.assign(weight=FRAME.weight.map("{:,}".format))),
    "currency": saved(FRAME.assign(weight=FRAME.weight.map("${}".format))),
    "minus sign": re.sub(",-", ",\u2212", CLEAN),
    "brackets": re.sub(r",-([\d.]+)", r",(\1)", CLEAN),
    **{f"missing {word}": saved(na_rep=word) for word in ("NA", "n/a", "NULL", "?", "-", "#N/A")},
    **{
        f"dates {form}": saved(date_format=form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y-%m-%dT02:00+02:00",
        )
    },
}


@pytest.mark.parametrize("contents", FORMS.values(), ids=FORMS)
def test_forms_give_the_clean_values(read, contents):
    columns = read(contents)
    assert list(columns) == list(FRAME)
    assert list(map(fold, columns.pop("origin"))) == list(FRAME.origin)
    for name, values in columns.items():
        np.testing.assert_array_equal(values, FRAME[name].to_numpy(), err_msg=name)


def column(*cells, delimiter=","):
    return "\n".join([f"x{delimiter}economy", *(f'"{cell}"{delimiter}1' for cell in cells)])


@pytest.mark.parametrize(
    ("contents", "message", "option", "value"),
    [
        (
            column("01/02/2024"),
            "'x'.*'01/02/2024'.*--dates dmy",
            {"dates": "mdy"},
            np.datetime64("2024-01-02"),
        ),
        (column("1,234", "12"), "'x'.*'1,234'.*--decimal point", {"decimal": "comma"}, 1.234),
        (column("1.234", delimiter=";"), "'x'.*'1.234'.*--decimal", {"decimal": "comma"}, 1234),
        (
            column(*range(400), "approx"),
            "'x'.*row 401.*'approx'.*--missing",
            {"missing": ["Approx"]},
            0,
        ),
        (column(*range(400), "approx"), "--category", {"category": ["x"]}, "0"),
        (column(*range(9), "inf"), "row 10 has 'inf'", {"missing": ["inf"]}, 0),
        (
            column(*(f"{i} kg" for i in range(50))),
            "unit, such as '0 kg'",
            {"category": ["x"]},
            "0 kg",
        ),
    ],
)
def test_an_option_settles_what_is_ambiguous(read, contents, message, option, value):
    with pytest.raises(ValueError, match=message):
        read(contents)
    assert read(contents, **option)["x"][0] == value


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "120"], ["007", "120"]),
        (["T", "F"], ["T", "F"]),
        (["none", "NA", "some"], ["none", None, "some"]),
        (["18.00.00", "06.30.00"], [18, 6.5]),
        (["6:15 pm", "12:30 am"], [18.25, 0.5]),
        (["12.5%", "-3%"], [0.125, -0.03]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1.234", "1e3"], [1.234, 1000]),
        (["1,234,567", "1,000"], [1234567, 1000]),
    ],
)
def test_what_cells_mean(read, cells, values):
    assert list(read(column(*cells))["x"]) == values


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("x,economy\n", "no row with a value for 'economy'"),
        (with_lines(9, "1,2,3"), "3 cells, not 6: '1,2,3'"),
        (with_lines(9, "1,2,3,4,5,6,7"), "7 cells, not 6"),
        (with_lines(1, "kg,hp,,,,mpg"), "'weight'.*row 1 has 'kg'"),
        (with_lines(9, "1,2,usa,True,2020-02-30,1"), "'sold'.*'2020-02-30'"),
        (column("13/01/2024", "01/13/2024", *["01/01/2024"] * 9), "holds dates"),
        (column("1.5", "1,5"), "row 2 has '1,5'"),
        (CLEAN.replace("power", "weight"), "several columns named 'weight'"),
        (CLEAN.replace("economy", "ecnomy"), "no column 'economy'; the nearest names are 'ecnomy'"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "not a readable Parquet"),
        (",".join(f"c{i}" for i in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_are_named(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


def test_an_accent_far_into_a_file(read, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2**16)
    assert read(column(*["plain"] * 50_000, "café").encode("cp1252"))["x"][-1] == "café"


@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip(value, marks):
    text = f"{value:,.4f}".translate(str.maketrans(",.", marks))
    parsed = numerals.parse(pa.array([text]))["point" if marks[1] == "." else "comma"]
    assert parsed[0] == float(f"{value:.4f}")


@given(
    st.datetimes(datetime.datetime(1969, 1, 1), datetime.datetime(2068, 1, 1)),
    st.sampled_from(
        [
            ("ymd", "%Y-%m-%dt%H:%M:%S.%f"),
            ("mdy", "%m/%d/%y %I:%M:%S.%f %p"),
            ("dmy", "%a, %d-%b-%Y %H:%M:%S.%f"),
        ]
    ),
)
def test_dates_round_trip(moment, form):
    text = pa.array([moment.strftime(form[1]).lower()])
    assert dates.parse(text)[form[0]][0] == np.datetime64(moment)
