"""Keep calls of ever-changing length from compiling again and again.

Rows on the host are cut into pieces, and each is padded with zeros to one of a few lengths. Rows
that are traced or already on a device go through whole: their length is the caller's to fix.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxregress._runtime.arrays import Place, is_traced, place
from jaxregress.core import sizes, xp_numpy

PIECE_ROWS = 2**15  # bounds the padded copy, and the number of lengths that compile


def scan_rows(
    function: Callable[..., Any], state: Any, *arrays: Any, most: int = PIECE_ROWS
) -> tuple[Any, Any]:
    """Carry a state through a compiled function, piece by piece.

    Args:
        function: Takes `(state, *arrays, rows)`, where only the first `rows` rows are real. It
            returns the next state, and a pytree of results that have a row for each row.
        state: Any pytree.
        *arrays: Of one length; any but the first may be None.
        most: The rows in a piece; a power of 2.

    Returns:
        The last state, and the results for the real rows.
    """
    total = len(arrays[0])
    if _needs_no_padding(total, most) or (
        total and (place(arrays) > Place.SMALL or is_traced(state))
    ):
        return function(state, *arrays, total)

    hosted = [None if array is None else np.asarray(array) for array in arrays]
    results = []
    for chunk in sizes.chunks(total, most):
        if chunk.start:  # waiting keeps copies of all the later pieces from queueing up
            jax.block_until_ready(state)
        rows = chunk.stop - chunk.start
        length = sizes.padded_length(rows)
        piece = [None if a is None else xp_numpy.pad_rows(a[chunk], length) for a in hosted]
        after, result = function(state, *piece, rows)
        if is_traced((after, result)):  # inside a caller's `jit`, on constants
            if total:
                return function(state, *arrays, total)
            return after, jax.tree.map(lambda leaf: leaf[:0], result)
        state = after
        results.append(_trimmed(result, rows))
    return state, _joined(results)


def map_rows(function: Callable[..., Any], *arrays: Any, most: int = PIECE_ROWS) -> Any:
    """`scan_rows` without a state, for a compiled `function(*arrays)`."""
    if _needs_no_padding(len(arrays[0]), most):
        return function(*arrays)
    return scan_rows(lambda _, *piece: (None, function(*piece[:-1])), None, *arrays, most=most)[1]


def _needs_no_padding(rows: int, most: int) -> bool:
    return sizes.padded_length(rows) == rows <= most


def _trimmed(result: Any, rows: int) -> Any:
    # In NumPy, since JAX would compile a slice for each length.
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:rows], result)


def _joined(results: list[Any]) -> Any:
    if results[0] is None:
        return None
    if len(results) > 1:
        results = [jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)]
    return jax.device_put(results[0])
