"""Arrays and data frames, as the estimator takes them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from jaxregress.core.checks import target_order
from jaxregress.tables import raw
from jaxregress.tables.cells import as_arrow
from jaxregress.tables.interpreter import Advice, Interpreter, number_meaning
from jaxregress.tables.names import find
from jaxregress.tables.raw import Raw
from jaxregress.tables.table import MAX_COLUMNS, Meaning, Schema, Table

_ADVICE = Advice(
    ambiguous="make the column numbers or dates first, or a categorical if it holds labels",
    stray="correct it, make it NaN, or fit with this column as a categorical",
)
_TARGET_ADVICE = _ADVICE._replace(stray="y must hold numbers, with NaN where one is unknown")
_CALLER_OF_FIT = 4  # frames up the stack from `infer`


class _Source(NamedTuple):
    """A frame or an array, whose columns are converted only when they are asked for."""

    names: tuple[str, ...]
    rows: int
    column: Callable[..., Raw]  # of a position, and of its meaning if that is known
    labelled: bool  # the names are a frame's labels,
    named: bool  # and other than 0, 1, 2, ...
    matrix: np.ndarray | None = None  # if it is an array of finite numbers: a column in each row

    def text(self) -> Iterator[pa.Array]:
        """The columns of text."""
        for position in range(len(self.names)):
            try:
                column = self.column(position)
            except TypeError:
                continue  # one that no model asked for may hold anything
            if column.form == "text":
                yield as_arrow(column.values)


def infer(X: Any) -> Table:
    """Training inputs, with their meanings worked out."""
    if isinstance(X, Table):
        return X
    source = _source(X)
    if source.matrix is not None:
        meanings = tuple(map(number_meaning, source.names, source.matrix))
        return Table(Schema(meanings, source.named), source.matrix)
    interpreter = Interpreter(_ADVICE, neighbours=source.text)
    raws = [source.column(position) for position in range(len(source.names))]
    meanings, columns = zip(*interpreter.infer(raws, typed=True), strict=True)
    for message in interpreter.warnings:
        warnings.warn(message, stacklevel=_CALLER_OF_FIT)
    return Table(Schema(meanings, source.named), columns)


def read(X: Any, schema: Schema) -> Table:
    """Later inputs, by the training table's meanings."""
    if isinstance(X, Table):
        return X
    source = _source(X)
    if not _by_label(source, schema) and len(source.names) != len(schema.names):
        raise ValueError(
            f"X has {len(source.names)} features, but HeteroscedasticRegressor is expecting "
            f"{len(schema.names)} features as input"
        )
    if source.matrix is not None and schema.takes_a_matrix:
        return Table(schema, source.matrix)
    in_place = source.names == schema.names or not _by_label(source, schema)
    interpreter = Interpreter(_ADVICE, schema.missing, usual_mark="point", neighbours=source.text)

    def column(position: int, meaning: Meaning) -> np.ndarray:
        if meaning.left_out:
            return meaning.blank(source.rows)
        position = position if in_place else find(meaning.name, source.names)
        return interpreter.read(source.column(position, meaning), meaning)

    return Table(schema, [column(*each) for each in enumerate(schema.columns)])


def infer_targets(y: Any, rows: int) -> tuple[Table, bool]:
    """Training targets, and whether they came as one flat column."""
    if isinstance(y, Table):
        return y, len(y.columns) == 1
    source, flat = _target_source(y, rows)
    interpreter = Interpreter(_TARGET_ADVICE)
    inferred = (interpreter.infer_target(source.column(i)) for i in range(len(source.names)))
    meanings, columns = zip(*inferred, strict=True)
    return Table(Schema(meanings), columns), flat


