"""The precision of products and of dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

highest_precision = jax.default_matmul_precision("highest")
"""A decorator that keeps a GPU from multiplying float32 as TF32."""


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype, and at least float32. Python's `float` stands for JAX's default."""
    held = jax.dtypes.canonicalize_dtype(dtype)
    if dtype is not float and held != np.dtype(dtype):
        raise ValueError(
            f"dtype={np.dtype(dtype)} needs jax.config.update('jax_enable_x64', True); without it "
            f"JAX computes in {held}"
        )
    return jnp.promote_types(held, jnp.float32)
