"""What a sweep returns, and its statistics."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxregress.core import checks
from jaxregress.training.loop import Run
from jaxregress.training.step import Variables


class Estimate(NamedTuple):
    """A mean over replicates with its t interval. Arrays have shape (betas, learning_rates).

    Attributes:
        mean: Over the replicates that did not diverge.
        standard_error: Of that mean.
        lower: The interval's lower end.
        upper: Its upper end.
        replicates: How many there were, without the diverged ones.
        replicate: What they were: "seed" or "fold".
    """

    mean: np.ndarray
    standard_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    replicates: np.ndarray
    replicate: str

    @property
    def meaning(self) -> str:
        """What the interval accounts for."""
        if self.replicate == "seed":
            return "Replicates are seeds on one split: intervals show seed noise, not data noise."
        return "Replicates are folds, averaged over seeds and corrected for shared training rows."


@dataclass(frozen=True, repr=False)
class SweepResult:
    """Every run of a sweep. Arrays start with the axes ([folds,] betas, learning_rates, seeds).

    Attributes:
        runs: All the runs, as one `Run` of stacked arrays.
        metrics: On the validation rows: "loss", "rmse", "nll", "crps" and "coverage" (of 90%).
        betas: The values along that axis.
        learning_rates: The values along that axis.
        seeds: The values along that axis.
        validation_ratio: With folds, the validation rows for each training row.
    """

    runs: Run
    metrics: dict[str, np.ndarray]
    betas: tuple[float, ...]
    learning_rates: tuple[float, ...]
    seeds: tuple[int, ...]
    validation_ratio: float | None

    @property
    def variables(self) -> Variables:
        """Every run's trained variables, stacked."""
        return self.runs.variables

    @property
    def history(self) -> dict[str, np.ndarray]:
        """Every run's history, with the epochs as the last axis."""
        return jax.tree.map(np.asarray, self.runs.history)

    @property
    def diverged(self) -> np.ndarray:
        """Which runs diverged. They stay out of the statistics."""
        return np.asarray(self.runs.diverged)

    def run(self, *index: int) -> Run:
        """Pick one run.

        Args:
            *index: Its position on each axis.

        Returns:
            The `Run` that `train` would have returned.
        """
        if len(index) != self.diverged.ndim:
            raise IndexError(f"give a position on each axis of {self.diverged.shape}, got {index}")
        return jax.tree.map(lambda leaf: leaf[index], self.runs)

    def summary(self, metric: str = "nll", *, confidence: float = 0.95) -> Estimate:
        """The mean of a metric for each setting, without the diverged runs.

        Args:
            metric: One of the names in `metrics`.
            confidence: Of the intervals.

        Returns:
            An `Estimate` of shape (betas, learning_rates).
        """
        return self._estimate(self._values(metric), confidence)

    def paired(
        self,
        metric: str = "nll",
        *,
        beta: float | None = None,
        learning_rate: float | None = None,
        confidence: float = 0.95,
    ) -> Estimate:
        """Each setting minus a baseline, paired by seed and fold.

        Args:
            metric: One of the names in `metrics`.
            beta: Compare with this beta, at the same learning rate; by default with the first.
            learning_rate: Compare with this rate, at the same beta. Given both, the baseline is
                that one setting.
            confidence: Of the intervals.

        Returns:
            An `Estimate` of the differences, of shape (betas, learning_rates).
        """
        values = baseline = self._values(metric)
        if beta is not None or learning_rate is None:
            index = 0 if beta is None else _position("beta", beta, self.betas)
            baseline = baseline.take([index], axis=-3)
        if learning_rate is not None:
            index = _position("learning_rate", learning_rate, self.learning_rates)
            baseline = baseline.take([index], axis=-2)
        return self._estimate(values - baseline, confidence)

    def _values(self, metric: str) -> np.ma.MaskedArray:
        if not self.metrics:
            raise ValueError("this sweep has no metrics: give it validation=(x, y) or splits")
        if metric not in self.metrics:
            raise ValueError(f"metric must be one of {sorted(self.metrics)}, got {metric!r}")
        return np.ma.array(self.metrics[metric], dtype=float, mask=self.diverged)

    def _estimate(self, values: np.ma.MaskedArray, confidence: float) -> Estimate:
        checks.probability("confidence", confidence)
        replicate = "seed"
        overlap = 0.0
        if self.validation_ratio is not None and len(values) > 1:
            # Folds share training rows, so their scores are correlated (Nadeau and Bengio 2003).
            replicate = "fold"
            overlap = self.validation_ratio
            values = values.mean(axis=-1).transpose(1, 2, 0)
        elif self.validation_ratio is not None:
            values = values[0]
        n = values.count(axis=-1)
        mean = values.mean(axis=-1).filled(np.nan)
        variance = values.var(axis=-1, ddof=1).filled(np.nan)
        error = np.sqrt(variance * (1 / np.maximum(n, 1) + overlap))
        half_width = error
        if n.max() > 1:
            from scipy.special import stdtrit  # slow to import

            half_width = error * stdtrit(np.maximum(n - 1, 1), (1 + confidence) / 2)
        return Estimate(mean, error, mean - half_width, mean + half_width, n, replicate)

    def __repr__(self) -> str:
        return (
            f"SweepResult(shape={self.diverged.shape}, betas={self.betas}, "
            f"learning_rates={self.learning_rates}, diverged={self.diverged.sum()})"
        )


def _position(name: str, value: float, axis: tuple[float, ...]) -> int:
    if value not in axis:
        raise ValueError(f"{name} {value} is not in the sweep, which has {axis}")
    return axis.index(value)
