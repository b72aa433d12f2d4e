"""Scores of Gaussian predictions, averaged over all elements or, with `weights`, weighted.

Arguments share one shape, except that `std` may have axes of length 1 and `weights` may be one
per row; (rows, 1) counts as (rows,). Elements of weight 0 are ignored even if NaN. NumPy inputs are
scored by NumPy in their own precision; JAX inputs work under `jit`, `vmap` and `grad`.

Example:
    >>> from jaxregress import metrics
    >>> lower, upper = metrics.interval(mean=[0.0, 0.0], std=[1.0, 1.0], coverage=0.9)
    >>> float(metrics.coverage(lower, upper, target=[1.5, 2.0]))
    0.5
"""

import inspect
import math
from collections.abc import Callable
from functools import cache, wraps
from statistics import NormalDist
from typing import Any, TypeVar, cast

import numpy as np
import scipy  # its submodules load on first use

from jaxregress._runtime.arrays import Place, is_traced, place, unlisted
from jaxregress.core import Array, checks
from jaxregress.core.losses import gaussian_deviance

__all__ = ["calibration_error", "coverage", "crps", "interval", "interval_width", "nll", "rmse"]

CALIBRATION_LEVELS = np.arange(1, 20) / 20

_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _jax() -> Any:
    import jax  # only JAX inputs lead here, so it is loaded already

    return jax


def _one_call(function: _Function) -> _Function:
    """Keep JAX inputs from running operation by operation, and small ones from compiling."""
    compiled = cache(lambda: _jax().jit(function))

    @wraps(function)
    def dispatch(*given: Any, **named: Any) -> Any:
        arguments = [unlisted(value) for value in given]
        options = {name: unlisted(value) for name, value in named.items()}
        where = place((arguments, options))
        if where in (Place.HOST, Place.TRACED):
            return function(*arguments, **options)
        if where is Place.SMALL:
            arguments, options = _jax().device_get((arguments, options))
            return _jax().device_put(function(*arguments, **options))
        std = inspect.signature(function).bind(*arguments, **options).arguments.get("std")
        if std is not None and options.get("weights") is None:
            _check_std(_jax().numpy.asarray(std))
        return compiled()(*arguments, **options)

    return cast(_Function, dispatch)


@_one_call
def rmse(mean: Array, target: Array, *, weights: Array | None = None) -> Array:
    """Root mean squared error.

    Args:
        mean: The predicted means, of any shape.
        target: The actual values, in the predictions' shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar, in the target's units.
    """
    xp, error, _ = _errors(mean, 1.0, target, weights)
    return xp.sqrt(average(error**2, weights))


@_one_call
def nll(mean: Array, std: Array, target: Array, *, weights: Array | None = None) -> Array:
    """Negative log-likelihood. Unlike the training losses, it clips nothing.

    Args:
        mean: The predicted means, of any shape.
        std: The predicted standard deviations. Axes of length 1 broadcast.
        target: The actual values, in the predictions' shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar: the mean over the elements, in nats.
    """
    xp, error, std = _errors(mean, std, target, weights)
    deviance = gaussian_deviance(xp, error**2, 2 * xp.log(std), full=True)
    return average(deviance / 2, weights)


@_one_call
def crps(mean: Array, std: Array, target: Array, *, weights: Array | None = None) -> Array:
    """Continuous ranked probability score (Gneiting and Raftery 2007).

    Args:
        mean: The predicted means, of any shape.
        std: The predicted standard deviations. Axes of length 1 broadcast.
        target: The actual values, in the predictions' shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar: the mean over the elements, in the target's units.
    """
    xp, error, std = _errors(mean, std, target, weights)
    z = error / std
    density = xp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    score = z * _special(xp).erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi)
    return average(std * score, weights)


def interval(mean: Array, std: Array, coverage: float = 0.9) -> tuple[Array, Array]:
    """The central Gaussian interval.

    Args:
        mean: The predicted means, of any shape.
        std: The predicted standard deviations. Axes of length 1 broadcast.
        coverage: The probability inside the interval: 0.9 means 90%.

    Returns:
        `(lower, upper)`, each in the mean's shape.
    """
    checks.probability("coverage", coverage)
    xp = _namespace(mean, std, coverage)
    mean = xp.asarray(mean)
    std = xp.asarray(std)
    std = _as_column(std, mean)
    checks.broadcasts("std", std, mean)
    _check_std(std)
    level = (1 + coverage) / 2
    half_width = std * (
        NormalDist().inv_cdf(level) if isinstance(level, float) else _special(xp).ndtri(level)
    )
    return mean - half_width, mean + half_width


