"""The array namespace that runs `jaxregress.core` on JAX."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient, while_loop
from jax.numpy import amax, clip, concat, exp, log, log1p, maximum, ones_like, stack, where
from jax.scipy.special import gammaln as lgamma

__all__ = [
    "add_diagonal",
    "amax",
    "clip",
    "concat",
    "epsilon",
    "exp",
    "lgamma",
    "log",
    "log1p",
    "maximum",
    "ones_like",
    "pad_rows",
    "squared_norm",
    "stack",
    "stop_gradient",
    "where",
    "while_loop",
    "with_row",
]

BLOCK_WIDTH = 128  # narrower matrix products lose more speed than skipping zeros gains


def pad_rows(array: jax.Array, rows: int) -> jax.Array:
    return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def squared_norm(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows * rows, axis=-1)


def epsilon(array: jax.Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def add_diagonal(matrices: jax.Array, diagonals: jax.Array) -> jax.Array:
    on_diagonal = jnp.eye(diagonals.shape[-1], dtype=bool)
    return matrices + jnp.where(on_diagonal, diagonals[..., None], 0)


def with_row(array: jax.Array, index: jax.Array, row: jax.Array) -> jax.Array:
    return array.at[index].set(row)
