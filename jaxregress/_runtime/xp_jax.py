"""JAX as a `Namespace` for `jaxregress.core`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

BLOCK_WIDTH = 128

amax = jnp.amax
clip = jnp.clip
concat = jnp.concat
cond = jax.lax.cond
exp = jnp.exp
isfinite = jnp.isfinite
lgamma = gammaln
log = jnp.log
log1p = jnp.log1p
maximum = jnp.maximum
ones_like = jnp.ones_like
round = jnp.round
silu = jax.nn.silu
stack = jnp.stack
stop_gradient = jax.lax.stop_gradient
tile = jnp.tile
where = jnp.where
while_loop = jax.lax.while_loop
zeros_like = jnp.zeros_like


def add_diagonal(matrices: Array, diagonals: Array) -> Array:
    on_diagonal = jnp.eye(diagonals.shape[-1], dtype=bool)
    return matrices + jnp.where(on_diagonal, diagonals[..., None], 0)


def add_ratio(array: Array, numerator: Array, denominator: Array) -> Array:
    return array + numerator / denominator


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def pad_rows(array: Array, rows: int) -> Array:
    return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def positions(array: Array) -> Array:
    return jnp.arange(len(array))


def scan(step: Callable[[Any, Any], Any], carry: Any, length: int) -> Any:
    return jax.lax.scan(step, carry, jnp.arange(length, dtype=jnp.uint32))  # never wraps around


def squared_norm(rows: Array) -> Array:
    return jnp.sum(rows * rows, axis=-1)


def with_row(array: Array, index: Array, row: Array) -> Array:
    return array.at[index].set(row)
