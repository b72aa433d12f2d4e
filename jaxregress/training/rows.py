"""Training data, checked, and the subsets of it that runs train and validate on."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxregress._runtime.arrays import as_array


class Rows(NamedTuple):
    """Checked training data."""

    x: Any  # a pytree of arrays, each (rows, ...)
    y: Array  # (rows, outputs, ...)
    weights: Any = None  # with as many axes as `y`, of which any but the first may have length 1

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def live(self) -> Array:
        """Which rows have any weight."""
        return (self.weights != 0).reshape(len(self.y), -1).any(axis=1)

    def take(self, index: Array) -> "Rows":
        """Select rows, without any NaN that their weights of 0 excuse."""
        x, y, weights = jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self)
        if weights is None:
            return Rows(x, y)
        counted = weights != 0
        x = jax.tree.map(lambda leaf: _excused(leaf, counted), x)
        return Rows(x, jnp.where(counted, y, 0), weights)


def _excused(inputs: Array, counted: Array) -> Array:
    """Zero what is not finite, at each row, time step or pixel where no target counts."""
    if not jnp.issubdtype(inputs.dtype, jnp.inexact):
        return inputs
    apart = [
        a for a in range(counted.ndim) if a >= inputs.ndim or counted.shape[a] != inputs.shape[a]
    ]
    needed = counted.any(axis=apart, keepdims=True)
    needed = needed.reshape((*needed.shape, *[1] * inputs.ndim)[: inputs.ndim])
    return jnp.where(needed | jnp.isfinite(inputs), inputs, 0)


def only_live(index: Array, live: Array) -> Array:
    """Row numbers, with each that is not `live` replaced by the next in turn of those that are.

    A row of weight 0 must not reach the model, whose batch statistics would count it.
    """
    (positions,) = jnp.nonzero(live.ravel(), size=live.size)
    turns = jnp.cumsum(~live.ravel()) % jnp.maximum(live.sum(), 1)
    return jnp.where(live, index, index.ravel()[positions[turns]].reshape(index.shape))


def weights_like(values: Array, weights: Any) -> Any:
    """Weights that broadcast against a loss's values, even if those are one for each row."""
    if weights is None:
        return None
    weights = _padded_axes(weights, values.ndim)
    spread = [a for a in range(weights.ndim) if a >= values.ndim or values.shape[a] == 1]
    weights = (
        weights.mean(axis=spread, keepdims=True)
        if any(weights.shape[a] > 1 for a in spread)
        else weights
    )
    return weights.reshape(weights.shape[: values.ndim])


def _padded_axes(array: Any, axes: int) -> Any:
    return array.reshape(array.shape + (1,) * (axes - array.ndim))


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


def as_inputs(x: Any, xp: Any = jnp) -> Any:
    """A pytree of arrays. A list is a table of numbers, unless it holds arrays of several axes.

    Without `xp`, arrays stay where they are: on the host, or in JAX.
    """

    def is_table(node: Any) -> bool:
        return isinstance(node, list) and not any(getattr(item, "ndim", 0) > 1 for item in node)

    return jax.tree.map(xp.asarray if xp else as_array, x, is_leaf=is_table)


def row_count(name: str, x: Any) -> int:
    """The length that all of a pytree's arrays share."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(x)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"{name} must be arrays with the same number of rows, got shapes {shapes}")
    return shapes[0][0]


def check_rows(
    name: str, x: Any, y: ArrayLike, weights: ArrayLike | None = None, xp: Any = jnp
) -> Rows:
    """Check the shapes of data that messages call `name`, and make them arrays of `xp`."""
    x = as_inputs(x, xp)
    targets = as_columns(xp.asarray(y))
    if getattr(x, "ndim", 2) < 2:
        raise ValueError(f"{name} x must be (rows, inputs, ...), got {x.shape}; try x[:, None]")
    rows = row_count(f"{name} x", x)
    if targets.shape[:1] != (rows,) or not rows:
        raise ValueError(
            f"{name} x and y need the same number of rows, at least 1; "
            f"got shapes {_shapes(x)} and {targets.shape}"
        )
    if weights is None:
        return Rows(x, targets)
    given = xp.asarray(weights)
    padded = _padded_axes(given.astype(jnp.result_type(float)), targets.ndim)
    fits = all(have in (1, want) for have, want in zip(padded.shape, targets.shape, strict=False))
    if not fits or padded.ndim > targets.ndim or len(padded) != rows:
        raise ValueError(
            f"{name} weights must be ({rows},), or have more of the leading axes of y, "
            f"{targets.shape}; got {given.shape}"
        )
    return Rows(x, targets, padded)


def check_validation(rows: Rows | None, validation: tuple[Any, ...] | None) -> Rows | None:
    """Check `(x, y)` or `(x, y, weights)`, against any training rows of fixed shapes."""
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (x, y) or (x, y, weights)")
    held_out = check_rows("the validation", *validation)
    if rows is not None and row_shapes(held_out[:2]) != row_shapes(rows[:2]):
        raise ValueError(
            f"validation has shapes {_shapes(held_out.x)} and {held_out.y.shape}, whose columns "
            f"differ from the training data's {_shapes(rows.x)} and {rows.y.shape}"
        )
    return held_out


def row_shapes(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    """A pytree's structure, and the shape of one row of each array."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, [leaf.shape[1:] for leaf in leaves]


def _shapes(x: Any) -> Any:
    return jax.tree.map(jnp.shape, x)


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
        return rows if rows.weights is None else rows.take(jnp.arange(rows.length))
    chosen = rows.take(subset.rows)
    return weighted(chosen, jnp.arange(chosen.length) < subset.size)


def weighted(rows: Rows, factors: Array) -> Rows:
    """The rows, with the weights of each multiplied by a factor."""
    factors = _padded_axes(factors, rows.y.ndim)
    return rows._replace(weights=factors * (1.0 if rows.weights is None else rows.weights))


def as_batch(rows: Rows, real: Array | int) -> Rows:
    """A batch whose first `real` rows count, weighted so that its loss is their mean."""
    positions = jnp.arange(rows.length)
    if rows.weights is None:
        return weighted(rows, (positions < real) / jnp.maximum(real, 1))
    live = rows.live & (positions < real)
    batch = weighted(rows.take(only_live(positions, live)), live)
    total = batch.weights.reshape(rows.length, -1).mean(axis=1).sum()
    return batch._replace(weights=batch.weights / jnp.where(total, total, 1))
