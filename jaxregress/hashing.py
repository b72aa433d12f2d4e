"""Counter-based randomness for weights and shuffles.

`jax.random`'s cipher and sort take longer to compile than a whole training loop. A few rounds of
integer mixing compile in milliseconds, and the shuffle takes linear time.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which every input bit reaches every output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def random_bits(key: Array, counter: ArrayLike) -> Array:
    """32 random bits for each counter."""
    bits = jnp.asarray(counter).astype(jnp.uint32)
    for word in jax.random.key_data(key):
        bits = _mix(bits + word + np.uint32(0x9E3779B9))
    return bits


def uniform(key: Array, shape: tuple[int, ...], bound: float) -> Array:
    """Floats that are uniform on (-bound, bound)."""
    bits = random_bits(key, jnp.arange(math.prod(shape))).reshape(shape)
    return (((bits >> 9).astype(float) + 0.5) * 2.0**-22 - 1) * bound


def shuffle(seed: Array, positions: Array, n: ArrayLike) -> Array:
    """Map positions in [0, n) through the random permutation that the uint32 `seed` picks.

    A Feistel network permutes the cells of a nearly square grid; a result of n or more goes through
    it again ("cycle walking"), which leaves a permutation of [0, n). `n` may be traced.
    """
    limit = jnp.asarray(n).astype(jnp.uint32)
    columns = jnp.maximum(jnp.sqrt(limit), 8).astype(jnp.uint32)
    rows = jnp.maximum((limit + columns - 1) // columns, 8)

    def rotate(value: Array, size: Array, by: Array) -> Array:
        value += (_mix(by) >> 16) * size >> 16
        return jnp.where(value < size, value, value - size)

    def permute(index: Array) -> Array:
        row, column = index // columns, index % columns
        for round_ in range(0, 8, 2):
            row = rotate(row, rows, column + _mix(seed + round_))
            column = rotate(column, columns, row + _mix(seed + round_ + 1))
        return row * columns + column

    def walk(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index, pending = carry
        index = jnp.where(pending, permute(index), index)
        return index, index >= limit

    start = positions.astype(jnp.uint32), jnp.ones(positions.shape, bool)
    return jax.lax.while_loop(lambda carry: carry[1].any(), walk, start)[0].astype(jnp.int32)
