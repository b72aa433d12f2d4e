"""The array namespace that runs `jaxregress.core` on JAX."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient, while_loop
from jax.numpy import clip, concat, exp, log, log1p, maximum, ones_like, triu, where
from jax.scipy.special import gammaln as lgamma

__all__ = [
    "clip",
    "concat",
    "exp",
    "lgamma",
    "log",
    "log1p",
    "maximum",
    "ones_like",
    "pad_rows",
    "squared_norm",
    "stop_gradient",
    "triu",
    "where",
    "while_loop",
]


def pad_rows(matrix: jax.Array, rows: int) -> jax.Array:
    return jnp.pad(matrix, ((0, rows - matrix.shape[0]), (0, 0)))


def squared_norm(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows * rows, axis=-1)
