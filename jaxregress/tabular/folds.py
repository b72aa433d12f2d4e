"""Choose the held-out rows on which training stops and intervals are calibrated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxregress.core import checks
from jaxregress.sweeps import check_splits
from jaxregress.tabular.table import Table, is_sorted

FOLDS = 6
LARGE_ROWS, LARGE_FOLDS = 4000, 4  # a large table trains fewer nets, each without a tenth of it
MAX_SCORED_ROWS = 24_000

Split = tuple[np.ndarray, np.ndarray]


class Folds(NamedTuple):
    """Two partitions of the same held-out rows, so that each row is predicted by two nets."""

    method: str  # "random", "blocks", "groups" or "splitter"
    partitions: tuple[list[Split], list[Split]]  # of (training rows, held-out rows)
    labels: np.ndarray  # a fold for every row, held out or not


def planner(
    cv: Any, X: Any, y: Any, groups: np.ndarray | None
) -> Callable[[np.ndarray, np.random.Generator], Folds | None]:
    """A function from the rows that are kept to their folds; None leaves the choice to the data."""
    if groups is not None and groups.dtype == object:
        groups = groups.astype(str)
    if cv is not None and not isinstance(cv, str):
        from sklearn.model_selection import GroupKFold, check_cv

        splitter = GroupKFold(cv) if groups is not None and isinstance(cv, int) else check_cv(cv)
        splits = list(splitter.split(X, y, groups))
        return lambda kept, _: splitter_folds(splits, kept)
    checks.one_of("cv, if not a splitter,", cv, (None, "random", "blocks"))
    if cv == "blocks" and groups is not None:
        raise ValueError("cv='blocks' would cut through groups; leave cv out, or give a splitter")
    if cv == "blocks":
        return lambda kept, rng: block_folds(kept.sum(), rng)
    if groups is not None:
        return lambda kept, rng: random_folds(kept.sum(), rng, groups[kept])
    return lambda kept, rng: None if cv is None else random_folds(kept.sum(), rng)


def _from_labels(method: str, labels: list[np.ndarray], count: int, rng: Any) -> Folds:
    """Folds 0 to count - 1 are held out in turn. Of very many rows, only a sample is scored."""
    pool = labels[0] < count
    scored = rng.random(len(pool)) * pool.sum() < MAX_SCORED_ROWS
    first, second = (
        [(np.flatnonzero(each != k), np.flatnonzero((each == k) & scored)) for k in range(count)]
        for each in labels
    )
    return Folds(method, (first, second), labels[0])


def random_folds(rows: int, rng: np.random.Generator, groups: np.ndarray | None = None) -> Folds:
    """Deal rows, or whole groups of them, to the folds."""
    unit = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    units = unit.max() + 1
    if units < 2:
        raise ValueError("groups must have at least 2 different values")
    count, parts = (LARGE_FOLDS, 10) if units >= LARGE_ROWS else (min(FOLDS, units),) * 2
    first = rng.permutation(units) % parts
    second = first.copy()
    second[first < count] = rng.permutation(first[first < count])
    return _from_labels(
        "random" if groups is None else "groups", [first[unit], second[unit]], count, rng
    )


def block_folds(rows: int, rng: np.random.Generator) -> Folds:
    """Each fold is two stretches of rows. The second partition is shifted by half a stretch."""
    count = min(FOLDS, rows)
    blocks = min(2 * count, rows)
    shifts = 0, rows // (2 * blocks)
    labels = [(np.arange(rows) + shift) % rows * blocks // rows % count for shift in shifts]
    return _from_labels("blocks", labels, count, rng)


def splitter_folds(splits: list[Split], kept: np.ndarray) -> Folds:
    """A splitter's folds over all rows, renumbered for the rows that are `kept`."""
    number = kept.cumsum() - 1
    splits = [(number[a[kept[a]]], number[b[kept[b]]]) for a, b in check_splits(splits, len(kept))]
    splits = [split for split in splits if len(split[0]) and len(split[1])]
    if not splits:
        raise ValueError("cv has no fold with a target in both its training and held-out rows")
    labels = np.full(kept.sum(), len(splits))
    for label, (_, held_out) in enumerate(splits):
        labels[held_out] = label
    return Folds("splitter", (splits, splits), labels)


def copies(table: Table, y: np.ndarray) -> np.ndarray | None:
    """Group identical rows, if the table is mostly copies: a copy in training is a leaked answer.

    Rows that repeat only because their inputs take few values are left apart.
    """
    if len(np.unique(y)) > 0.6 * len(y):
        return None
    inputs = np.zeros(len(y), np.int64)
    for column in table.columns:
        if column.dtype == object:
            numbers = {value: number for number, value in enumerate(column)}
            column = np.array([numbers[value] for value in column])
        codes = np.unique(column, return_inverse=True)[1]
        distinct, inputs = np.unique(inputs * len(y) + codes, return_inverse=True)
        if len(distinct) > 0.6 * len(y):
            return None
    codes = np.unique(y, return_inverse=True)[1]
    rows, groups = np.unique(inputs * len(y) + codes, return_inverse=True)
    return groups if len(distinct) >= max(30, 0.9 * len(rows)) else None


def in_date_order(table: Table) -> bool:
    dates = (
        c[~np.isnat(c)]
        for c, kind in zip(table.columns, table.kinds, strict=True)
        if kind == "date"
    )
    return any(len(d) > 1 and d[0] != d[-1] and is_sorted(d) for d in dates)


def neighbours_alike(y: np.ndarray, rows: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether the targets of adjacent rows tell what a net misses, as they do in a time series.

    `y` is standardised, and `predicted` holds the net's predictions of the held-out `rows`. A table
    that is merely sorted, by an input or by its target, is fine in random folds.
    """
    inner = (rows > 0) & (rows < len(y) - 1)
    rows, predicted = rows[inner], predicted[inner]
    if len(rows) < 30 or is_sorted(y) or np.mean((y[rows] - predicted) ** 2) < 1e-3:
        return False
    hints = (y[rows - 1] + y[rows + 1]) / 2 - predicted
    ranks = [values.argsort().argsort() for values in (hints, y[rows] - predicted)]
    threshold = 0.25 if np.corrcoef(y[1:], y[:-1])[0, 1] > 0.8 else 0.4
    return bool(np.corrcoef(ranks)[0, 1] > max(threshold, 3.5 / np.sqrt(len(rows))))
