"""Write tables batch by batch, with text that no spreadsheet takes for a formula."""

import datetime
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxregress._runtime.files import replacing
from jaxregress.tables import numerals
from jaxregress.tables.cells import matches

_DELIMITERS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_PARQUET = ".parquet", ".pq"
_WORKBOOK = ".xlsx"

_NUMBER = "(?i)" + "|".join(map(numerals.pattern, numerals.MARKS)).replace("?$", "?%?$")
_SPLITTING = (
    '[,;\t"\r\n]'  # a spreadsheet may start a new cell at any of these, unless it is quoted
)

# What a sheet can hold.
_MAX_ROWS = 2**20
_MAX_CHARACTERS = 2**15 - 1
_MAX_WHOLE = 10**15
_EARLIEST_YEAR = 1900
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_COLUMN_WIDTH = 18  # shows a date with its time


def check_format(path: Path | None) -> None:
    """Refuse a path whose suffix names no format."""
    if path and path.suffix.lower() not in (*_DELIMITERS, *_PARQUET, _WORKBOOK):
        raise ValueError(
            f"cannot tell the format of {path}: end it in .csv, .tsv, .parquet or .xlsx"
        )


def write_table(path: Path | None, batches: Iterator[pa.Table], amounts: Collection[int]) -> None:
    """Write a table, atomically.

    Args:
        path: Its suffix gives the format. Without one, CSV goes to standard output.
        batches: At least one.
        amounts: The positions of columns whose text is known to be numbers with decimal points. A
            workbook holds those as numbers, and all other text as text.
    """
    if path is None:
        return _write_text(sys.stdout.buffer, batches, ",")
    suffix = path.suffix.lower()
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == _WORKBOOK:
            return _write_workbook(file, batches, amounts)
        if suffix in _PARQUET:
            return _write_parquet(file, batches)
        return _write_text(file, batches, _DELIMITERS[suffix])


def _write_parquet(file: BinaryIO, batches: Iterator[pa.Table]) -> None:
    import pyarrow.parquet

    first = next(batches)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)


def _write_text(file: BinaryIO, batches: Iterator[pa.Table], delimiter: str) -> None:
    first = next(batches)
    header = pa.table([[name] for name in first.column_names], first.column_names)
    for batch in chain([header, first], batches):
        columns = list(map(_harmless, batch.column_names, batch.columns))
        quoted = any(
            each.type == pa.string() and matches(each, _SPLITTING).any() for each in columns
        )
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=delimiter, quoting_style="needed" if quoted else "none"
        )
        pyarrow.csv.write_csv(pa.table(columns, batch.column_names), file, options)


def _harmless(name: str, column: pa.ChunkedArray) -> pa.Array:
    """The column, with an apostrophe before any text that would run as a formula."""
    if pa.types.is_duration(column.type):  # Arrow would write a bare count of its own ticks
        return pa.array(column.to_numpy() / np.timedelta64(1, "s"), from_pandas=True)
    if pa.types.is_primitive(column.type):
        return column.combine_chunks()
    text = _as_text(name, column)
    if (formula := matches(text, "^[-=+@].")).any():
        formula[formula] = ~matches(text.filter(formula), _NUMBER)
    return (
        pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
        if formula.any()
        else text
    )


def _as_text(name: str, column: pa.ChunkedArray) -> pa.Array:
    try:
        return column.cast(pa.string()).combine_chunks()
    except pa.ArrowException as error:
        raise ValueError(
            f"column {name!r} holds {column.type}, which only Parquet can keep"
        ) from error


def _write_workbook(file: BinaryIO, batches: Iterator[pa.Table], amounts: Collection[int]) -> None:
    import xlsxwriter

    first = next(batches)
    with (
        tempfile.TemporaryDirectory() as folder,
        xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        ) as book,
    ):
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, first.num_columns - 1, _COLUMN_WIDTH)
        formats = {kind: book.add_format({"num_format": f}) for kind, f in _TIME_FORMATS.items()}
        rows = chain.from_iterable(_sheet_rows(batch, amounts) for batch in chain([first], batches))
        for number, row in enumerate(chain([first.column_names], rows)):
            for position, value in enumerate(row):
                if isinstance(value, str):
                    sheet.write_string(number, position, value)
                elif value is not None:
                    sheet.write(number, position, value, formats.get(type(value)))
            if number >= _MAX_ROWS:
                raise ValueError(
                    f"a sheet holds {_MAX_ROWS:,} rows; write .csv or .parquet instead"
                )


def _sheet_rows(batch: pa.Table, amounts: Collection[int]) -> Iterator[tuple[Any, ...]]:
    def cells(position: int, name: str) -> list[Any]:
        column = batch[position]
        if pa.types.is_timestamp(column.type) and not column.type.tz:
            column = column.cast(pa.timestamp("us"), safe=False)
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_timestamp(column.type) or not pa.types.is_primitive(column.type):
            column = _as_text(name, column)  # a sheet has no zones
        return [_sheet_cell(name, value, position in amounts) for value in column.to_pylist()]

    return zip(*(cells(*each) for each in enumerate(batch.column_names)), strict=True)


def _sheet_cell(name: str, value: Any, is_amount: bool) -> Any:
    """The value, or its text if a sheet would change it."""
    if isinstance(value, str):
        if len(value) > _MAX_CHARACTERS:
            raise ValueError(f"column {name!r} has a cell too long for a sheet; write .csv instead")
        return float(value) if is_amount and _PLAIN_NUMBER.fullmatch(value) else value or None
    if isinstance(value, float):
        return None if value != value else str(value) if abs(value) == float("inf") else value
    rounded = isinstance(value, int) and abs(value) >= _MAX_WHOLE
    return (
        str(value) if rounded or getattr(value, "year", _EARLIEST_YEAR) < _EARLIEST_YEAR else value
    )
