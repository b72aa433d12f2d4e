"""A column as it comes from a frame or a file, before anything is decided about its text."""

import datetime
import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from jaxregress.tables.table import DATE, Meaning

Form = Literal["text", "number", "date", "time", "duration"]

_EXACT_INTEGERS = 2**53  # float64 holds every whole number up to here
_MIDNIGHT = datetime.datetime.min
_LIKE_THOUSANDS = re.compile(r"-?\d+\.\d{3}")


class Raw(NamedTuple):
    """Text is Arrow strings, or objects with None; dates are `DATE`s on their own clocks.

    Numbers keep their dtype, and are objects where a float would round them. Times of day and
    durations are in seconds.
    """

    name: str
    form: Form
    values: Any
    offsets: np.ndarray | None = None  # of dates from UTC, in seconds
    zone: str | None = None  # that gave those offsets
    declared: bool = False  # it came as a categorical

    def labels(self) -> np.ndarray:
        """The cells as text, with None where they are missing."""
        if isinstance(self.values, pa.Array):
            encoded = self.values.fill_null("").dictionary_encode()
            return encoded.dictionary.to_numpy(False)[encoded.indices.to_numpy()]
        return self.values if self.form == "text" else _spelt(self.values.tolist())


def from_series(name: str, series: nw.Series[Any], known: Meaning | None = None) -> Raw:
    """A column of any frame that Narwhals knows. If its meaning is known, there is less to ask."""
    if known and known.kind == "number" and (values := series.to_numpy()).dtype.kind in "biuf":
        return Raw(name, "number", values)
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        local = series.dt.replace_time_zone(None).to_numpy().astype(DATE)
        if known and known.zone == dtype.time_zone:
            return Raw(name, "date", local)
        ahead: np.ndarray = local - series.to_numpy().astype(DATE)
        offsets = ahead / np.timedelta64(1, "s")
        return Raw(name, "date", local, offsets, dtype.time_zone)
    if isinstance(dtype, nw.Categorical | nw.Enum):
        return Raw(name, "text", _spelt(series.to_list()), declared=True)
    values = series.to_numpy()
    if values.dtype.kind == "f" and dtype.is_integer() and (abs(values) >= _EXACT_INTEGERS).any():
        return _from_objects(name, np.array(series.to_list(), object))  # gaps made them floats
    return from_numpy(name, values)


def is_text(column: pa.ChunkedArray) -> bool:
    """Whether a column of a file has any of Arrow's types of text."""
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def from_arrow(name: str, column: pa.ChunkedArray) -> Raw:
    """A column of a file."""
    if is_text(column):
        return Raw(name, "text", column.cast(pa.string()).combine_chunks())
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        raise ValueError(f"column {name!r} holds {column.type}; leave it out with --drop")
    if pa.types.is_dictionary(column.type):
        return from_arrow(name, column.cast(pa.string()))._replace(declared=True)
    return from_series(name, nw.from_native(column, series_only=True))


def from_numpy(name: str, values: np.ndarray) -> Raw:
    """A column of an array."""
    match values.dtype.kind:
        case "b" | "i" | "u" | "f":
            return Raw(name, "number", values)
        case "M":
            return Raw(name, "date", values.astype(DATE))
        case "m":
            return Raw(name, "duration", values / np.timedelta64(1, "s"))
        case "c":
            raise ValueError(f"Complex data not supported, in column {name!r}")
        case "S":
            values = values.astype(str)
    return _from_objects(name, values.astype(object, copy=False))


def _from_objects(name: str, values: np.ndarray) -> Raw:
    if _types(values) == {str}:
        return Raw(name, "text", values)
    cells = [None if _is_missing(value) else value for value in values]
    forms = {_form(name, each) for each in _types(cells)} or {"number"}
    if len(forms) > 1 or forms == {"text"}:
        return Raw(name, "text", np.array([spell_cell(cell) for cell in cells], object))
    (form,) = forms
    if form == "number":
        return Raw(name, form, np.array(cells, object))
    if form == "date":
        return _from_dates(name, cells)
    return Raw(name, form, np.array([np.nan if c is None else _seconds(c) for c in cells]))


def _spelt(values: list[Any]) -> np.ndarray:
    spellings = {value: spell(value) for value in set(values)}
    return np.array([spellings[value] for value in values], object)


def _types(values: Iterable[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _form(name: str, cell: type) -> Form:
    if issubclass(cell, str):
        return "text"
    if issubclass(cell, datetime.timedelta | np.timedelta64):  # NumPy's counts as a number too
        return "duration"
    if issubclass(cell, Real | Decimal | np.bool_):
        return "number"
    if issubclass(cell, datetime.date | np.datetime64) or hasattr(cell, "start_time"):  # a Period
        return "date"
    if issubclass(cell, datetime.time):
        return "time"
    raise TypeError(
        f"column {name!r} holds a {cell.__name__}; each argument must be a string, a number, a "
        "date or a time"
    )


def _from_dates(name: str, cells: list[Any]) -> Raw:
    cells = [getattr(cell, "start_time", cell) for cell in cells]
    zones = {getattr(cell, "tzinfo", None) for cell in cells} - {None}
    if not zones:
        return Raw(name, "date", np.array(cells, DATE))
    offsets = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if getattr(cell, "tzinfo", None):
            offsets[row] = cell.utcoffset().total_seconds()
            cells[row] = cell.replace(tzinfo=None)
    names = set(map(str, zones))
    return Raw(
        name, "date", np.array(cells, DATE), offsets, names.pop() if len(names) == 1 else None
    )


def _seconds(cell: Any) -> float:
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(_MIDNIGHT, cell, None) - _MIDNIGHT
    return np.timedelta64(cell) / np.timedelta64(1, "s")


def _is_missing(value: Any) -> bool:
    """None, pandas's NA, or anything that differs from itself, as NaN and NaT do."""
    if value is None or type(value).__name__ == "NAType":
        return True
    differs = value != value
    return isinstance(differs, bool | np.bool_) and bool(differs)


def spell(value: Any) -> str | None:
    """A value as a label. Whole numbers lose their ".0", and dates their midnight."""
    if _is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.date) else str(value)


def spell_cell(value: Any) -> str | None:
    """A value as a cell among text. A further 0 keeps 2.201 from passing for 2,201."""
    text = spell(value)
    fractional = isinstance(value, Real | Decimal) and not isinstance(value, Integral)
    return f"{text}0" if text and fractional and _LIKE_THOUSANDS.fullmatch(text) else text
