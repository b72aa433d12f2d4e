"""Negative log-likelihoods, one value per element."""

import math

from jaxregress.core import Array, Namespace

LOG_2PI = math.log(2 * math.pi)
MAX_LOG_VAR = 30.0  # a variance of 1e13 or its inverse, times a squared error, still fits float32


def drop_masked(xp: Namespace, mask: Array, *arrays: Array) -> list[Array]:
    """Zero the dropped elements of a loss's inputs.

    Masking only the result is not enough: its gradient would be 0 * NaN.
    """
    return [xp.where(mask, array, 0.0) for array in arrays]


def clip_log_var(xp: Namespace, log_var: Array, squared_error: Array, low: float) -> Array:
    """Clip to [low, MAX_LOG_VAR], keeping those gradients that lead back into the range.

    A plain clip has no gradient outside, so a net that strays there never returns. Every loss
    here pulls the variance toward the squared error, which tells the direction in advance.
    """
    raw = xp.stop_gradient(log_var)
    clipped = xp.clip(raw, low, MAX_LOG_VAR)
    inward = (clipped - raw) * (xp.stop_gradient(squared_error) - xp.exp(clipped)) >= 0
    return clipped + xp.where(inward, log_var - raw, 0.0)


def beta_weight(xp: Namespace, log_var: Array, beta: Array) -> Array:
    """variance ** beta. It carries no gradient, so the minimum stays at the true variance."""
    return xp.exp(beta * xp.stop_gradient(log_var))


def gaussian_deviance(
    xp: Namespace, squared_error: Array, log_var: Array, *, full: bool, eps: float = 0.0
) -> Array:
    """Twice the Gaussian NLL: log(2 pi v) + error^2 / v, with v = exp(log_var) + eps."""
    if eps:
        variance = xp.exp(log_var) + eps
        deviance = xp.add_ratio(xp.log(variance), squared_error, variance)
    else:
        deviance = log_var + squared_error * xp.exp(-log_var)
    if full:
        deviance += LOG_2PI
    return deviance


def student_t_deviance(
    xp: Namespace, squared_z: Array, log_var: Array, df: Array, *, full: bool = False
) -> Array:
    """Twice the NLL of Student's t.

    Args:
        xp: The arrays' namespace.
        squared_z: The squared error, over the squared scale.
        log_var: The log of the squared scale.
        df: The degrees of freedom.
        full: Include the terms that depend on `df` alone.
    """
    deviance = log_var + (df + 1) * xp.log1p(squared_z / df)
    if not full:
        return deviance
    return deviance + xp.log(math.pi * df) + 2 * (xp.lgamma(df / 2) - xp.lgamma((df + 1) / 2))


def student_t_pull(squared_z: Array, df: Array) -> Array:
    """What Student's t makes of a squared z-score: about itself if small, and at most df + 1.

    The deviance's slope in the log-variance is 1 minus this, so it averages 1 at the best scale.
    """
    return (df + 1) * squared_z / (df + squared_z)
