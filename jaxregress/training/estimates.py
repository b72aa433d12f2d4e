"""Means over a sweep's replicates, with their intervals."""

from typing import Any, NamedTuple

import numpy as np

from jaxregress.core import checks


class Estimate(NamedTuple):
    """A mean over replicates with its t interval. It prints as a table.

    Arrays have the shape of the settings: (the grid's axes, betas, learning_rates).

    Attributes:
        mean: Over the replicates that did not diverge.
        standard_error: Of that mean.
        lower: The interval's lower end.
        upper: Its upper end.
        replicates: How many there were, without the diverged ones.
        replicate: What they were: "seed" or "fold".
        title: What is estimated.
        labels: Each axis's name, with the values along it.
    """

    mean: np.ndarray
    standard_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    replicates: np.ndarray
    replicate: str
    title: str = ""
    labels: tuple[tuple[str, tuple[Any, ...]], ...] = ()

    @property
    def meaning(self) -> str:
        """What the interval accounts for."""
        if self.replicate == "seed":
            return "Replicates are seeds on one split: intervals show seed noise, not data noise."
        return "Replicates are folds, averaged over seeds and corrected for shared training rows."

    def __repr__(self) -> str:
        axes = self.labels
        shown = [i for i, (_, labels) in enumerate(axes) if len(labels) > 1]
        rows = [
            [*(axes[i][0] for i in shown), "mean", "error", "lower", "upper", f"{self.replicate}s"]
        ]
        for index in np.ndindex(self.mean.shape):
            figures = (
                array[index] for array in (self.mean, self.standard_error, self.lower, self.upper)
            )
            labels = (str(axes[i][1][index[i]]) for i in shown)
            rows.append(
                [*labels, *(f"{figure:.4g}" for figure in figures), str(self.replicates[index])]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([self.title, *lines, self.meaning])


def estimate(values: np.ma.MaskedArray, overlap: float | None, confidence: float) -> Estimate:
    """The mean of each setting.

    Args:
        values: ([folds,] settings..., seeds), masked where a run does not count.
        overlap: With folds, the validation rows for each training row.
        confidence: Of the intervals.
    """
    checks.probability("confidence", confidence)
    by_folds = overlap is not None and len(values) > 1
    if by_folds:
        values = np.ma.MaskedArray.transpose(values.mean(axis=-1), [*range(1, values.ndim - 1), 0])
    elif overlap is not None:
        values = values[0]
    n = values.count(axis=-1)
    mean = values.mean(axis=-1).filled(np.nan)
    variance = values.var(axis=-1, ddof=1).filled(np.nan)
    # Folds share training rows, so their scores are correlated (Nadeau and Bengio 2003).
    error = np.sqrt(variance * (1 / np.maximum(n, 1) + by_folds * (overlap or 0.0)))
    half_width = error
    if n.max() > 1:
        from scipy.special import stdtrit  # slow to import

        half_width = error * stdtrit(np.maximum(n - 1, 1), (1 + confidence) / 2)
    return Estimate(
        mean, error, mean - half_width, mean + half_width, n, "fold" if by_folds else "seed"
    )
