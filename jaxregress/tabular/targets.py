"""The scale on which a target is learnt: standardised, after a logarithm if that suits it."""

from typing import NamedTuple

import numpy as np


class TargetScale(NamedTuple):
    """standard = (t - centre) / scale, where t is y, or log(y + offset) if there is an offset."""

    centre: float
    scale: float
    offset: float | None = None

    def standardise(self, y: np.ndarray) -> np.ndarray:
        t = y if self.offset is None else np.log(np.maximum(y, 0) + self.offset)
        return (t - self.centre) / self.scale

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dstandard), which turns an NLL on this scale into one in the target's units."""
        stretch = np.ones_like(y) if self.offset is None else y + self.offset
        return np.log(self.scale * stretch)


def _trimmed(y: np.ndarray) -> np.ndarray:
    """The values with the extremes pulled in, unless that would leave a constant."""
    low, high = np.quantile(y, [0.01, 0.99], method="nearest")
    return np.clip(y, low, high) if low < high else y


def _skewness(y: np.ndarray) -> float:
    deviations = _trimmed(y) - _trimmed(y).mean()
    return float(np.mean((deviations / (deviations.std() or 1)) ** 3))


def linear_scale(y: np.ndarray) -> TargetScale:
    if y.min() == y.max():
        return TargetScale(float(y[0]), 1e-6 * (abs(float(y[0])) or 1))
    return TargetScale(float(_trimmed(y).mean()), float(_trimmed(y).std()))


def log_scale(y: np.ndarray) -> TargetScale:
    """The logarithm whose offset leaves the least skew. Zeros need one near the least values."""
    positive = y[y > 0]
    if y.min() < 0 or not len(positive):
        raise ValueError(f"target_transform='log' needs positive targets or 0; one is {y.min():g}")
    least = positive.min() / 100 if y.min() > 0 else np.quantile(positive, 0.01)
    offsets = np.geomspace(least, max(least, np.median(positive) / 10), 6)
    offset = float(min(offsets, key=lambda offset: abs(_skewness(np.log(y + offset)))))
    return linear_scale(np.log(y + offset))._replace(offset=offset)


def candidates(y: np.ndarray, transform: str | None) -> list[TargetScale]:
    """The scales worth trying. A logarithm changes little unless the values span a factor of 2."""
    if transform == "log":
        return [log_scale(y)]
    low, high = np.quantile(y, [0.05, 0.95])
    skewed = y.min() >= 0 and high > 2 * low and _skewness(y) > 0.4
    return [linear_scale(y), log_scale(y)] if transform == "auto" and skewed else [linear_scale(y)]
