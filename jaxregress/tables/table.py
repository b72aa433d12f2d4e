"""Arrays and data frames as plain NumPy columns of three kinds.

Numbers are float64, dates are datetime64[us], and categories are objects: text, or None.
"""

import contextlib
import datetime
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np

from jaxregress.tables.names import find

Kind = Literal["number", "date", "category"]

MAX_COLUMNS = 10_000
DATE = np.dtype("datetime64[us]")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_NUMBERS = Real | Decimal | np.bool_


class Table(NamedTuple):
    names: tuple[str, ...]
    columns: (
        Sequence[np.ndarray] | np.ndarray
    )  # a list, or a matrix of numbers with a column in each row
    named: bool = True  # false if the names are only positions

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(map(kind_of, self.columns))

    def take(self, rows: Any) -> "Table":
        if isinstance(self.columns, np.ndarray):
            return self._replace(columns=self.columns[:, rows])
        return self._replace(columns=[column[rows] for column in self.columns])


class Schema(NamedTuple):
    """The columns that a model was trained on."""

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    named: bool


def kind_of(column: np.ndarray) -> Kind:
    return "date" if column.dtype == DATE else "category" if column.dtype == object else "number"


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values only rise, or only fall."""
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def read(data: Any, schema: Schema | None = None) -> Table:
    """Read a table. Given a schema, take its columns: a frame's by name, if both have names."""
    table = data if isinstance(data, Table) else _from_frame(data, schema) or _from_array(data)
    if schema is None:
        columns = table.columns
        if not isinstance(columns, np.ndarray) and not isinstance(data, Table):
            columns = [_dates_if_iso(column) for column in columns]
        return finite(table._replace(columns=columns))
    if len(table.columns) != len(schema.names):
        raise ValueError(
            f"X has {len(table.columns)} features, but HeteroscedasticRegressor is expecting "
            f"{len(schema.names)} features as input"
        )
    columns = table.columns
    if not isinstance(columns, np.ndarray) or set(schema.kinds) != {"number"}:
        columns = list(map(convert, schema.names, columns, schema.kinds))
    return finite(Table(schema.names, columns, schema.named))


def _from_frame(data: Any, schema: Schema | None) -> Table | None:
    if isinstance(data, np.ndarray):
        return None
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    labels = frame.columns
    names = tuple(map(str, labels))
    named = labels != list(range(len(labels)))
    if schema is not None and schema.named and named and names != schema.names:
        labels = [labels[find(name, names)] for name in schema.names]
        names = schema.names
    _check_width((len(frame), len(names)))
    return Table(names, [from_series(frame.get_column(label)) for label in labels], named)


def from_series(series: nw.Series[Any]) -> np.ndarray:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    values = series.to_numpy()
    labelled = isinstance(dtype, nw.Categorical | nw.Enum)
    if values.dtype == object or labelled:
        values = values.astype(object)
        values[series.is_null().to_numpy()] = None
    return as_text(values) if labelled else _column(str(series.name), values)


def _from_array(data: Any) -> Table:
    if type(data).__module__.startswith("scipy.sparse"):
        raise TypeError("sparse input is not supported; pass X.toarray()")
    array = _unmasked(data)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, object)  # lists that mix numbers and text
    if array.ndim != 2:
        raise ValueError(
            f"X must be a data frame or have shape (rows, columns), got {array.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row"
        )
    _check_width(array.shape)
    names = tuple(map(str, range(array.shape[1])))
    if array.dtype.kind in "biuf":
        return Table(names, array.T if array.dtype.kind == "f" else array.T.astype(float), False)
    return Table(names, list(map(_column, names, array.T)), False)


def _unmasked(data: Any) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.result_type(data, float)), np.nan)
    return np.asarray(data)


def _check_width(shape: tuple[int, ...]) -> None:
    if not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns; the limit is {MAX_COLUMNS:,}")


