"""The links. A target without one is its own latent scale."""

from typing import NamedTuple

import numpy as np

_LEAST_KNEE = (
    0.5  # above the location: a series that has outgrown its training range keeps its skew
)


class LogLink(NamedTuple):
    """t = log(y + offset), up to a knee, past which y grows linearly with t.

    Exponentiating a heavy tail would leave no useful mean. Mass below y = 0 sits at 0.
    """

    offset: float
    knee_scales: float  # the knee lies this many scales above the location,
    knee_limit: float  # but no further than this,
    highest_knee: float = np.inf  # nor above this, unless the location is too

    def latent(self, y: np.ndarray) -> np.ndarray:
        """t, were there no knee. Below 0 it goes on linearly, so that such a target stays known."""
        return np.log(np.maximum(y, 0) + self.offset) + np.minimum(y, 0) / self.offset

    def target(self, t: np.ndarray) -> np.ndarray:
        """The inverse of `latent`."""
        zero = np.log(self.offset)
        return np.exp(np.maximum(t, zero)) + self.offset * (np.minimum(t - zero, 0) - 1)

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dt), were there no knee."""
        return self.latent(np.maximum(y, 0))

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""
        t = location + scale * z
        bent = np.minimum(t, self._knee(location, scale))
        with np.errstate(invalid="ignore"):  # the quantile 0 is -inf - -inf
            return np.fmax(np.exp(bent) * (1 + (t - bent)) - self.offset, 0)

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        logged = self.latent(np.maximum(y, 0))
        bent = np.minimum(logged, self._knee(location, scale))
        z = (bent + np.expm1(logged - bent) - location) / scale
        return np.where(y < 0, -np.inf, z), np.log(scale) + bent

    def _knee(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        knee = location + np.minimum(self.knee_scales * scale, self.knee_limit)
        return np.minimum(knee, np.maximum(self.highest_knee, location + _LEAST_KNEE))


class RankLink(NamedTuple):
    """t is about the normal score of y's rank among the training targets: straight between knots.

    It gives every row the gaps and the heaps of those targets. Past the outer knots it goes on
    straight.
    """

    targets: np.ndarray  # (knots,), rising
    scores: np.ndarray

    def latent(self, y: np.ndarray) -> np.ndarray:
        """t."""
        return _along(y, self.targets, self.scores)[0]

    def target(self, t: np.ndarray) -> np.ndarray:
        """The inverse of `latent`."""
        return _along(t, self.scores, self.targets)[0]

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dt)."""
        return -np.log(_along(y, self.targets, self.scores)[1])

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""
        return self.target(location + scale * z)

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        t, slope = _along(y, self.targets, self.scores)
        return (t - location) / scale, np.log(scale / slope)


def _along(at: np.ndarray, knots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A broken line's values, and its slopes."""
    piece = np.searchsorted(knots[1:-1], at)
    slope = (np.diff(values) / np.diff(knots))[piece]
    return values[piece] + slope * (at - knots[piece]), slope
