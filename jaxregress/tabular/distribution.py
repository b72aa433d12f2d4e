"""The predictive distribution of each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxregress.core import checks
from jaxregress.tabular import shapes

_CHUNK_ROWS = 1024  # keeps the quadrature in the cache


@dataclass(frozen=True)
class Marginal:
    """One target: t = location + scale * error, where t is y, or log(y + offset).

    On the log scale, mass below y = 0 sits at 0. Past a knee three scales above the location, y
    grows linearly with t: exponentiating a heavy tail would leave no useful mean.
    """

    location: np.ndarray  # (rows,)
    scale: np.ndarray
    epistemic_share: np.ndarray
    shape: np.ndarray  # the error's mixture weights: (components,) or (rows, components)
    offset: float | None

    def _knee(self, rows: Any = slice(None)) -> np.ndarray:
        return self.location[rows] + np.minimum(3 * self.scale[rows], 4)

    def from_error(self, z: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        t = self.location[rows] + self.scale[rows] * z
        if self.offset is None:
            return t
        bent = np.minimum(t, self._knee(rows))
        with np.errstate(invalid="ignore"):  # the quantile 0 is -inf - -inf
            return np.fmax(np.exp(bent) * (1 + (t - bent)) - self.offset, 0)

    def to_error(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        if self.offset is None:
            return (y - self.location) / self.scale, np.log(self.scale)
        logged = np.log(np.maximum(y, 0) + self.offset)
        bent = np.minimum(logged, self._knee())
        z = (bent + np.expm1(logged - bent) - self.location) / self.scale
        return z, np.log(self.scale) + bent

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        z, log_stretch = self.to_error(y)
        return self._if_possible(y, shapes.log_density(self.shape, z) - log_stretch, -np.inf)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._if_possible(y, shapes.cdf(self.shape, self.to_error(y)[0]), 0.0)

    def _if_possible(self, y: np.ndarray, values: np.ndarray, otherwise: float) -> np.ndarray:
        return values if self.offset is None else np.where(y < 0, otherwise, values)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self.from_error(shapes.quantile(self.shape, q))

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance."""
        if self.offset is None:
            mean, variance = shapes.moments(self.shape)
            return self.from_error(mean), self.scale**2 * variance
        mean, variance = np.empty((2, len(self.location)))
        for first in range(0, len(mean), _CHUNK_ROWS):
            rows = slice(first, first + _CHUNK_ROWS)
            masses = shapes.node_masses(self.shape if self.shape.ndim == 1 else self.shape[rows])
            y = self.from_error(shapes.NODES, (rows, None))
            mean[rows] = np.vecdot(y, masses)
            variance[rows] = np.vecdot((y - mean[rows, None]) ** 2, masses)
        return mean, variance


@dataclass(frozen=True, repr=False)
class PredictiveDistribution:
    """An independent distribution for each row and target.

    Results have the shape of the training `y`: (rows,) or (rows, targets). Arguments broadcast
    against that shape.
    """

    marginals: tuple[Marginal, ...]
    flat: bool

    @property
    def mean(self) -> np.ndarray:
        return self._join([each.moments[0] for each in self.marginals])

    @property
    def variance(self) -> np.ndarray:
        return self._join([each.moments[1] for each in self.marginals])

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @property
    def epistemic_variance(self) -> np.ndarray:
        """The part of the variance that is the model's own doubt."""
        return self.variance * self._join([each.epistemic_share for each in self.marginals])

    @property
    def aleatoric_variance(self) -> np.ndarray:
        """The part of the variance that is noise."""
        return self.variance * self._join([1 - each.epistemic_share for each in self.marginals])

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        """The log-density at y."""
        return self._join([each.log_prob(part) for each, part in self._split("y", y)])

    def cdf(self, y: ArrayLike) -> np.ndarray:
        return self._join([each.cdf(part) for each, part in self._split("y", y)])

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The inverse of `cdf`. For several levels give them a leading axis: [[0.1], [0.9]]."""
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be between 0 and 1, got {levels}")
        return self._join([each.quantile(part) for each, part in self._split("q", levels)])

    def interval(self, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval (lower, upper)."""
        checks.probability("coverage", coverage)
        levels = np.array([[1 - coverage], [1 + coverage]]) / 2
        lower, upper = self._join([each.quantile(levels) for each in self.marginals])
        return lower, upper

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws, along a new first axis. `random_state` is a seed or a NumPy generator."""
        checks.count("n", n)
        rng, size = np.random.default_rng(random_state), (n, len(self))
        return self._join([m.from_error(shapes.sample(m.shape, size, rng)) for m in self.marginals])

    def by_target(self) -> list["PredictiveDistribution"]:
        """Each target's own distribution, with results of shape (rows,)."""
        return [PredictiveDistribution((marginal,), True) for marginal in self.marginals]

    def __len__(self) -> int:
        return len(self.marginals[0].location)

    def __repr__(self) -> str:
        return f"PredictiveDistribution(rows={len(self)}, targets={len(self.marginals)})"

    def _join(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0].copy() if self.flat else np.stack(parts, axis=-1)

    def _split(self, name: str, values: ArrayLike) -> list[tuple[Marginal, np.ndarray]]:
        array, count = np.asarray(values, float), len(self.marginals)
        shape = (len(self),) if self.flat else (len(self), count)
        fits = all(
            have in (1, want) for have, want in zip(array.shape[::-1], shape[::-1], strict=False)
        )
        column = name == "y" and self.flat and len(self) > 1 and array.shape == (len(self), 1)
        if column or not (fits or (self.flat and len(self) == 1)):
            raise ValueError(f"{name} has shape {array.shape}, but the predictions have {shape}")
        if self.flat:
            return [(self.marginals[0], array)]
        parts = np.broadcast_to(array, (*array.shape[:-1], count))
        return list(zip(self.marginals, np.moveaxis(parts, -1, 0), strict=True))
