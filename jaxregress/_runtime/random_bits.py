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

_MURMUR_FACTORS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)
_GOLDEN_RATIO = np.uint32(0x9E3779B9)  # added before mixing, since zero bits would mix to zero
_FEISTEL_ROUNDS = 8
_MIN_SIDE = 8  # on a smaller grid, the rounds reach too few of the permutations


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which every input bit reaches every output bit."""
    bits = (bits ^ (bits >> 16)) * _MURMUR_FACTORS[0]
    bits = (bits ^ (bits >> 13)) * _MURMUR_FACTORS[1]
    return bits ^ (bits >> 16)


def bits_at(key: Array, counter: ArrayLike) -> Array:
    """32 random bits for each counter."""
    bits = jnp.asarray(counter).astype(jnp.uint32)
    for word in jax.random.key_data(key):
        bits = _mix(bits + word + _GOLDEN_RATIO)
    return bits


def uniform(key: Array, shape: tuple[int, ...], bound: float, stream: int | None = None) -> Array:
    """Floats that are uniform on (-bound, bound). One key gives others for each `stream`."""
    counter = jnp.arange(math.prod(shape))
    if stream is not None:
        counter = counter.astype(jnp.uint32) + _mix(jnp.uint32(stream + 1))
    bits = bits_at(key, counter).reshape(shape)
    # The top 23 bits fill a float32's fraction.
    return (((bits >> 9).astype(float) + 0.5) * 2.0**-22 - 1) * bound


def shuffle(seed: Array, positions: Array, n: ArrayLike) -> Array:
    """Map positions in [0, n) through the random permutation that the uint32 `seed` picks.

    A Feistel network permutes the cells of a nearly square grid; a result of n or more goes through
    it again ("cycle walking"), which leaves a permutation of [0, n). `n` may be traced.
    """
    limit = jnp.asarray(n).astype(jnp.uint32)
    columns = jnp.maximum(jnp.sqrt(limit), _MIN_SIDE).astype(jnp.uint32)
    rows = jnp.maximum((limit + columns - 1) // columns, _MIN_SIDE)

    def rotate(value: Array, size: Array, by: Array) -> Array:
        value += (_mix(by) >> 16) * size >> 16
        return jnp.where(value < size, value, value - size)

    def permute(index: Array) -> Array:
        row = index // columns
        column = index % columns
        for round_ in range(0, _FEISTEL_ROUNDS, 2):
            row = rotate(row, rows, column + _mix(seed + round_))
            column = rotate(column, columns, row + _mix(seed + round_ + 1))
        return row * columns + column

    def walk(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index, pending = carry
        index = jnp.where(pending, permute(index), index)
        return index, index >= limit

    start = positions.astype(jnp.uint32), jnp.ones(positions.shape, bool)
    return jax.lax.while_loop(lambda carry: carry[1].any(), walk, start)[0].astype(jnp.int32)
