"""One target's distribution for each row: a shape of errors, moved, scaled and perhaps unlogged."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.core import sizes
from jaxregress.predictive.shapes import CHUNK_ROWS, Shape


class LogLink(NamedTuple):
    """t = log(y + offset), up to a knee, past which y grows linearly with t.

    Exponentiating a heavy tail would leave no useful mean. Mass below y = 0 sits at 0.
    """

    offset: float
    knee_scales: float  # the knee lies this many scales above the location,
    knee_limit: float  # but no further than this

    def knee(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The t at which each row's tail turns linear."""
        return location + np.minimum(self.knee_scales * scale, self.knee_limit)

    def log(self, y: np.ndarray) -> np.ndarray:
        """t, were there no knee."""
        return np.log(np.maximum(y, 0) + self.offset)


class MeanAndVariance(NamedTuple):
    """Of each row."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Marginal:
    """t = location + scale * error, where t is y itself unless there is a link."""

    location: np.ndarray  # (rows,)
    scale: np.ndarray
    epistemic_share: np.ndarray  # of the variance
    shape: Shape
    link: LogLink | None

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        """The log-density at y, whose last axis is the rows."""
        z, log_stretch = self._to_error(y)
        return self._if_possible(y, self.shape.log_density(z) - log_stretch, -np.inf)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The probability of y or less."""
        z, _ = self._to_error(y)
        return self._if_possible(y, self.shape.cdf(z), 0.0)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """The inverse of `cdf`."""
        return self._from_error(self.location, self.scale, self.shape.quantile(q))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, (n, rows)."""
        errors = self.shape.sample((n, len(self.location)), rng)
        return self._from_error(self.location, self.scale, errors)

    @cached_property
    def moments(self) -> MeanAndVariance:
        """In closed form or, through a link, by quadrature."""
        if self.link is None:
            mean = self.location + self.scale * self.shape.mean
            return MeanAndVariance(mean, self.scale**2 * self.shape.variance)
        mean, variance = np.empty((2, len(self.location)))
        nodes = self.shape.family.nodes
        for rows in sizes.chunks(len(mean), CHUNK_ROWS):
            masses = self.shape.take(rows).node_masses
            y = self._from_error(self.location[rows, None], self.scale[rows, None], nodes)
            mean[rows] = np.vecdot(y, masses)
            variance[rows] = np.vecdot((y - mean[rows, None]) ** 2, masses)
        return MeanAndVariance(mean, variance)

    def _from_error(self, location: np.ndarray, scale: np.ndarray, z: np.ndarray) -> np.ndarray:
        t = location + scale * z
        if self.link is None:
            return t
        bent = np.minimum(t, self.link.knee(location, scale))
        with np.errstate(invalid="ignore"):  # the quantile 0 is -inf - -inf
            return np.fmax(np.exp(bent) * (1 + (t - bent)) - self.link.offset, 0)

    def _to_error(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        if self.link is None:
            return (y - self.location) / self.scale, np.log(self.scale)
        logged = self.link.log(y)
        bent = np.minimum(logged, self.link.knee(self.location, self.scale))
        z = (bent + np.expm1(logged - bent) - self.location) / self.scale
        return z, np.log(self.scale) + bent

    def _if_possible(self, y: np.ndarray, values: np.ndarray, otherwise: float) -> np.ndarray:
        return values if self.link is None else np.where(y < 0, otherwise, values)
