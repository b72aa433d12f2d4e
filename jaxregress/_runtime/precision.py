"""The precision of products and of dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

highest_precision = jax.default_matmul_precision("highest")
"""A decorator that keeps a GPU from multiplying float32 as TF32."""


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype as JAX will hold it, and at least float32."""
    return jnp.promote_types(jax.dtypes.canonicalize_dtype(dtype), jnp.float32)
