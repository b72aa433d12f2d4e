"""Radial basis features, which make the linear head a smooth nonlinear one."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxregress._runtime import padding
from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import as_array, is_traced
from jaxregress._runtime.precision import highest_precision
from jaxregress.core import checks, radial


class RadialBasis(NamedTuple):
    """Call it on rows to get exp(-gamma |row - centre|^2), as (rows, centres).

    Attributes:
        centres: (centres, in_features).
        gamma: The inverse squared width.
    """

    centres: Array
    gamma: Array

    def __call__(self, rows: ArrayLike) -> Array:
        x = as_array(rows)
        checks.feature_matrix(x, self.centres.shape[1])
        return _expand(self, x) if is_traced(self) else padding.map_rows(partial(_expand, self), x)


@jax.jit
@highest_precision
def _expand(basis: RadialBasis, x: Array) -> Array:
    return radial.expand(xp, x, *basis)


def radial_basis(
    key: Array, rows: ArrayLike, centres: int, gamma: ArrayLike | None = None
) -> RadialBasis:
    """Centre radial basis functions on some of these rows, which need no targets.

    Args:
        key: A JAX random key.
        rows: (rows, in_features): training rows, or the candidates of a search.
        centres: How many to pick.
        gamma: The inverse squared width; by default from the rows' median distance.

    Returns:
        A `RadialBasis`. Give the head its features in place of the rows.
    """
    x = as_array(rows)
    checks.count("centres", centres)
    checks.positive("gamma", gamma)
    if x.ndim != 2 or len(x) < centres:
        raise ValueError(
            f"{centres} centres need rows of shape ({centres} or more, in_features), got {x.shape}"
        )
    return _choose(key, x, centres, gamma)


@partial(jax.jit, static_argnums=2)
@highest_precision
def _choose(key: Array, x: Array, centres: int, gamma: Array | None) -> RadialBasis:
    order = jax.random.permutation(key, len(x))
    x = x[order[: max(centres, radial.MEDIAN_ROWS)]].astype(jnp.result_type(x, jnp.float32))
    sample = x[: radial.MEDIAN_ROWS]
    if gamma is None and len(sample) > 1:
        pairs = radial.squared_distances(xp, sample, sample)[jnp.triu_indices(len(sample), 1)]
        gamma = radial.gamma_for(xp, jnp.median(pairs))
    return RadialBasis(x[:centres], jnp.asarray(1 if gamma is None else gamma, x.dtype))
