"""Tables as people save them give the clean table's values, or a message that names the cause."""

import bz2
import datetime
import gzip
import io
import lzma
import re
import sys
import zipfile
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import cars
from pyarrow import parquet

from jaxregress.cli import datasets
from jaxregress.tables import dates, numerals
from jaxregress.tables.files import delimited, text, unpacking
from jaxregress.tables.names import fold, level

FRAME = pd.concat(cars(120), axis=1)
CLEAN = FRAME.to_csv(index=False)
DEFAULTS = {
    "decimal": None,
    "dates": None,
    "sheet": None,
    "missing": [],
    "drop": [],
    "category": [],
}


@pytest.fixture
def load(tmp_path):
    def load(contents, target="economy", **options):
        path = tmp_path / "table [1]*.csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return datasets.for_training(Namespace(**{"table": path} | DEFAULTS | options), [target])

    return load


@pytest.fixture
def read(load):
    def read(*arguments, **options):
        data = load(*arguments, **options)
        return {
            fold(meaning.name): values
            for table in (data.features, data.targets)
            for meaning, values in zip(table.schema.columns, table.columns, strict=True)
            if not meaning.left_out
        }

    return read


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(*changes, **sheets):
    """The sheets' frames as an .xlsx file, with each change applied to the last sheet."""

    def write(buffer):
        with pd.ExcelWriter(buffer, "openpyxl") as writer:
            for name, frame in (sheets or {"cars": FRAME}).items():
                frame.to_excel(writer, sheet_name=name, index=False)
            for change in changes:
                change(writer.book.worksheets[-1])

    return written(write)


def zipped(**members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)

    return written(write)


