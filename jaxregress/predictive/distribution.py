"""The predictive distribution of each row."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxregress.core import checks
from jaxregress.predictive.marginal import Joined, Marginal

_LEAST_CHANCE = 1e-9  # a smaller one drowns in the rounding of `cdf`
_EXPECTED_MISSES = 0.999  # a coverage is confirmed if the rows should have shown one miss


def caution(rows: float, coverage: float) -> str | None:
    """Why intervals of this coverage are not calibrated by this many rows, if they are not."""
    checks.probability("coverage", coverage)
    if (1 - coverage) * (rows + 1) > _EXPECTED_MISSES:
        return None
    return (
        f"{rows} held-out rows cannot confirm {100 * coverage:g}% coverage; these intervals "
        "rest on an assumed heavy tail"
    )


@dataclass(frozen=True, repr=False)
class PredictiveDistribution:
    """An independent distribution for each row and target, as `predict_distribution` returns it.

    Results have the shape of the training `y`: (rows,) or (rows, targets). Arguments broadcast
    against that shape. It may be skewed or heavy-tailed, so take intervals from `interval`, and not
    from `mean` and `std`.
    """

    marginals: tuple[Marginal | Joined, ...]
    flat: bool
    names: tuple[str, ...] = ()  # of the targets, by which a frame's columns are matched
    calibration_rows: float = math.inf  # whose errors have shown how wide intervals must be

    @property
    def mean(self) -> np.ndarray:
        """The expected value."""
        return self._join([each.moments.mean for each in self.marginals])

    @property
    def variance(self) -> np.ndarray:
        """The sum of the epistemic and the aleatoric variance."""
        return self._join([each.moments.variance for each in self.marginals])

    @property
    def std(self) -> np.ndarray:
        """The standard deviation."""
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
        """The log-probability at a pile or a whole number, and the log-density elsewhere.

        Args:
            y: Values of the targets.

        Returns:
            That of each, in their shape after broadcasting.
        """
        return self._join([each.log_prob(part) for each, part in self._split("y", y)])

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """The cumulative distribution function.

        Args:
            y: Values of the targets.

        Returns:
            The probability of each value or less, in their shape after broadcasting.
        """
        return self._join([each.cdf(part) for each, part in self._split("y", y)])

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The least value at which `cdf` reaches each level.

        Args:
            q: Levels from 0 to 1. For several at once, give them a leading axis: [[0.1], [0.9]].

        Returns:
            The value at each level, in their shape after broadcasting.
        """
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be between 0 and 1, got {levels}")
        return self._join([each.quantile(part) for each, part in self._split("q", levels)])

    def interval(self, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval. It warns if too few rows could confirm the coverage.

        Args:
            coverage: The probability inside it: 0.9 means 90%.

        Returns:
            `(lower, upper)`, each in the shape of `mean`.
        """
        if reason := caution(self.calibration_rows, coverage):
            warnings.warn(reason, stacklevel=2)
        levels = np.array([[1 - coverage], [1 + coverage]]) / 2
        lower, upper = self._join([each.quantile(levels) for each in self.marginals])
        return lower, upper

    def covered(self, y: ArrayLike, coverage: ArrayLike = 0.9) -> np.ndarray:
        """How much of each value the central interval holds, allowing for ties.

        An interval of whole numbers, or one that ends on a pile, holds more than it states. So a
        value at its end counts by the share of its chance that the interval needs. For honest
        predictions, the mean of the result is `coverage`.

        Args:
            y: Values of the targets.
            coverage: The probability inside the interval. For several, give them leading axes.

        Returns:
            From 0 to 1 for each value; only 0 or 1 where it has no chance of its own.
        """
        parts = self._split("y", y)
        top = self._join([each.cdf(part) for each, part in parts])
        chance = self._join([each.chance_of(part) for each, part in parts])
        low, high = (1 - np.asarray(coverage)) / 2, (1 + np.asarray(coverage)) / 2
        shared = np.minimum(top, high) - np.maximum(top - chance, low)
        tied = chance > _LEAST_CHANCE
        share = np.clip(shared / np.where(tied, chance, 1), 0, 1)
        return np.where(np.isnan(top), np.nan, np.where(tied, share, (low <= top) & (top <= high)))

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw values of the targets.

        Args:
            n: The number of draws.
            random_state: A seed or a NumPy generator.

        Returns:
            (n, rows) or (n, rows, targets).
        """
        checks.count("n", n)
        rng = np.random.default_rng(random_state)
        return self._join([each.sample(n, rng) for each in self.marginals])

    def by_target(self) -> list["PredictiveDistribution"]:
        """Split several targets.

        Returns:
            Each target's own distribution, with results of shape (rows,).
        """
        return [
            replace(self, marginals=(marginal,), flat=True, names=()) for marginal in self.marginals
        ]

    def __len__(self) -> int:
        return len(self.marginals[0])

    def __repr__(self) -> str:
        return f"PredictiveDistribution(rows={len(self)}, targets={len(self.marginals)})"

    def _join(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0].copy() if self.flat else np.stack(parts, axis=-1)

    def _split(self, name: str, values: ArrayLike) -> list[tuple[Marginal | Joined, np.ndarray]]:
        array = np.asarray(values, float)
        count = len(self.marginals)
        labels = list(map(str, getattr(values, "columns", ())))
        if len(labels) == len(self.names) > 1:
            array = array[:, checks.target_order(labels, self.names)]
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
