"""Choose the held-out rows on which training stops and intervals are calibrated."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxregress.core import checks
from jaxregress.training.rows import Split, check_splits

FOLDS = 6
# A large table needs fewer nets, and can spare each of them all but a tenth of its rows.
LARGE_ROWS = 4000
LARGE_FOLDS = 4
LARGE_PARTS = 10
MAX_SCORED_ROWS = 24_000  # more would not change when training stops, or the calibration
_BLOCKS_PER_FOLD = 2  # so that each fold sees early and late rows


class Folds(NamedTuple):
    """Two partitions of the same held-out rows, so that each row is predicted by two nets."""

    method: str  # "random", "blocks", "groups" or "splitter"
    partitions: tuple[list[Split], list[Split]]
    labels: np.ndarray  # a fold for every row, held out or not
    independent: float = math.inf  # how many groups there are, if rows are held out in groups


def planner(
    cv: Any, X: Any, y: Any, groups: np.ndarray | None
) -> Callable[[np.ndarray, np.random.Generator], Folds | None]:
    """A function from the rows that are kept to their folds; None leaves the choice to the data."""
    if groups is not None and groups.dtype == object:
        groups = groups.astype(str)
    if cv is not None and not isinstance(cv, str):
        from sklearn.model_selection import GroupKFold, check_cv

        grouped = groups is not None and isinstance(cv, Integral)
        splits = list((GroupKFold(cv) if grouped else check_cv(cv)).split(X, y, groups))
        return lambda kept, _: splitter_folds(splits, kept)
    checks.one_of("cv, if not a splitter,", cv, (None, "random", "blocks"))
    if cv == "blocks" and groups is not None:
        raise ValueError("cv='blocks' would cut through groups; leave cv out, or give a splitter")
    if cv == "blocks":
        return lambda kept, rng: block_folds(kept.sum(), rng)
    if groups is not None:
        return lambda kept, rng: random_folds(kept.sum(), rng, groups[kept])
    return lambda kept, rng: None if cv is None else random_folds(kept.sum(), rng)


def random_folds(rows: int, rng: np.random.Generator, groups: np.ndarray | None = None) -> Folds:
    """Deal rows, or whole groups of them, to the folds."""
    unit = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    units = unit.max() + 1
    if units < 2:
        raise ValueError("groups must have at least 2 different values")
    count = LARGE_FOLDS if units >= LARGE_ROWS else min(FOLDS, units)
    first = rng.permutation(units) % (LARGE_PARTS if units >= LARGE_ROWS else count)
    second = first.copy()
    second[first < count] = rng.permutation(first[first < count])
    method = "random" if groups is None else "groups"
    return _from_labels(method, [first[unit], second[unit]], count, rng)._replace(independent=units)


def block_folds(rows: int, rng: np.random.Generator) -> Folds:
    """Each fold is two stretches of rows. The second partition is shifted by half a stretch."""
    count = min(FOLDS, rows)
    blocks = min(_BLOCKS_PER_FOLD * count, rows)
    shifts = 0, rows // (2 * blocks)
    labels = [(np.arange(rows) + shift) % rows * blocks // rows % count for shift in shifts]
    return _from_labels("blocks", labels, count, rng)


def splitter_folds(given: list[Any], kept: np.ndarray) -> Folds:
    """A splitter's folds over all rows, renumbered for the rows that are `kept`."""
    number = kept.cumsum() - 1
    renumbered = (
        Split(*(number[rows[kept[rows]]] for rows in split))
        for split in check_splits(given, len(kept))
    )
    splits = [split for split in renumbered if len(split.training) and len(split.held_out)]
    if not splits:
        raise ValueError("cv has no fold with a target in both its training and held-out rows")
    labels = np.full(kept.sum(), len(splits))
    for label, split in enumerate(splits):
        labels[split.held_out] = label
    return Folds("splitter", (splits, splits), labels)


def _from_labels(
    method: str, labels: list[np.ndarray], count: int, rng: np.random.Generator
) -> Folds:
    """Folds 0 to count - 1 are held out in turn. Of very many rows, only a sample is scored."""
    pool = labels[0] < count
    scored = rng.random(len(pool)) * pool.sum() < MAX_SCORED_ROWS

    def partition(labels: np.ndarray) -> list[Split]:
        return [
            Split(np.flatnonzero(labels != fold), np.flatnonzero((labels == fold) & scored))
            for fold in range(count)
        ]

    first, second = map(partition, labels)
    return Folds(method, (first, second), labels[0])