def read_targets(y: Any, rows: int, schema: Schema) -> Table:
    """Later targets, in the training targets' order."""
    if isinstance(y, Table):
        return y
    source, _ = _target_source(y, rows)
    if len(source.names) != len(schema.names):
        raise ValueError(
            f"y has {len(source.names)} columns, but the model has {len(schema.names)} targets"
        )
    order = target_order(source.names if source.labelled else (), schema.names)
    interpreter = Interpreter(_TARGET_ADVICE, schema.missing, usual_mark="point")
    pairs = zip(order, schema.columns, strict=True)
    return Table(schema, [interpreter.read(source.column(i), meaning) for i, meaning in pairs])


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Each row's weight; 1 by default."""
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


def check_aligned(X: Any, **others: Any) -> None:
    """Rows are paired by position, so refuse pandas indexes that would pair them otherwise."""
    own = getattr(X, "index", None)
    for name, other in others.items():
        index = getattr(other, "index", None)
        if not (hasattr(own, "isin") and hasattr(index, "isin")):
            continue
        assert own is not None and index is not None
        if len(own) == len(index) and not own.equals(index) and set(own) == set(index):
            raise ValueError(
                f"the indexes of X and {name} hold the same labels in different orders. Pass "
                f"{name}.loc[X.index] to pair rows by label, or {name}.to_numpy() to pair them by "
                "position"
            )


def _by_label(source: _Source, schema: Schema) -> bool:
    if source.named and schema.named:
        return True
    needed = (meaning.name for meaning in schema.columns if not meaning.left_out)
    return source.labelled and set(source.names).issuperset(needed)


def _source(data: Any) -> _Source:
    frame = None if isinstance(data, np.ndarray) else nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return _from_frame(frame) if isinstance(frame, nw.DataFrame) else _from_array(_as_array(data))


def _from_frame(frame: nw.DataFrame[Any]) -> _Source:
    labels = frame.columns
    names = tuple(map(str, labels))
    _check_width((len(frame), len(names)))

    def column(position: int, known: Meaning | None = None) -> Raw:
        return raw.from_series(names[position], frame.get_column(labels[position]), known)

    return _Source(names, len(frame), column, True, labels != list(range(len(labels))))


def _from_array(array: np.ndarray, names: Sequence[str] = ()) -> _Source:
    if array.ndim != 2:
        raise ValueError(
            f"X must be a data frame or have shape (rows, columns), got {array.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row"
        )
    _check_width(array.shape)
    names = tuple(names or map(str, range(array.shape[1])))
    matrix = None
    if array.dtype.kind in "biuf" and not np.isinf(array).any():
        matrix = array.T if array.dtype.kind == "f" else array.T.astype(float)

    def column(position: int, known: Meaning | None = None) -> Raw:
        return raw.from_numpy(names[position], array[:, position])

    return _Source(names, len(array), column, False, False, matrix)


def _as_array(data: Any) -> np.ndarray:
    if type(data).__module__.startswith("scipy.sparse"):
        raise TypeError("sparse input is not supported; pass X.toarray()")
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.result_type(data, float)), np.nan)
    array = np.asarray(data)
    if array.dtype.kind in "USm" and not isinstance(data, np.ndarray):
        return np.asarray(data, object)  # lists that mix numbers with text or durations
    return array


def _check_width(shape: tuple[int, ...]) -> None:
    if not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns; the limit is {MAX_COLUMNS:,}")


def _target_source(y: Any, rows: int) -> tuple[_Source, bool]:
    """The targets' columns, and whether they are one flat one."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if not isinstance(y, np.ndarray):
        y = nw.from_native(y, pass_through=True, allow_series=True)
    if isinstance(y, nw.Series):
        column = raw.from_series(str(y.name or "y"), y)
        source = _Source((column.name,), len(y), lambda _: column, False, False)
        flat = True
    elif isinstance(y, nw.DataFrame | nw.LazyFrame):
        source = _source(y)
        flat = False
    else:
        array = _as_array(y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y must have shape (rows,) or (rows, targets), got {array.shape}")
        flat = array.ndim == 1
        names = ["y"] if flat else [f"y{position}" for position in range(array.shape[1])]
        source = _from_array(array[:, None] if flat else array, names)
    if source.rows != rows:
        raise ValueError(f"X has {rows} rows but y has {source.rows}")
    return source, flat
