"""One target's distribution for each row: a shape of errors, moved, scaled and perhaps linked."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.core import sizes
from jaxregress.predictive.latent import Link
from jaxregress.predictive.links import PartlyLinked
from jaxregress.predictive.shapes import CHUNK_ROWS, Shape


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
    link: Link | None

    def followed_by(self, later: "Marginal") -> "Marginal":
        """These rows, which have a link, and then others that have none."""
        assert self.link is not None and later.link is None
        components = len(self.shape.family.means)
        weights = [
            np.broadcast_to(m.shape.row_weights, (len(m.scale), components)) for m in (self, later)
        ]
        return Marginal(
            location=np.r_[self.location, later.location],
            scale=np.r_[self.scale, later.scale],
            epistemic_share=np.r_[self.epistemic_share, later.epistemic_share],
            shape=Shape(self.shape.family, np.concatenate(weights)),
            link=PartlyLinked(
                self.link, np.arange(len(self.scale) + len(later.scale)) < len(self.scale)
            ),
        )

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        """The log-density at y, whose last axis is the rows."""
        z, log_stretch = self._to_error(y)
        return np.where(z == -np.inf, z, self.shape.log_density(z) - log_stretch)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The probability of y or less."""
        z, _ = self._to_error(y)
        return self.shape.cdf(z)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """The inverse of `cdf`."""
        return self._from_error(self.shape.quantile(q))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, (n, rows)."""
        return self._from_error(self.shape.sample((n, len(self.location)), rng))

    @cached_property
    def moments(self) -> MeanAndVariance:
        """In closed form or, through a link, by quadrature."""
        if self.link is None:
            mean = self.location + self.scale * self.shape.mean
            return MeanAndVariance(mean, self.scale**2 * self.shape.variance)
        mean, variance = np.empty((2, len(self.location)))
        nodes = self.shape.family.nodes[:, None]
        for rows in sizes.chunks(len(mean), CHUNK_ROWS):
            masses = self.shape.take(rows).node_masses
            y = self.link.take(rows).from_error(nodes, self.location[rows], self.scale[rows]).T
            mean[rows] = np.vecdot(y, masses)
            variance[rows] = np.vecdot((y - mean[rows, None]) ** 2, masses)
        return MeanAndVariance(mean, variance)

    def _from_error(self, z: np.ndarray) -> np.ndarray:
        if self.link is None:
            return self.location + self.scale * z
        return self.link.from_error(z, self.location, self.scale)

    def _to_error(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        if self.link is None:
            return (y - self.location) / self.scale, np.log(self.scale)
        return self.link.to_error(y, self.location, self.scale)