def _column(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return np.asarray(values, float)
    if values.dtype.kind == "M":
        return values.astype(DATE)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}")
    values = (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return values
    values = np.array([None if _is_missing(value) else value for value in values], object)
    types = set(map(type, values)) - {type(None)}
    if all(issubclass(each, _NUMBERS) for each in types):
        return values.astype(float)
    if all(issubclass(each, datetime.date | np.datetime64) for each in types):
        return values.astype(DATE)
    if all(issubclass(each, datetime.time) for each in types):
        return np.array([v and v.hour + v.minute / 60 + v.second / 3600 for v in values], float)
    if all(issubclass(each, str) for each in types):
        return values
    found = " and ".join(sorted(each.__name__ for each in types))
    raise TypeError(
        f"column {name!r} holds {found}; the argument must be all strings, all numbers or all dates"
    )


def _is_missing(value: Any) -> bool:
    return type(value).__name__ == "NAType" or (value != value) is True  # pandas's NA; NaN, NaT


def _dates_if_iso(column: np.ndarray) -> np.ndarray:
    if column.dtype == object and all(v is None or _ISO_DATE.fullmatch(v) for v in column):
        with contextlib.suppress(ValueError):  # codes that only look like dates
            return column.astype(DATE)
    return column


def as_text(values: np.ndarray) -> np.ndarray:
    def spell(value: Any) -> str | None:
        if value is None or _is_missing(value):
            return None
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    listed = values.tolist()
    spellings = {value: spell(value) for value in set(listed)}
    return np.array([spellings[value] for value in listed], object)


def convert(name: str, column: np.ndarray, kind: Kind) -> np.ndarray:
    """Give a column the kind that it had in training."""
    found = kind_of(column)
    if found == kind:
        return column
    if kind == "category":
        return as_text(column)
    dtype = DATE if kind == "date" else np.dtype(float)
    if found != "category" and np.isnan(column).all():
        return np.full(len(column), None).astype(dtype)
    problem = f"now it holds {found}s"
    if found == "category":
        try:
            return column.astype(dtype)
        except ValueError as error:
            problem = str(error)
    raise ValueError(f"column {name!r} held {kind}s in training; {problem}")


def finite(table: Table) -> Table:
    """Return the table, unless it holds an infinity."""
    if isinstance(table.columns, np.ndarray) and not np.isinf(table.columns).any():
        return table
    for name, column in zip(table.names, table.columns, strict=True):
        if column.dtype.kind == "f" and (infinite := np.isinf(column)).any():
            raise ValueError(
                f"column {name!r} has an infinity in row {infinite.argmax()}; use NaN for a "
                "missing value"
            )
    return table


def read_targets(y: Any, rows: int, names: tuple[str, ...] | None = None) -> tuple[Table, bool]:
    """Targets as a table of numbers, and whether they came as one flat column."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    series = (
        y if isinstance(y, np.ndarray) else nw.from_native(y, pass_through=True, allow_series=True)
    )
    if isinstance(series, nw.Series):
        table = Table((str(series.name or "y"),), [from_series(series)], False)
        flat = True
    elif isinstance(y, Table):
        table = y
        flat = len(y.names) == 1
    elif frame := _from_frame(y, None):
        table = frame
        flat = False
    else:
        array = _unmasked(y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y must have shape (rows,) or (rows, targets), got {array.shape}")
        table = _from_array(array[:, None] if array.ndim == 1 else array)
        flat = array.ndim == 1
        table = table._replace(names=("y",) if flat else tuple(f"y{n}" for n in table.names))
    if table.rows != rows:
        raise ValueError(f"X has {rows} rows but y has {table.rows}")
    columns = list(table.columns)
    if names is not None and len(names) != len(columns):
        raise ValueError(f"y has {len(columns)} columns, but the model has {len(names)} targets")
    if names is not None and len(names) > 1 and table.named and set(names) == set(table.names):
        columns = [columns[table.names.index(name)] for name in names]
    if any(column.dtype.kind != "f" for column in columns):
        raise ValueError("y must hold numbers, not text or dates")
    return finite(table._replace(columns=[np.asarray(c, float) for c in columns])), flat


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, float)
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weights.shape}")
    weights = np.full(rows, weights)
    if sample_weight is not None and (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = bad.argmax()
        raise ValueError(
            f"sample_weight must be finite and at least 0; row {row} has {weights[row]}"
        )
    return weights
