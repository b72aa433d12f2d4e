"""Categories as indicators and, where levels are many, as their effect on the target."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxregress.tabular.names import fold

MAX_INDICATORS = 32  # a column with more levels is described by their effects
COMMON_LEVELS, COMMON_ROWS = 16, 30  # and this many levels, if this frequent, keep an indicator


@dataclass(frozen=True)
class Category:
    """Levels that occur at least twice, commonest first. A missing value is the level ""."""

    position: int
    levels: tuple[str, ...]
    indicators: int  # how many of the levels have one
    closed: bool  # training had no other level, so a new one is a surprise
    effects: np.ndarray | None = None  # (levels + 1, 2): effect and its sd; the last is for others

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def codes(self, column: np.ndarray) -> np.ndarray:
        """Each row's level; len(levels) for any other."""
        values, other = column.tolist(), len(self.levels)
        codes = {value: self._positions.get(fold(value or ""), other) for value in set(values)}
        return np.fromiter(map(codes.__getitem__, values), np.intp, len(values))

    @property
    def has_effects(self) -> bool:
        return len(self.levels) > self.indicators


def fit_levels(position: int, column: np.ndarray) -> Category:
    counts: Counter[str] = Counter()
    for value, count in Counter(column.tolist()).items():
        counts[fold(value or "")] += count
    levels = sorted((v for v, count in counts.items() if count > 1), key=lambda v: (-counts[v], v))
    closed = len(levels) == len(counts)
    if len(counts) == 1:
        return Category(position, (), 0, closed=False)
    indicators = len(levels)
    if len(counts) > MAX_INDICATORS:
        indicators = sum(counts[level] >= COMMON_ROWS for level in levels[:COMMON_LEVELS])
    return Category(position, tuple(levels), indicators, closed and indicators == len(levels))


def fit_effects(
    category: Category, codes: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> tuple[Category, np.ndarray]:
    """Add the levels' effects, and return the training rows' own: each from the other folds.

    Effects are random intercepts, shrunk by their estimated variance. A row's own target must stay
    out of its input, or the net would trust the effects more than new rows deserve.
    """
    size = len(category.levels) + 1

    def totals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.bincount(codes[rows], None, size), np.bincount(codes[rows], residuals[rows], size)

    known = codes < size - 1
    counts, sums = totals(known)
    means = sums / np.maximum(counts, 1)
    within = np.sum((residuals - means[codes])[known] ** 2) / (known.sum() - size + 1) + 1e-12
    between = max(np.mean(residuals[known] ** 2) - within, 1e-3 * within)

    def shrunk(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        precision = counts + within / between
        return np.column_stack([sums / precision, np.sqrt(within / precision)]) / residuals.std()

    own = np.empty((len(codes), 2))
    for number in np.unique(folds):
        inside = folds == number
        own[inside] = shrunk(*totals(known & ~inside))[codes[inside]]
    return replace(category, effects=shrunk(counts, sums)), own
