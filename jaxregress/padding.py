"""Keep calls of ever-changing length from compiling again and again."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PIECE_ROWS = 2**15
_SMALL_ROWS = 4096  # up to here, a trip through NumPy costs next to nothing


def as_array(value: Any) -> Any:
    """Leave JAX arrays where they are, and keep anything else on the host."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and traced(value):
        return jnp.asarray(value)
    return np.asarray(value)


def traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host(*arrays: Any) -> bool:
    """Whether these rows are cheap to pad: NumPy arrays, or small JAX arrays on one CPU."""

    def cheap(array: Any) -> bool:
        if not isinstance(array, jax.Array):
            return True
        if isinstance(array, jax.core.Tracer) or len(array) > _SMALL_ROWS:
            return False
        return on_cpu(array)

    return all(map(cheap, arrays))


def on_cpu(array: Any) -> bool:
    return not isinstance(array, jax.Array) or [d.platform for d in array.devices()] == ["cpu"]


def bucket(rows: int) -> int:
    """The padded length: a power of 4 while waste is cheap, then a power of 2."""
    bits = max(rows - 1, 0).bit_length()
    return 2 ** (bits + bits % 2 if bits < 8 else bits)


def pad(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def pieces(*arrays: Any, most: int = PIECE_ROWS) -> Iterator[tuple[int, list[Any]]]:
    """Cut rows into pieces of a few fixed lengths; yield (real rows, arrays padded with zeros)."""
    hosted = [a if a is None else np.asarray(a) for a in arrays]
    total = len(arrays[0])
    for first in range(0, max(total, 1), most):
        rows = min(most, total - first)
        yield rows, [a if a is None else pad(a[first : first + most], bucket(rows)) for a in hosted]


def scan_rows(function: Callable[..., Any], state: Any, *arrays: Any) -> tuple[Any, Any]:
    """Carry a state through the compiled `function(state, *arrays, real rows)`, piece by piece.

    It returns the next state and results with a row for each row.
    """
    results = []
    for rows, piece in pieces(*arrays):
        after, result = function(state, *piece, rows)
        if traced((after, result)):  # inside a caller's `jit`, where lengths are fixed anyway
            return function(state, *arrays, len(arrays[0]))
        if len(piece[0]) == rows == len(arrays[0]):
            return after, result
        state = after
        results.append(trim(result, rows))
    return state, join(results)


def map_rows(function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a compiled function, whose results have a row for each row, piece by piece."""
    if bucket(len(arrays[0])) == len(arrays[0]) <= PIECE_ROWS:
        return function(*arrays)
    return scan_rows(lambda _, *piece: (None, function(*piece[:-1])), None, *arrays)[1]


def trim(result: Any, rows: int) -> Any:
    # In NumPy, since JAX would compile a slice for each length.
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:rows], result)


def join(results: list[Any]) -> Any:
    if len(results) > 1:
        results = [jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)]
    return jax.device_put(results[0])
