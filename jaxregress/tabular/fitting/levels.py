"""Learn a category's levels and, where they are many, each one's effect on the target."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxregress.tables.names import fold
from jaxregress.tabular.model.categories import Category, Effects

MAX_INDICATORS = 32  # a column with more levels is described by their effects
COMMON_LEVELS = 16  # this many of them still keep an indicator,
COMMON_ROWS = 30  # if they have the rows for a net to learn from it

_LEAST_WITHIN = 1e-12  # for a target that its levels explain exactly
_LEAST_BETWEEN = 1e-3  # of the variance within levels, for a category without any effect


class _Totals(NamedTuple):
    """Of the residuals in each level."""

    counts: np.ndarray
    sums: np.ndarray


def fit_levels(position: int, column: np.ndarray) -> Category:
    """The levels that repeat. A column that is constant, or all distinct, has none."""
    counts: Counter[str] = Counter()
    for value, count in Counter(column.tolist()).items():
        counts[fold(value or "")] += count
    if len(counts) == 1:
        return Category(position, (), 0, closed=False)
    levels = sorted((v for v, count in counts.items() if count > 1), key=lambda v: (-counts[v], v))
    indicators = len(levels)
    if len(counts) > MAX_INDICATORS:
        indicators = sum(counts[level] >= COMMON_ROWS for level in levels[:COMMON_LEVELS])
    return Category(position, tuple(levels), indicators, closed=indicators == len(counts))


def fit_effects(
    levels: int, codes: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> tuple[Effects, Effects]:
    """Random intercepts, shrunk by their estimated variance.

    Args:
        levels: How many there are. The code `levels` stands for any other.
        codes: Each row's level.
        residuals: What the other columns leave of each row's target.
        folds: Each row's fold.

    Returns:
        The effects of each level, and those of each training row. A row's come from the other
        folds: with its own target among its inputs, the net would trust them more than new rows
            deserve.
    """

    def totals(rows: np.ndarray) -> _Totals:
        counts = np.bincount(codes[rows], minlength=levels + 1)
        return _Totals(counts, np.bincount(codes[rows], residuals[rows], minlength=levels + 1))

    known = codes < levels
    everything = totals(known)
    means = everything.sums / np.maximum(everything.counts, 1)
    within = np.sum((residuals - means[codes])[known] ** 2) / (known.sum() - levels) + _LEAST_WITHIN
    between = max(np.mean(residuals[known] ** 2) - within, _LEAST_BETWEEN * within)
    unit = residuals.std()

    def shrunk(totals: _Totals) -> Effects:
        precision = totals.counts + within / between
        return Effects(totals.sums / precision / unit, np.sqrt(within / precision) / unit)

    own = Effects(*np.empty((2, len(codes))))
    for number in np.unique(folds):
        inside = folds == number
        others = shrunk(totals(known & ~inside))
        own.means[inside] = others.means[codes[inside]]
        own.sds[inside] = others.sds[codes[inside]]
    return shrunk(everything), own
