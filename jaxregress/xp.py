"""The array namespace that runs `jaxregress.core` on JAX."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient, while_loop
from jax.numpy import clip, concat, exp, log, log1p, maximum, ones_like, where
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
    "where",
    "while_loop",
]

BLOCK_WIDTH = 128  # narrower matrix products lose more speed than skipping zeros gains


def pad_rows(array: jax.Array, rows: int) -> jax.Array:
    return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def squared_norm(rows: jax.Array) -> jax.Array:
    return jnp.sum(rows * rows, axis=-1)
