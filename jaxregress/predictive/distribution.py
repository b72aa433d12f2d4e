"""The predictive distribution of each row."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxregress.core import checks
from jaxregress.predictive import totals
from jaxregress.predictive.marginal import Joined, Marginal
from jaxregress.predictive.sharing import Sharing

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
    """A distribution for each row and target, as `predict_distribution` returns it.

    Results have the shape of the training `y`: (rows,) or (rows, targets). Arguments broadcast
    against that shape. It may be skewed or heavy-tailed, so take intervals from `interval`, and not
    from `mean` and `std`. Index it as you would its rows.
    """

    marginals: tuple[Marginal | Joined, ...]
    flat: bool
    names: tuple[str, ...] = ()  # of the targets, by which a frame's columns are matched
    calibration_rows: float = math.inf  # whose errors have shown how wide intervals must be
    sharings: tuple[Sharing, ...] = ()  # what the rows' errors have in common, for each target
    labels: np.ndarray | None = None  # of totals: each row's

    @property
    def mean(self) -> np.ndarray:
        """The expected value."""
        return self._join([each.moments.mean for each in self.marginals])

    @property
    def median(self) -> np.ndarray:
        """The value that is as likely to be exceeded as not."""
        return self.quantile(0.5)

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

    def sf(self, y: ArrayLike) -> np.ndarray:
        """The chance of exceeding a value: 1 - `cdf`.

        Args:
            y: Values of the targets.

        Returns:
            The probability of more than each, in their shape after broadcasting.
        """
        return self._join([each.sf(part) for each, part in self._split("y", y)])

    def crps(self, y: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score: the absolute error, for a whole distribution.

        Args:
            y: The actual values.

        Returns:
            Each one's score in the target's units, where lower is better.
        """
        return self._join([each.crps(part) for each, part in self._split("y", y)])

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Every row's quantile at each of some levels.

        Args:
            levels: A list of levels from 0 to 1.

        Returns:
            (levels, rows) or (levels, rows, targets).
        """
        levels = np.asarray(levels, float)
        if levels.ndim > 1:
            raise ValueError(f"levels must be a list, got shape {levels.shape}")
        return self.quantile(levels.reshape(-1, 1) if self.flat else levels.reshape(-1, 1, 1))

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The least value at which `cdf` reaches each level.

        Args:
            q: A level from 0 to 1, or one for each row. For several levels, use `quantiles`.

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

    def total(self, by: ArrayLike | None = None) -> "PredictiveDistribution":
        """Add rows up, allowing for the doubt that they share and for errors that last in time.

        Without a time column, the rows of a model that was trained in blocks are taken to be
        consecutive.

        Args:
            by: A label for each row, such as its week or its region; by default all rows are one.

        Returns:
            The distribution of each label's sum. Its `labels` are in sorted order.
        """
        if not self.sharings:
            raise ValueError("only a model's own rows can be added up; group those more coarsely")
        labels, groups = _grouped(np.zeros(len(self), int) if by is None else by, len(self))
        sums = map(partial(totals.total, groups=groups), self.marginals, self.sharings)
        return replace(self, marginals=tuple(sums), sharings=(), labels=labels)

    def columns_of(self, y: ArrayLike) -> list[np.ndarray]:
        """Split actual values as `by_target` splits the predictions.

        Args:
            y: A row for each row. A frame's columns are matched by name.

        Returns:
            Each target's values, (rows,).
        """
        return (
            [part for _, part in self._split("y", np.ravel(y) if self.flat else y)]
            if np.ndim(y) > 1
            else [np.asarray(y, float)]
        )

    def by_target(self) -> list["PredictiveDistribution"]:
        """Split several targets.

        Returns:
            Each target's own distribution, with results of shape (rows,).
        """
        return [
            replace(
                self,
                marginals=(marginal,),
                flat=True,
                names=(),
                sharings=self.sharings[at : at + 1],
            )
            for at, marginal in enumerate(self.marginals)
        ]

    def __getitem__(self, rows: Any) -> "PredictiveDistribution":
        """Some rows: by a number, a slice, a list of numbers, or a mask."""
        chosen = np.atleast_1d(
            np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        )
        return replace(
            self,
            marginals=tuple(each.take(chosen) for each in self.marginals),
            sharings=tuple(each.take(chosen) for each in self.sharings),
            labels=None if self.labels is None else self.labels[chosen],
        )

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


def _grouped(by: ArrayLike, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The different labels, and each row's number among them."""
    labels = np.asarray(by)
    if labels.shape != (rows,) or not rows:
        raise ValueError(
            f"by must have a label for each of the {rows} rows, got shape {labels.shape}"
        )
    try:
        if not (labels != labels).any():
            return np.unique(labels, return_inverse=True)
    except TypeError:
        pass
    raise ValueError(
        "by must have a label for every row, all of one kind; one is missing or differs"
    )
