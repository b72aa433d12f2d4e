"""Training data, checked, and the subsets of it that runs train and validate on."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Rows(NamedTuple):
    """Checked training data."""

    x: Array  # (rows, ...)
    y: Array  # (rows, outputs)
    weights: Array | None = None  # (rows, 1) or (rows, outputs)

    def take(self, index: Array) -> "Rows":
        """Select rows, with the values of weight 0 replaced by zeros so that NaN stays out."""
        x, y, weights = jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self)
        if weights is None:
            return Rows(x, y)
        used = (weights != 0).any(axis=1).reshape((-1,) + (1,) * (x.ndim - 1))
        return Rows(jnp.where(used, x, 0), jnp.where(weights != 0, y, 0), weights)


class Subset(NamedTuple):
    """The row numbers `rows[:size]`. Padding them lets subsets of any size share a program."""

    rows: Any
    size: Any


class Split(NamedTuple):
    """The row numbers of one fold."""

    training: np.ndarray
    held_out: np.ndarray


def as_columns(array: Any) -> Any:
    """A vector as a matrix of one column; any other array as it is."""
    return array[:, None] if array.ndim == 1 else array


def check_rows(name: str, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Rows:
    """Check the shapes of data that messages call `name`."""
    x = jnp.asarray(x)
    y = as_columns(jnp.asarray(y))
    if x.ndim < 2:
        raise ValueError(f"{name} x must be (rows, inputs, ...), got {x.shape}; try x[:, None]")
    if y.shape[:1] != x.shape[:1] or not len(x):
        raise ValueError(
            f"{name} x and y need the same number of rows, at least 1; "
            f"got shapes {x.shape} and {y.shape}"
        )
    if weights is None:
        return Rows(x, y)
    weights = as_columns(jnp.asarray(weights, float))
    if weights.shape not in ((len(y), 1), y.shape):
        raise ValueError(f"{name} weights must be ({len(y)},) or {y.shape}, got {weights.shape}")
    return Rows(x, y, weights.reshape(weights.shape + (1,) * (y.ndim - weights.ndim)))


def check_validation(rows: Rows, validation: tuple[ArrayLike, ...] | None) -> Rows | None:
    """Check `(x, y)` or `(x, y, weights)` against the training rows."""
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (x, y) or (x, y, weights)")
    held_out = check_rows("the validation", *validation)
    if (held_out.x.shape[1:], held_out.y.shape[1:]) != (rows.x.shape[1:], rows.y.shape[1:]):
        raise ValueError(
            f"validation has shapes {held_out.x.shape} and {held_out.y.shape}, whose columns "
            f"differ from the training data's {rows.x.shape} and {rows.y.shape}"
        )
    return held_out


def check_splits(splits: Iterable[Any], rows: int) -> list[Split]:
    """Pairs of row numbers, or of masks, over this many rows."""
    if not isinstance(splits, Iterable):
        raise ValueError("splits must hold pairs of row numbers, such as KFold(5).split(x) yields")
    checked = []
    for number, split in enumerate(splits):
        parts = [np.asarray(part) for part in split]
        parts = [np.flatnonzero(p) if p.dtype == bool and len(p) == rows else p for p in parts]
        if len(parts) != 2 or not all(_are_row_numbers(part, rows) for part in parts):
            raise ValueError(
                f"splits[{number}] must be two non-empty arrays of row numbers below {rows}"
            )
        training, held_out = parts
        if np.isin(held_out, training).any():
            raise ValueError(f"splits[{number}] validates on rows that it also trains on")
        checked.append(Split(training, held_out))
    if not checked:
        raise ValueError("splits is empty; a generator can be used only once")
    return checked


def _are_row_numbers(index: np.ndarray, rows: int) -> bool:
    whole = index.ndim == 1 and index.size > 0 and index.dtype.kind in "iu"
    return bool(whole and index.min() >= 0 and index.max() < rows)


def padded(indices: Sequence[np.ndarray], length: int = 0) -> list[Subset]:
    """Subsets whose indices have one length, at least `length`."""
    length = max(length, *map(len, indices))
    return [Subset(np.resize(i, length).astype(np.int32), np.int32(len(i))) for i in indices]


def select(rows: Rows, subset: Subset | None) -> Rows:
    """The subset's rows, with its padding at weight 0."""
    if subset is None:
        return rows if rows.weights is None else rows.take(jnp.arange(len(rows.x)))
    x, y, weights = rows.take(subset.rows)
    real = (jnp.arange(len(x)) < subset.size)[:, None]
    return Rows(x, y, real * (1.0 if weights is None else weights))
