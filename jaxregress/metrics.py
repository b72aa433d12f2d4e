"""Scores of Gaussian predictions, averaged over all elements or, with `weights`, weighted.

Arguments share one shape, except that `std` may have axes of length 1 and `weights` may be one
per row. Elements of weight 0 are ignored even if NaN. NumPy inputs are scored by NumPy in their
own precision; JAX inputs work under `jit`, `vmap` and `grad`.
"""

import math
from collections.abc import Callable
from functools import wraps
from statistics import NormalDist
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxregress import padding
from jaxregress.core import Array, checks
from jaxregress.core.losses import gaussian_deviance

CALIBRATION_LEVELS = np.arange(1, 20) / 20

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _unlisted(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list) else value  # or jit would take it apart


def _one_call(function: _Function) -> _Function:
    """Keep JAX inputs from running operation by operation, and small ones from compiling."""
    compiled = jax.jit(function)

    @wraps(function)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        arrays = [a for a in (*arguments, *options.values()) if isinstance(a, jax.Array)]
        if not arrays or padding.traced(arrays):
            return function(*arguments, **options)
        if all(array.ndim for array in arrays) and padding.on_host(*arrays):
            arguments, options = jax.device_get((arguments, options))
            return jax.device_put(function(*arguments, **options))
        return compiled(*map(_unlisted, arguments), **{k: _unlisted(v) for k, v in options.items()})

    return cast(_Function, dispatch)


@_one_call
def rmse(mean: ArrayLike, target: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Root mean squared error."""
    xp, error, _ = _errors(mean, 1.0, target, weights)
    return xp.sqrt(average(error**2, weights))


@_one_call
def nll(
    mean: ArrayLike, std: ArrayLike, target: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Negative log-likelihood. Unlike the training losses, it clips nothing."""
    xp, error, std = _errors(mean, std, target, weights)
    deviance = gaussian_deviance(xp, error**2, 2 * xp.log(std), full=True)
    return average(deviance / 2, weights)


@_one_call
def crps(
    mean: ArrayLike, std: ArrayLike, target: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Continuous ranked probability score, in the target's units (Gneiting and Raftery 2007)."""
    xp, error, std = _errors(mean, std, target, weights)
    z = error / std
    density = xp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    score = z * _special(xp).erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi)
    return average(std * score, weights)


def interval(mean: ArrayLike, std: ArrayLike, coverage: float = 0.9) -> tuple[Array, Array]:
    """The central Gaussian interval (lower, upper)."""
    checks.probability("coverage", coverage)
    xp = _namespace(mean, std, coverage)
    mean, std = xp.asarray(mean), xp.asarray(std)
    checks.broadcasts("std", std, mean)
    level = (1 + coverage) / 2
    half_width = std * (
        NormalDist().inv_cdf(level) if isinstance(level, float) else _special(xp).ndtri(level)
    )
    return mean - half_width, mean + half_width


@_one_call
def coverage(
    lower: ArrayLike, upper: ArrayLike, target: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The share of targets inside their interval, bounds included."""
    xp, above_lower, _ = _errors(lower, 1.0, target, weights)
    _, above_upper, _ = _errors(upper, 1.0, target, weights)
    # heaviside keeps NaN, where a comparison would count it as a miss.
    return average(xp.heaviside(above_lower, 1.0) * xp.heaviside(-above_upper, 1.0), weights)


@_one_call
def interval_width(
    lower: ArrayLike, upper: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The mean of upper - lower."""
    return average(_errors(lower, 1.0, upper, weights)[1], weights)


@_one_call
def calibration_error(
    mean: ArrayLike, std: ArrayLike, target: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The mean of |observed - stated| coverage over the central intervals 5%, 10%, ... 95%."""
    xp, error, std = _errors(mean, std, target, weights)
    needed = _special(xp).erf(abs(error) / std / math.sqrt(2))  # least coverage that holds it
    observed = [average(needed <= level, weights) for level in CALIBRATION_LEVELS]
    return abs(xp.stack(observed) - CALIBRATION_LEVELS).mean() + 0 * needed.sum()  # keeps NaN


def average(values: Array, weights: ArrayLike | None) -> Array:
    """The weighted mean of all elements, ignoring those of weight 0."""
    if weights is None:
        return values.mean()
    xp = _namespace(values, weights)
    weights = _element_weights(xp, weights, values)
    return (xp.where(weights > 0, values, 0.0) * weights).sum() / weights.sum()


def _element_weights(xp: Any, weights: ArrayLike, values: Array) -> Array:
    array = xp.asarray(weights)
    if array.shape == values.shape[:1]:
        array = array.reshape(array.shape + (1,) * (values.ndim - 1))
    checks.broadcasts("weights", array, values)
    return xp.broadcast_to(array, values.shape)


def _errors(
    mean: ArrayLike, std: ArrayLike, target: ArrayLike, weights: ArrayLike | None
) -> tuple[Any, Array, Array]:
    xp = _namespace(mean, std, target, weights)
    centre, spread, actual = xp.asarray(mean), xp.asarray(std), xp.asarray(target)
    checks.same_shape("target", actual, centre)
    checks.broadcasts("std", spread, centre)
    dtype = xp.promote_types(xp.result_type(centre, actual), xp.float32)
    error, spread = actual.astype(dtype) - centre.astype(dtype), spread.astype(dtype)
    if weights is None:
        return xp, error, spread
    kept = _element_weights(xp, weights, error) > 0
    return xp, xp.where(kept, error, 0.0), xp.where(kept, spread, 1.0)


def _namespace(*arrays: object) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def _special(xp: Any) -> Any:
    if xp is jnp:
        return jax.scipy.special
    import scipy.special  # slow to import, and JAX users never need it

    return scipy.special