def with_title(sheet):
    sheet.insert_rows(1, 3)
    sheet.insert_cols(1)
    sheet["B1"] = "Fleet report"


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
    "commented header": "# " + CLEAN,
    "units": with_lines(1, "kg,hp,-,,,mpg"),
    "joined files": with_lines(60, CLEAN.splitlines()[0]),
    "footnotes": CLEAN + "\nSource: the fleet office\nFigures are in metric units,,,,,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode("utf-16")),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(table=CLEAN),
    "parquet": FRAME.to_parquet(),
    "parquet of long text": written(
        lambda buffer: parquet.write_table(
            pa.Table.from_pandas(FRAME.astype(str)).cast(
                pa.schema(dict.fromkeys(FRAME, pa.large_string()))
            ),
            buffer,
        )
    ),
    "json lines": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "packed json lines": gzip.compress(
        FRAME.astype(str).to_json(orient="records", lines=True).encode()
    ),
    "workbook": workbook(),
    "workbook of text": workbook(cars=FRAME.astype(str)),
    "workbook with words for gaps": workbook(
        cars=FRAME.assign(power=FRAME.power.astype(object).where(FRAME.power.notna(), "n/a"))
    ),
    "workbook with a title": workbook(with_title),
    "workbook with totals": workbook(lambda s: s.append(["Total", 9, None, None, None, 9])),
    "workbook with a cover": workbook(cover=pd.DataFrame({"About": ["cars"]}), cars=FRAME),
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
            "%Y-%m-%dT00:00+02:00",
            "%Y-%m-%d 12:00 AM EST",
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
            "'x'.*line 402.*'approx'.*--missing",
            {"missing": ["Approx"]},
            0,
        ),
        (column(*range(400), "approx"), "--category", {"category": ["x"]}, "0"),
        (column(*range(9), "inf"), "line 11 has 'inf'", {"missing": ["inf"]}, 0),
        (column("900", "2.201", delimiter="\t"), "'2.201'.*--decimal", {"decimal": "point"}, 900),
        (column(*["<0.5", "0.7", "1.2"] * 9), "line 2 has '<0.5'", {"category": ["x"]}, "<0.5"),
        (column("0.5K", "1.5M", "2K"), "in k, but line 3 has '1.5M'", {"category": ["x"]}, "0.5K"),
        (column("1.5 kg", "2 kg", "900 g"), "line 4 has '900 g'", {"missing": ["900 g"]}, 1.5),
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
        (["T", "F"], ["t", "f"]),
        (["none", "NA", "some"], ["none", "", "some"]),
        (["18.00.00", "06.30.00"], [18, 6.5]),
        (["6:15 pm", "12:30 am"], [18.25, 0.5]),
        (["12.5%", "-3%"], [0.125, -0.03]),
        (["1.5 kg", "12kg", "3"], [1.5, 12, 3]),
        ([*map(str, range(50)), "7a"] * 3, [*map(str, range(50)), "7a"] * 3),
        (["4WD", "2WD"], ["4wd", "2wd"]),
        (["1", "2", "3+"] * 3, ["1", "2", "3+"] * 3),
        (["USD 12.50", "'-$3"], [12.5, -3]),
        (["1 days 02:00:00", "0 days 00:00:30"], [93600, 30]),
        (
            ["Jan 2000", "2000-02", "03/2000", "Apr-00"],
            list(np.arange("2000-01", "2000-05", dtype="M8[M]")),
        ),
        (["2000Q1", "Q4 2001"], [np.datetime64("2000-01"), np.datetime64("2001-10")]),
        (
            ["2024-01-01 10:00 EST", "2024-07-01 10:00 EDT"],
            [np.datetime64(f"2024-{m}-01T10") for m in ("01", "07")],
        ),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1.234", "1e3"], [1.234, 1000]),
        (["1,234,567", "1,000"], [1234567, 1000]),
    ],
)
def test_what_cells_mean(read, cells, values):
    found = read(column(*cells))["x"]
    assert list(map(level, found) if found.dtype == object else found) == values


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("x,economy\n", "no row with a value for 'economy'"),
        (with_lines(9, "1,2,3"), "line 10: the row has 3 cells, not 6: '1,2,3'"),
        (with_lines(9, "1,2,3,4,5,6,7"), "7 cells, not 6"),
        (with_lines(1, "kg,hp,usa,,,mpg"), "'weight'.*line 2 has 'kg'"),
        (with_lines(9, "1,2,usa,True,2020-02-30,1"), "'sold'.*'2020-02-30'"),
        (column("13/01/2024", "01/13/2024", *["01/01/2024"] * 9), "holds dates"),
        (column("1.5", "1,5"), "line 3 has '1,5'"),
        (CLEAN.replace("power", "weight"), "several columns named 'weight'"),
        (CLEAN.replace("economy", "ecnomy"), "no column 'economy'; the nearest names are 'ecnomy'"),
        (b"PK\x03\x04", "cannot be unpacked"),
        (gzip.compress(CLEAN.encode())[:-20], "cannot be unpacked"),
        (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
        (bytes(range(256)), "is not text"),
        ("1,2\n3,4\n", "has no header"),
        ('{"x": 1, "economy": 2}\n{"x": 1, "econ', "line 2 is not valid JSON"),
        ('[{"x": 1, "economy": 2}]', "line 1 holds a list"),
        (workbook(old=FRAME, new=FRAME), "several sheets.*'old', 'new'.*--sheet"),
        (workbook(lambda s: s.cell(900_000, 9000, "x")), "reaches to MHD900000; the limit"),
        (workbook(lambda s: s.cell(5, 9, "x")), "row 5: the value 'x' has no column name"),
        (
            workbook(lambda s: s.cell(7, 1, "heavy")),
            "'weight' holds numbers, but row 7 has 'heavy'",
        ),
        (b"PAR1 and no more", "not a readable Parquet"),
        (",".join(f"c{i}" for i in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_named(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


def test_an_accent_far_into_a_file(read, monkeypatch):
    monkeypatch.setattr(text, "_STRETCH_BYTES", 2**16)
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
    cells = pa.array([moment.strftime(form[1]).lower()])
    assert dates.parse(cells).readings[form[0]][0] == np.datetime64(moment)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [(w, e) for w in ("price €", "Δt", "≥5", "Łódź") for e in ("utf-8", "utf-16")]
    + [(word, "cp1252") for word in ("Ås", "Bø", "price €", "Müller")],
)
def test_short_files_keep_their_letters(load, word, encoding):
    data = load(f"{word},economy\n{word},1\nb,2\n".encode(encoding))
    assert (data.features.schema.names[0], data.features.columns[0][0]) == (word, word)


def with_notes(notes, delimiter=",", rows=168):
    lines = [f"{i}{delimiter}{i % 7}{delimiter}{notes.get(i + 2, 'open')}" for i in range(rows)]
    return "\n".join([delimiter.join(["x", "economy", "note"]), *lines, ""])


@pytest.mark.parametrize(
    "contents",
    [
        with_notes({12: '"closed for repairs'}),
        with_notes({12: '"', 40: '"'}, "\t"),
        with_notes({12: '"', 13: '"'}, ";"),
        with_notes({12: '"closed', 50: '"a, b"'}),
        with_notes({12: '"closed'}, rows=9000),  # past the end of a block
        with_notes({5: '"two\nlines"', 11: '"closed'}),
    ],
    ids=range(6),
)
def test_an_open_quote_is_refused_by_its_line(load, contents, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)
    with pytest.raises(ValueError, match=r"line 12\b.*quote"):
        load(contents)


@pytest.mark.parametrize("note", ['"12 Main St,\nEly, Cambs,\nUK"', '5" pipe', '"say ""hi""\n"'])
def test_honest_quotes_are_kept(load, note):
    assert load(with_notes({12: note})).features.rows == 168


SHOPS = ["shop,area,economy", "North,1,1", "North,2,2", "South,3,3", "South,4,4", "West,5,5"]


@pytest.mark.parametrize(
    ("added", "reasons"),
    [
        ({3: "Subtotal,3,3", 6: "Subtotal,7,7"}, {"it is a total": "lines 4, 7"}),
        ({6: "Total,15,15", 7: "Average,3,3"}, {"it is a total": "lines 7 to 8"}),
        ({3: "North Total,3,3", 7: "Grand Total,15,15"}, {"it is a total": "lines 4, 8"}),
        ({3: "Total,,3", 6: "Total,,7"}, {"it is a total": "lines 4, 7"}),
        ({2: "# a, b", 4: "# a, b, c", 5: ""}, {"a comment": "lines 3, 5", "empty": "line 6"}),
        ({0: "Shops in 2020", 3: "East,9,"}, {"a title": "line 1", "no target": "line 4"}),
    ],
)
def test_what_is_no_row_is_counted_by_its_line(load, added, reasons):
    lines = SHOPS.copy()
    for position, line in added.items():
        lines.insert(position, line)
    data = load("\n".join(lines))
    assert list(data.targets.columns[0]) == [1, 2, 3, 4, 5]
    assert {reason: data.left_out.where(reason) for reason in data.left_out.counts} == reasons


@pytest.mark.parametrize(
    "labels",
    [
        ["Average", "Good", "Poor", "Average"],
        ["BP", "Total", "Esso", "BP"],
        ["#1", "#2", "#3", "#4"],
    ],
)
def test_labels_that_only_look_like_asides_stay(load, labels):
    assert list(load(column(*labels)).features.columns[0]) == labels


@pytest.mark.parametrize(
    "contents",
    [
        column("-999.0", "-999", "1.5"),
        workbook(a=pd.DataFrame({"x": [-999, -999, 1.5], "economy": 1})),
    ],
    ids=["text", "typed"],
)
def test_a_missing_number_matches_in_any_spelling(read, contents):
    np.testing.assert_array_equal(read(contents, missing=["-999"])["x"], [np.nan, np.nan, 1.5])


def test_sheets_are_chosen_by_name_or_number(read):
    both = workbook(old=FRAME, new=FRAME[:7])
    assert [len(read(both, sheet=name)["economy"]) for name in ("New", "1")] == [7, 120]
    with pytest.raises(ValueError, match="no sheet 'nwe'; the nearest names are 'new'"):
        read(both, sheet="nwe")


def test_a_label_merged_over_rows_belongs_to_each(read):
    merged = workbook(lambda sheet: sheet.merge_cells("C2:C4"))
    assert list(read(merged)["origin"][:3]) == [FRAME.origin[0]] * 3


def test_formats_far_from_a_table_are_harmless(read):
    def format_far(sheet):
        sheet.cell(900_000, 9000).font = openpyxl.styles.Font(bold=True)

    assert len(read(workbook(format_far))["economy"]) == 120


@pytest.mark.parametrize("form", ["clean", "gzip", "workbook"])
def test_standard_input(read, form, monkeypatch):
    data = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
    assert len(read("", table=Path("-"))["economy"]) == 120


@pytest.mark.parametrize(
    "pack", [gzip.compress, lambda data: zipped(table=data)], ids=["gzip", "zip"]
)
def test_a_file_that_unpacks_too_far_is_refused(read, pack, monkeypatch):
    monkeypatch.setattr(unpacking, "ANY_RATIO_BYTES", 10**6)
    with pytest.raises(ValueError, match="unpacks to more than 1,000,000 bytes"):
        read(pack(b"x,economy\n" + b"1,2\n" * 10**6))
