"""Write tables batch by batch, with text that no spreadsheet takes for a formula."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from jaxregress._runtime.files import replacing
from jaxregress.tables import numerals

_DELIMITERS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t", ".parquet": None, ".pq": None}
_NUMBER = "|".join(map(numerals.pattern, ("point", "comma")))


def write_table(path: Path | None, batches: Iterator[pa.Table]) -> None:
    """To a file, atomically and in the format of its suffix; or as CSV to standard output."""
    if path is None:
        return _write_text(sys.stdout.buffer, batches, ",")
    if path.suffix.lower() not in _DELIMITERS:
        raise ValueError(f"cannot tell the format of {path}: end it in .csv, .tsv or .parquet")
    with replacing(path) as scratch, scratch.open("wb") as file:
        delimiter = _DELIMITERS[path.suffix.lower()]
        return _write_text(file, batches, delimiter) if delimiter else _write_parquet(file, batches)


def _write_parquet(file: BinaryIO, batches: Iterator[pa.Table]) -> None:
    import pyarrow.parquet

    first = next(batches)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)


def _write_text(file: BinaryIO, batches: Iterator[pa.Table], delimiter: str) -> None:
    # Arrow's own CSV writer would put quotes around every cell.
    for number, batch in enumerate(batches):
        cells = [_cells(*pair) for pair in zip(batch.column_names, batch.columns, strict=True)]
        lines = pc.binary_join_element_wise(*cells, delimiter).to_pylist()
        if number == 0:
            header = _cells("", pa.array(batch.column_names))
            lines.insert(0, delimiter.join(header.to_pylist()))
        file.write("\n".join([*lines, ""]).encode())


def _cells(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException as error:
        raise ValueError(
            f"column {name!r} holds {column.type}, which only Parquet can keep"
        ) from error
    if pa.types.is_primitive(column.type):
        return text
    if pc.any(formula := pc.match_substring_regex(text, "^[-=+@]")).as_py():
        number = pc.match_substring_regex(text, _NUMBER.replace("?$", "?%?$"), ignore_case=True)
        text = pc.if_else(
            pc.and_not(formula, number), pc.binary_join_element_wise("'", text, ""), text
        )
    # A spreadsheet may split at any of these, and so start a new cell inside this one.
    if pc.any(special := pc.match_substring_regex(text, '[,;\t"\r\n]')).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text
