"""The scales on which a target might be learnt: standardised, perhaps after a logarithm."""

import numpy as np

from jaxregress.predictive.links import LogLink
from jaxregress.tabular.model.targets import TargetScale

# A logarithm is tried only on targets that are this skewed, and whose middle 90% span this factor.
LOG_SKEWNESS = 0.4
LOG_SPAN = 2.0

# On the log scale the upper tail turns linear after three scales, or a factor of exp(4).
KNEE_SCALES = 3.0
KNEE_LIMIT = 4.0

_EXTREME = 0.01  # this share at each end is pulled in, so that outliers do not set the scale
_CONSTANT_SPREAD = 1e-6  # of a constant target, beside its size: about what float32 resolves
_OFFSETS = 6  # are tried, from a hundredth of the least target to a tenth of the median
_LEAST_OFFSET = 0.01
_MOST_OFFSET = 0.1


def candidates(y: np.ndarray, transform: str | None) -> list[TargetScale]:
    """The scales worth trying, the plain one first."""
    if transform == "log":
        return [log_scale(y)]
    low, high = np.quantile(y, [0.05, 0.95])
    skewed = y.min() >= 0 and high > LOG_SPAN * low and _skewness(y) > LOG_SKEWNESS
    return [linear_scale(y), log_scale(y)] if transform == "auto" and skewed else [linear_scale(y)]


def linear_scale(y: np.ndarray) -> TargetScale:
    """The scale that gives all but the extremes a mean of 0 and a variance of 1."""
    if y.min() == y.max():
        return TargetScale(float(y[0]), _CONSTANT_SPREAD * (abs(float(y[0])) or 1))
    usual = trimmed(y)
    return TargetScale(float(usual.mean()), float(usual.std()))


def log_scale(y: np.ndarray) -> TargetScale:
    """The logarithm whose offset leaves the least skew. Zeros need one near the least values."""
    positive = y[y > 0]
    if y.min() < 0 or not len(positive):
        raise ValueError(f"target_transform='log' needs positive targets or 0; one is {y.min():g}")
    least = _LEAST_OFFSET * y.min() if y.min() > 0 else np.quantile(positive, _EXTREME)
    offsets = np.geomspace(least, max(least, _MOST_OFFSET * np.median(positive)), _OFFSETS)
    links = [LogLink(float(offset), KNEE_SCALES, KNEE_LIMIT) for offset in offsets]
    link = min(links, key=lambda link: abs(_skewness(link.latent(y))))
    return linear_scale(link.latent(y))._replace(link=link)


def trimmed(y: np.ndarray) -> np.ndarray:
    """The values with the extremes pulled in, unless that would leave a constant."""
    low, high = np.quantile(y, [_EXTREME, 1 - _EXTREME], method="nearest")
    return np.clip(y, low, high) if low < high else y


def _skewness(y: np.ndarray) -> float:
    usual = trimmed(y)
    return float(np.mean(((usual - usual.mean()) / (usual.std() or 1)) ** 3))
