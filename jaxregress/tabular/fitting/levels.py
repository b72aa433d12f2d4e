"""Learn a category's levels and, where they are many, each one's effect on the target."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.tables.names import level
from jaxregress.tabular.model.categories import Category, Effects, own_level

MAX_INDICATORS = 32  # a column with more levels is described by their effects
COMMON_LEVELS = 16  # this many of them still keep an indicator,
COMMON_ROWS = 30  # if they have the rows for a net to learn from it
FALSE_SPLITS = 0.001  # the chance that a column's mere spellings are taken for different levels
FALSE_GROUPS = 0.01  # and that levels without any effect are taken to differ

_LEAST_WITHIN = 1e-12  # for a target that its levels explain exactly
_LEAST_BETWEEN = 1e-3  # of the variance within levels, for a category without any effect


class _Totals(NamedTuple):
    """Of the residuals in each level."""

    counts: np.ndarray
    sums: np.ndarray


def fit_levels(position: int, column: np.ndarray, apart: Collection[str] = ()) -> Category:
    """The levels that repeat. A column that is constant, or all distinct, has none.

    The spellings in `apart` are levels of their own; all others that fold alike are one.
    """
    counts: Counter[str] = Counter()
    for label, count in Counter(column.tolist()).items():
        counts[own_level(label) if label and label.strip() in apart else level(label)] += count
    if len(counts) == 1:
        return Category(position, (), 0)
    levels = sorted((v for v, count in counts.items() if count > 1), key=lambda v: (-counts[v], v))
    indicators = len(levels)
    if len(counts) > MAX_INDICATORS:
        indicators = sum(counts[name] >= COMMON_ROWS for name in levels[:COMMON_LEVELS])
    return Category(position, tuple(levels), indicators)


def spellings_apart(
    column: np.ndarray, declared: bool, residuals: Callable[[], np.ndarray]
) -> set[str]:
    """The spellings that must not be merged with those that fold alike, as Aa with AA.

    Each is compared with the main spelling of its level: the blank, or else the commonest.

    Args:
        column: Each row's label.
        declared: Whether the user called the column a category. Then all spellings are kept apart.
        residuals: Gives what other columns leave of each row's target. Otherwise a spelling is kept
            apart if these show that it differs.
    """
    labels = column.tolist()
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).items():
        counts[(label or "").strip()] += count
    groups = defaultdict(list)
    for spelling in sorted(counts, key=lambda s: (s != "", -counts[s], s)):
        groups[level(spelling)].append(spelling)
    rivals = {other: main for main, *others in groups.values() for other in others}
    if declared or not rivals:
        return set(rivals)

    numbers = {spelling: number for number, spelling in enumerate(counts)}
    codes = np.array([numbers[(label or "").strip()] for label in labels])
    sizes = np.bincount(codes)
    means = np.bincount(codes, residuals()) / sizes
    within = np.sum((residuals() - means[codes]) ** 2) / max(len(codes) - len(sizes), 1)
    threshold = -special.stdtrit(max(len(codes) - len(sizes), 1), FALSE_SPLITS / 2 / len(rivals))

    def differ(first: int, second: int) -> bool:
        error = np.sqrt(within * (1 / sizes[first] + 1 / sizes[second]))
        return (
            min(sizes[first], sizes[second]) > 1
            and abs(means[first] - means[second]) > threshold * error
        )

    return {other for other, main in rivals.items() if differ(numbers[other], numbers[main])}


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


def share_between(codes: np.ndarray, residuals: np.ndarray) -> float:
    """The share of the variance that lies between levels; 0 unless an F test shows any."""
    counts = np.bincount(codes)
    means = np.bincount(codes, residuals) / counts
    between_df = len(counts) - 1
    within_df = len(codes) - len(counts)
    within = np.sum((residuals - means[codes]) ** 2) / within_df + _LEAST_WITHIN
    ratio = counts @ (means - residuals.mean()) ** 2 / between_df / within
    shown = special.fdtrc(between_df, within_df, ratio) < FALSE_GROUPS
    return float(1 - within / residuals.var()) if shown else 0.0


def shared_between_folds(codes: np.ndarray, folds: np.ndarray) -> float:
    """The share of the rows whose level also occurs in another fold."""
    pairs = np.unique(codes * (folds.max() + 1) + folds)
    return float(np.mean(np.bincount(pairs // (folds.max() + 1))[codes] > 1))
