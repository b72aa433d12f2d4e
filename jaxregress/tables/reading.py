"""Find the table in a file, and read it in batches. The cells of a CSV file stay text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxregress.tables.names import fold
from jaxregress.tables.table import MAX_COLUMNS

BLOCK_BYTES = 2**21  # also the longest row
BATCH_CELLS = 2**19
_HEAD_LINES = 200  # the lines that show the layout
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_DELIMITERS = "\t;|,"  # a tie goes to the first: a comma may be a decimal mark


@dataclass
class Sheet:
    path: Path
    names: list[str]
    delimiter: str | None  # None for Parquet
    batches: Iterator[pa.Table]  # at least one; without blank rows


def open_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """`expected` are names that the header should have; they tell it from a title."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is not a regular file; save the table first")
    with path.open("rb") as file:
        start = file.read(4)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start.startswith(b"\x1f\x8b"):
        raise ValueError(f"{path} is a workbook or an archive; save it as CSV or Parquet")
    sheet = _parquet(path) if start == b"PAR1" else _delimited(path, expected)
    if len(sheet.names) > MAX_COLUMNS:
        raise ValueError(f"{path} has {len(sheet.names):,} columns; the limit is {MAX_COLUMNS:,}")
    counts = Counter(name.strip() for name in sheet.names if name.strip())
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"{path} has several columns named {repeated[0]!r}; rename one")
    return sheet


def _parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.OSFile(str(path)), buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    schema = file.schema_arrow

    def batches() -> Iterator[pa.Table]:
        if not file.metadata.num_rows:
            yield schema.empty_table()
        for batch in file.iter_batches(BATCH_CELLS // max(len(schema), 8)):
            yield pa.Table.from_batches([batch])

    return Sheet(path, schema.names, None, batches())


def _encoding(path: Path) -> str:
    """Judged on the first stretch of lines that is not plain ASCII."""
    with path.open("rb") as file:
        while (block := file.read(2**18)).isascii() and b"\0" not in block:
            if not block:
                return "utf8"
        block += b"" if b"\0" in block else file.readline(BLOCK_BYTES)
    guess = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS, threshold=1).best()
    if guess is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return guess.encoding


def _layout(lines: list[str], expected: Collection[str]) -> tuple[str, list[str], int, int]:
    """The delimiter, the header's cells, the header's last line, and the cells in a data row."""
    wanted = set(map(fold, expected))

    def parsed(delimiter: str) -> list[tuple[list[str], int]]:
        reader = csv.reader(lines, delimiter=delimiter)
        return [(row, reader.line_num) for row in reader if "".join(row).strip()]

    def as_header(row: list[str]) -> tuple[bool, int]:
        words = sum(bool(re.search(r"[^\d\s.,+-]", cell)) for cell in row)
        return len(row) > 1 and not wanted.isdisjoint(map(fold, row)), words

    def evenness(delimiter: str) -> tuple[bool, int]:
        rows = [row for row, _ in tables[delimiter]]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return any(as_header(row)[0] for row in rows[:50]), max(widths.values(), default=0)

    tables = {delimiter: parsed(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=evenness)
    if 2 * evenness(delimiter)[1] <= len(tables[delimiter]) and not evenness(delimiter)[0]:
        # One column: split at a character that does not occur.
        delimiter = next((d for d in reversed(_DELIMITERS) if not evenness(d)[1]), delimiter)
    rows = tables[delimiter]
    header, line = max(rows[:50], key=lambda row: as_header(row[0]))
    widths = Counter(len(row) for row, after in rows if after > line and len(row) >= len(header))
    return delimiter, header, line, max(widths, key=widths.__getitem__, default=len(header))


def _delimited(path: Path, expected: Collection[str]) -> Sheet:
    encoding = _encoding(path)
    with path.open(encoding=encoding, newline="") as file:
        text = file.read(BLOCK_BYTES).removeprefix("\ufeff")
    lines = list(islice(io.StringIO(text, newline=""), _HEAD_LINES))
    if not re.search(r"[^\s,;|\"]", "".join(lines)):
        raise ValueError(f"{path} is empty")
    csv.field_size_limit(BLOCK_BYTES)
    delimiter, header, line, width = _layout(lines, expected)
    while not header[-1].strip():
        header.pop()
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        comment = row.text.startswith("#") and row.actual_columns == 1
        if comment or not row.text.strip(_DELIMITERS + ' "'):
            return "skip"
        ragged.append(row)
        return "error"

    def batches() -> Iterator[pa.Table]:
        positions = list(map(str, range(width)))
        table = pa.table(dict.fromkeys(positions, pa.array([], pa.string())))
        if len(lines) < _HEAD_LINES and not "".join(lines[line:]).strip():  # a header alone
            yield table.select(range(len(header))).rename_columns(header)
            return
        try:
            for batch in pyarrow.csv.open_csv(
                pa.OSFile(str(path)),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=line,
                    column_names=positions,
                    encoding=encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
                ),
                pyarrow.csv.ConvertOptions(column_types=table.schema),
            ):
                yield _without_blanks(path, pa.Table.from_batches([batch]), header)
        except pa.ArrowInvalid as error:
            problem = str(error)
            for row in ragged[:1]:
                problem = f"a row has {row.actual_columns} cells, not {width}: {row.text[:80]!r}"
            raise ValueError(f"{path} is not a readable table: {problem}") from error

    return Sheet(path, header, delimiter, batches())


def _without_blanks(path: Path, table: pa.Table, header: list[str]) -> pa.Table:
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in table.columns]
    for column, used in zip(table.columns[len(header) :], filled[len(header) :], strict=True):
        if len(values := column.filter(used)):
            raise ValueError(
                f"{path} has a value with no column name above it: {values[0].as_py()!r}"
            )
    return table.select(range(len(header))).filter(reduce(pc.or_, filled)).rename_columns(header)
