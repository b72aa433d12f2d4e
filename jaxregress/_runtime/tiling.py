"""Inside `jit`: work through many rows a tile at a time, in bounded memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxregress.core import sizes

_ALIGNMENT = 64  # XLA is slow on lengths that split unevenly over its threads


class Tiling(NamedTuple):
    """Tiles of one size that cover the rows. The last moves back, over the one before."""

    rows: int
    size: int
    tiles: int

    @classmethod
    def of(cls, rows: int, most: int) -> "Tiling":
        """The fewest even tiles of at most about `most` rows."""
        even = sizes.divide_up(rows, sizes.divide_up(rows, most))
        size = min(sizes.round_up(even, _ALIGNMENT), rows)
        return cls(rows, size, sizes.divide_up(rows, size))

    def start(self, tile: Array | int) -> Array:
        """The tile's first row."""
        return jnp.minimum(tile * self.size, self.rows - self.size)

    def take(self, tile: Array | int, array: Array) -> Array:
        """The tile's rows of an array."""
        return jax.lax.dynamic_slice_in_dim(array, self.start(tile), self.size)

    def fresh(self, tile: Array | int) -> Array:
        """Which of the tile's rows no earlier tile held."""
        return self.start(tile) + jnp.arange(self.size) >= tile * self.size


def map_tiles(function: Callable[..., Any], *arrays: Array, most: int) -> Any:
    """Apply a function, whose results have a row for each row, to about `most` rows at a time."""
    rows = len(arrays[0])
    if rows <= most:
        return function(*arrays)
    tiling = Tiling.of(rows, most)

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def compute(tile: Array) -> Any:
        return function(*(tiling.take(tile, array) for array in arrays))

    def fill(tile: Array, results: Any) -> Any:
        def put(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, tiling.start(tile), axis=0)

        return jax.tree.map(put, results, compute(tile))

    shapes = jax.eval_shape(compute, 0)
    empty = jax.tree.map(lambda part: jnp.zeros((rows, *part.shape[1:]), part.dtype), shapes)
    return jax.lax.fori_loop(0, tiling.tiles, fill, empty)