@_one_call
def coverage(lower: Array, upper: Array, target: Array, *, weights: Array | None = None) -> Array:
    """The share of targets inside their interval, bounds included.

    Args:
        lower: The intervals' lower bounds, of any shape.
        upper: Their upper bounds, in the same shape.
        target: The actual values, in the predictions' shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar between 0 and 1.
    """
    xp, above_lower, _ = _errors(lower, 1.0, target, weights)
    _, above_upper, _ = _errors(upper, 1.0, target, weights)
    # heaviside keeps NaN, where a comparison would count it as a miss.
    return average(xp.heaviside(above_lower, 1.0) * xp.heaviside(-above_upper, 1.0), weights)


@_one_call
def interval_width(lower: Array, upper: Array, *, weights: Array | None = None) -> Array:
    """The mean of upper - lower.

    Args:
        lower: The intervals' lower bounds, of any shape.
        upper: Their upper bounds, in the same shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar, in the target's units.
    """
    return average(_errors(lower, 1.0, upper, weights)[1], weights)


@_one_call
def calibration_error(
    mean: Array, std: Array, target: Array, *, weights: Array | None = None
) -> Array:
    """The mean of |observed - stated| coverage over the central intervals 5%, 10%, ... 95%.

    Args:
        mean: The predicted means, of any shape.
        std: The predicted standard deviations. Axes of length 1 broadcast.
        target: The actual values, in the predictions' shape.
        weights: One for each row or each element. At weight 0 the values may be NaN.

    Returns:
        A scalar: 0 for a calibrated model, and at most 0.5.
    """
    xp, error, std = _errors(mean, std, target, weights)
    needed = _special(xp).erf(abs(error) / std / math.sqrt(2))  # least coverage that holds it
    observed = [average(needed <= level, weights) for level in CALIBRATION_LEVELS]
    return abs(xp.stack(observed) - CALIBRATION_LEVELS).mean() + 0 * needed.sum()  # keeps NaN


def average(values: Array, weights: Array | None) -> Array:
    """The weighted mean of all elements, ignoring those of weight 0."""
    if weights is None:
        return values.mean()
    xp = _namespace(values, weights)
    weights = _element_weights(xp, weights, values)
    return (xp.where(weights > 0, values, 0.0) * weights).sum() / weights.sum()


def _element_weights(xp: Any, weights: Array, values: Array) -> Array:
    array = xp.asarray(weights)
    if array.shape == values.shape[: array.ndim]:
        array = array.reshape(array.shape + (1,) * (values.ndim - array.ndim))
    array = _as_column(array, values)
    checks.broadcasts("weights", array, values)
    return xp.broadcast_to(array, values.shape)


def _errors(
    mean: Array, std: Array, target: Array, weights: Array | None
) -> tuple[Any, Array, Array]:
    xp = _namespace(mean, std, target, weights)
    centre = xp.asarray(mean)
    spread = xp.asarray(std)
    actual = xp.asarray(target)
    if centre.shape in ((*actual.shape, 1), actual.shape[:-1]) and centre.size == actual.size:
        actual = actual.reshape(centre.shape)
    spread = _as_column(spread, centre)
    checks.same_shape("target", actual, centre)
    checks.broadcasts("std", spread, centre)
    dtype = xp.promote_types(xp.result_type(centre, actual), xp.float32)
    error = actual.astype(dtype) - centre.astype(dtype)
    spread = spread.astype(dtype)
    if weights is not None:
        kept = _element_weights(xp, weights, error) > 0
        error = xp.where(kept, error, 0.0)
        spread = xp.where(kept, spread, 1.0)
    _check_std(spread)
    return xp, error, spread


def _as_column(array: Array, like: Array) -> Array:
    """One value for each row, in the shape of predictions that are (rows,) or (rows, 1)."""
    one_each = {array.shape, like.shape} == {like.shape[:1], (*like.shape[:1], 1)}
    return array.reshape(like.shape) if one_each else array


def _check_std(std: Array) -> None:
    if not is_traced(std) and (std < 0).any():
        raise ValueError("std has negative values; if it is a log-variance, pass exp(log_var / 2)")


def _namespace(*arrays: object) -> Any:
    return np if place(arrays) is Place.HOST else _jax().numpy


def _special(xp: Any) -> Any:
    return scipy.special if xp is np else _jax().scipy.special
