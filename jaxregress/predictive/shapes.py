"""The shape of the standardised errors: a mixture of fixed Gaussians, with fitted weights.

One family covers skew and heavy tails, has a closed-form CDF, and is too coarse to grow spikes.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.core import Array, Namespace, sizes, xp_numpy

CHUNK_ROWS = 1024  # keeps an array over rows and components in the cache

_NEWTON_STEPS = 5  # from within a cell of the grid, these reach float64's precision
_MAX_ERROR = 1e100  # its square is still finite
_LEAST_DENSITY = 1e-300


class Family(NamedTuple):
    """The mixture's components, and a grid for integrals and for inverting the CDF."""

    means: np.ndarray  # (components,)
    sds: np.ndarray
    nodes: np.ndarray  # (nodes,): the sinh of evenly spaced numbers
    node_cdfs: np.ndarray  # (nodes, components)
    node_masses: np.ndarray  # (components, nodes): each component as probabilities on the grid

    @classmethod
    def of(cls, means: np.ndarray, sds: np.ndarray, nodes: np.ndarray) -> "Family":
        """The family of these components, with its tables worked out."""
        z = (nodes[:, None] - means) / sds
        spacing = np.hypot(nodes, 1)  # the slope of sinh
        masses = special.softmax(np.log(spacing) - z.T**2 / 2, axis=1)
        return cls(means, sds, nodes, special.ndtr(z), masses)

    def log_components(self, xp: Namespace, z: Array) -> Array:
        """Each component's log-density, on a new last axis."""
        standard = (z[..., None] - self.means) / self.sds
        return -0.5 * standard**2 - xp.log(self.sds * math.sqrt(2 * math.pi))

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each component's probability between two errors, without cancelling in either tail."""
        start, end = ((z[..., None] - self.means) / self.sds for z in (low, high))
        side = np.where(start > 0, -1, 1)
        return abs(special.ndtr(side * end) - special.ndtr(side * start))


class Shape(NamedTuple):
    """A mixture, or one for each row. The rows are then the last axis of any values."""

    family: Family
    weights: np.ndarray  # (components,) or (mixtures, components)
    kinds: np.ndarray | None = None  # (rows,): which mixture each row has; by default its own

    @classmethod
    def join(cls, parts: "list[Shape]") -> "Shape":
        """The rows of all the parts, in order. Each must have its `kinds`."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.weights) for part in parts)])
        kinds = [part.kinds + start for part, start in zip(parts, starts, strict=False)]
        weights = np.concatenate([part.weights for part in parts])
        return cls(parts[0].family, weights, np.concatenate(kinds))

    def compact(self) -> "Shape":
        """The same shapes; as a single mixture if all rows share one."""
        if self.kinds is None or not len(self.kinds) or (self.kinds != self.kinds[0]).any():
            return self
        return Shape(self.family, self.weights[self.kinds[0]])

    @property
    def row_weights(self) -> np.ndarray:
        """The weights, as they broadcast against the rows."""
        return self._of_rows(self.weights)

    @property
    def mean(self) -> Array:
        """The mixture's mean."""
        return self._of_rows(self.weights @ self.family.means)

    @property
    def variance(self) -> Array:
        """The mixture's variance."""
        squares = self.weights @ (self.family.means**2 + self.family.sds**2)
        return self._of_rows(squares) - self.mean**2

    @property
    def node_masses(self) -> np.ndarray:
        """Probabilities on the grid, for expectations of smooth functions."""
        return self.row_weights @ self.family.node_masses

    def take(self, rows: slice | np.ndarray) -> "Shape":
        """The shape of some of the rows."""
        if self.kinds is not None:
            return self._replace(kinds=self.kinds[rows])
        shared = self.weights.ndim == 1 or len(self.weights) == 1
        return self if shared else Shape(self.family, self.weights[rows])

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """The log-density at each error."""
        if z.ndim == 1 and len(z) > CHUNK_ROWS:
            chunks = sizes.chunks(len(z), CHUNK_ROWS)
            return np.concatenate([self.take(rows).log_density(z[rows]) for rows in chunks])
        terms = self.family.log_components(xp_numpy, np.clip(z, -_MAX_ERROR, _MAX_ERROR))
        return special.logsumexp(terms + np.log(self.row_weights), axis=-1)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        """The probability of each error or less."""
        each = special.ndtr((z[..., None] - self.family.means) / self.family.sds)
        return np.minimum(np.vecdot(each, self.row_weights), 1)

    def mass(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The probability between two errors."""
        return np.vecdot(self.family.masses(low, high), self.row_weights)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """The inverse of `cdf`: bisect over the grid, then polish by Newton's method."""
        if self.kinds is not None:
            if q.shape[-1:] in ((), (1,)):  # once for each mixture, not for each row
                return Shape(self.family, self.weights).quantile(q)[..., self.kinds]
            return Shape(self.family, self.row_weights).quantile(q)
        low, high = self._bracket(q)
        z = (low + high) / 2
        for _ in range(_NEWTON_STEPS):
            density = np.vecdot(np.exp(self.family.log_components(xp_numpy, z)), self.weights)
            z = xp_numpy.clip(z - (self.cdf(z) - q) / (density + _LEAST_DENSITY), low, high)
        return np.where(q <= 0, -np.inf, np.where(q >= 1, np.inf, z))

    def sample(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw errors."""
        draws = rng.random(size)
        component = np.zeros(size, np.intp)
        for threshold in np.moveaxis(self.row_weights.cumsum(axis=-1), -1, 0)[:-1]:
            component += draws > threshold
        return self.family.means[component] + self.family.sds[component] * rng.standard_normal(size)

    def _of_rows(self, of_mixtures: np.ndarray) -> np.ndarray:
        return of_mixtures if self.kinds is None else of_mixtures[self.kinds]

    def _bracket(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The neighbouring nodes between which each quantile lies."""
        nodes = self.family.nodes
        cell = np.zeros(np.broadcast_shapes(q.shape, self.weights.shape[:-1]), int)
        for step in 2 ** np.arange(len(nodes).bit_length())[::-1]:
            further = np.minimum(cell + step, len(nodes) - 2)
            below = np.vecdot(self.family.node_cdfs[further], self.weights) <= q
            cell = np.where(below, further, cell)
        return nodes[cell], nodes[cell + 1]
