"""Heteroscedastic losses. Each returns one value per element; the caller weights and reduces.

`log_var` is clipped to [-30, 30], with gradients that lead back into that range. Half precision is
computed and returned in float32.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxregress._runtime import padding
from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import unlisted
from jaxregress.core import checks
from jaxregress.core import losses as core


def gaussian_nll(
    mean: ArrayLike,
    log_var: ArrayLike,
    target: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    full: bool = True,
) -> Array:
    """The Gaussian NLL: (log(2 pi v) + (target - mean)^2 / v) / 2, with v = exp(log_var).

    Args:
        mean: The predicted mean, of any shape.
        log_var: The log of the predicted variance. Axes of length 1 broadcast.
        target: In the mean's shape.
        mask: In the mean's shape. Where it is false, the value and the gradients are 0, even for
            NaN.
        full: Include log(2 pi).

    Returns:
        A loss for each element, in the mean's shape.

    Example:
        >>> round(float(gaussian_nll(0.0, 0.0, 1.0)), 3)
        1.419
    """
    return beta_nll(mean, log_var, target, beta=0.0, mask=mask, full=full)


def beta_nll(
    mean: ArrayLike,
    log_var: ArrayLike,
    target: ArrayLike,
    *,
    beta: ArrayLike = 0.5,
    mask: ArrayLike | None = None,
    full: bool = True,
) -> Array:
    """The Gaussian NLL times stop_gradient(v ** beta), with v = exp(log_var).

    From Seitzer, Tavakoli, Antic and Martius, "On the Pitfalls of Heteroscedastic Uncertainty
    Estimation with Probabilistic Neural Networks" (ICLR 2022).

    Args:
        mean: The predicted mean, of any shape.
        log_var: The log of the predicted variance. Axes of length 1 broadcast.
        target: In the mean's shape.
        beta: At 0 this is the NLL; at 1 the mean learns as under squared error. It may be traced.
        mask: In the mean's shape. Where it is false, the value and the gradients are 0, even for
            NaN.
        full: Include log(2 pi).

    Returns:
        A loss for each element, in the mean's shape.

    Example:
        >>> beta_nll(jnp.zeros((8, 2)), jnp.zeros((8, 1)), jnp.ones((8, 2)), beta=0.5).shape
        (8, 2)
    """
    checks.non_negative("beta", beta)
    return _call(mean, log_var, target, mask, beta, None, full)


def student_t_nll(
    mean: ArrayLike,
    log_var: ArrayLike,
    target: ArrayLike,
    *,
    df: ArrayLike = 4.0,
    beta: ArrayLike = 0.0,
    mask: ArrayLike | None = None,
    full: bool = True,
) -> Array:
    """The NLL of Student's t, under which an outlier's pull fades with its distance.

    Args:
        mean: The predicted mean, of any shape.
        log_var: The log of the squared scale. Axes of length 1 broadcast.
        target: In the mean's shape.
        df: The degrees of freedom. The variance is the squared scale times df / (df - 2).
        beta: Weights the elements as in `beta_nll`.
        mask: In the mean's shape. Where it is false, the value and the gradients are 0, even for
            NaN.
        full: Include the terms that depend on `df` alone.

    Returns:
        A loss for each element, in the mean's shape.
    """
    checks.positive("df", df)
    checks.non_negative("beta", beta)
    return _call(mean, log_var, target, mask, beta, df, full)


def _call(mean: Any, log_var: Any, target: Any, mask: Any, beta: Any, df: Any, full: bool) -> Array:
    arrays = [unlisted(array) for array in (mean, log_var, target, mask)]
    alike = all(
        isinstance(a, np.ndarray) and a.shape == np.shape(mean) for a in arrays if a is not None
    )
    if alike and np.ndim(mean) and np.ndim(beta) == np.ndim(df) == 0:  # lengths may keep changing
        return padding.map_rows(lambda *piece: _loss(*piece, beta, df, full=full), *arrays)
    return _loss(*arrays, beta, df, full=full)


@partial(jax.jit, static_argnames="full")
def _loss(
    mean: Array,
    log_var: Array,
    target: Array,
    mask: Array | None,
    beta: Array,
    df: Array | None,
    *,
    full: bool,
) -> Array:
    checks.same_shape("target", target, mean)
    checks.broadcasts("log_var", log_var, mean)
    checks.broadcasts("beta", beta, mean)
    dtype = jnp.promote_types(jnp.result_type(mean, log_var, target), jnp.float32)
    mean, log_var, target, beta = (array.astype(dtype) for array in (mean, log_var, target, beta))
    if mask is not None:
        checks.same_shape("mask", mask, mean)
        mean, log_var, target = core.drop_masked(xp, mask, mean, log_var, target)
    squared_error = (target - mean) ** 2
    log_var = core.clip_log_var(xp, log_var, squared_error, -core.MAX_LOG_VAR)
    if df is None:
        deviance = core.gaussian_deviance(xp, squared_error, log_var, full=full)
    else:
        checks.broadcasts("df", df, mean)
        df = df.astype(dtype)
        squared_z = squared_error * jnp.exp(-log_var)
        deviance = core.student_t_deviance(xp, squared_z, log_var, df, full=full)
    loss = 0.5 * core.beta_weight(xp, log_var, beta) * deviance
    return loss if mask is None else jnp.where(mask, loss, 0.0)
