"""Files whose cells have types: Parquet, and JSON Lines."""

import datetime
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from jaxregress.tables.files.sheet import Batch, LeftOut, Sheet, batch_rows
from jaxregress.tables.raw import spell_cell
from jaxregress.tables.table import MAX_COLUMNS

_ARROW_TYPES = (
    ({bool}, pa.bool_()),
    ({int}, pa.int64()),
    ({int, float}, pa.float64()),
    ({datetime.date}, pa.date32()),
    ({datetime.date, datetime.datetime}, pa.timestamp("us")),
    ({datetime.time}, pa.time64("us")),
    ({datetime.timedelta}, pa.duration("us")),
)
_MAX_INTEGER = 2**63 - 1


def as_column(values: Sequence[Any], types: set[type]) -> pa.Array:
    """Python values as the narrowest Arrow column that holds all these types; at worst, as text."""
    arrow = next((arrow for held, arrow in _ARROW_TYPES if types - {type(None)} <= held), None)
    if arrow is None:
        cells = (json.dumps(v) if isinstance(v, list | dict) else spell_cell(v) for v in values)
        return pa.array(list(cells), pa.string())
    if arrow == pa.timestamp("us"):
        return pa.array(np.array(values, "M8[us]"))
    return pa.array(
        [None if v is None else float(v) for v in values] if float in types else values, arrow
    )


def open_parquet(source: BinaryIO, name: str) -> Sheet:
    """The table in a Parquet file."""
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} is not a readable Parquet file: {error}") from error
    schema = file.schema_arrow

    def batches() -> Iterator[Batch]:
        rows = 0
        for cells in file.iter_batches(batch_rows(len(schema))):
            yield Batch(pa.Table.from_batches([cells]), rows + 1 + np.arange(len(cells)))
            rows += len(cells)
        if not rows:
            yield Batch(schema.empty_table(), np.arange(0))

    return Sheet(name, schema.names, batches(), LeftOut("row"), typed_by_hand=False)


def open_json_lines(path: Path, name: str, encoding: str) -> Sheet:
    """The table in a file with an object on each line. A first pass finds the keys and types."""

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield number, _record(line, f"{name}, line {number}")

    types: dict[str, set[type]] = {}
    for _, record in records():
        for key, value in record.items():
            too_long = type(value) is int and abs(value) > _MAX_INTEGER
            types.setdefault(key, set()).add(str if too_long else type(value))
        if len(types) > MAX_COLUMNS:
            break

    def batches() -> Iterator[Batch]:
        remaining = records()
        while numbered := list(islice(remaining, batch_rows(len(types)))):
            lines, rows = zip(*numbered, strict=True)
            columns = {key: as_column([row.get(key) for row in rows], types[key]) for key in types}
            yield Batch(pa.table(columns), np.array(lines))

    return Sheet(name, list(types), batches(), LeftOut("line"), typed_by_hand=False)


def _record(line: str, place: str) -> dict[str, Any]:
    advice = "JSON Lines has one whole object on each line"
    try:
        record = json.loads(line)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{place} is not valid JSON; {advice}") from error
    if not isinstance(record, dict):
        raise ValueError(f"{place} holds a {type(record).__name__}; {advice}")
    return record
