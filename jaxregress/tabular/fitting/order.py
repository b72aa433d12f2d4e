"""Signs that rows are not independent, so that random folds would flatter a model."""

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.tables.table import Table, is_sorted
from jaxregress.tables.zones import CLOCK_CHANGE
from jaxregress.tabular.fitting.scales import trimmed

_LONG_SERIES = np.timedelta64(1, "D")

_MOSTLY_COPIES = 0.6  # a table is, if at most this share of its rows is distinct
_TELLING_INPUTS = 0.9  # and if nearly every distinct row has inputs of its own
_LEAST_ROWS = 30  # fewer distinct rows, or held-out ones, show nothing

_LEAST_RANKS = 10  # fewer rows could be in their targets' order by chance
_SPARSEST_RANKS = 10  # a sample of a numbered table keeps at least one number in this many
_UNEVEN = 0.25  # neighbouring steps of sorted draws differ by half their sum, in the median

_LEAST_SERIES = 10  # make a panel,
_LONGEST_SERIES = 100  # if they average at most this many rows,
_BREAK = 2.0  # and the target's squared steps are this much larger between them than within

_EXACT_FIT = 1e-3  # a mean squared error so small that nothing is left for neighbours to tell
_SHUFFLED = 0.1  # adjacent targets correlate less than this in a table without order
_SMOOTH = 0.8  # and more than this in a smooth series, where weaker evidence will do
_TELLING_IF_SMOOTH = 0.25  # rank correlations between a net's errors and its neighbours' hints
_TELLING = 0.4
_STANDARD_ERRORS = 3.5  # by which that correlation must exceed chance


def ordering_date(table: Table) -> int | None:
    """The position of the finest column of dates that only rises, or only falls."""
    distinct = {}
    for position, (column, meaning) in enumerate(
        zip(table.columns, table.schema.columns, strict=True)
    ):
        dates = column[~np.isnat(column)] if meaning.kind == "date" else column[:0]
        if len(dates) < 2 or dates[0] == dates[-1]:
            continue
        # Local time steps back when the clocks do, which only a long series can have met.
        changes = meaning.zone and np.ptp(dates) > _LONG_SERIES
        if is_sorted(dates, CLOCK_CHANGE if changes else 0):
            distinct[position] = np.count_nonzero(np.diff(dates))
    return max(distinct, key=distinct.__getitem__, default=None)


def is_a_rank(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column of numbers is the row number of a table that was sorted by its target.

    It then only counts the smaller targets. Unlike a series that grows, sorted targets take steps
    of very uneven size.
    """
    numbers = len(column) >= _LEAST_RANKS and not (column % 1 != 0).any()
    if not numbers or np.ptp(column) > _SPARSEST_RANKS * len(column):
        return False
    order = column.argsort()
    if not np.diff(column[order]).all() or not is_sorted(y[order]) or not np.ptp(y):
        return False
    steps = abs(np.diff(y[order]) / np.diff(column[order]))
    both = steps[1:] + steps[:-1]
    unevenness = np.divide(abs(np.diff(steps)), both, np.ones_like(both), where=both > 0)
    return bool(np.median(unevenness) > _UNEVEN)


def copies(table: Table, y: np.ndarray) -> np.ndarray | None:
    """Group identical rows, if the table is mostly copies: a copy in training is a leaked answer.

    Rows that repeat only because their inputs take few values are left apart.
    """
    most = _MOSTLY_COPIES * len(y)
    if len(np.unique(y)) > most:
        return None
    inputs = np.zeros(len(y), np.int64)
    for column in table.columns:
        inputs = _subdivide(inputs, column)
        if inputs.max() + 1 > most:
            return None
    groups = _subdivide(inputs, y)
    telling = inputs.max() + 1 >= max(_LEAST_ROWS, _TELLING_INPUTS * (groups.max() + 1))
    return groups if telling else None


def neighbours_alike(y: np.ndarray, rows: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether a net errs in the direction of the adjacent rows' targets, as in a time series.

    A table that is merely sorted, by an input or by its target, is fine in random folds.

    Args:
        y: All the targets, standardised.
        rows: The held-out rows.
        predicted: The net's predictions of those.
    """
    inner = (rows > 0) & (rows < len(y) - 1)
    rows = rows[inner]
    errors = y[rows] - predicted[inner]
    if len(rows) < _LEAST_ROWS or is_sorted(y) or np.mean(errors**2) < _EXACT_FIT:
        return False
    usual = trimmed(y)
    smoothness = np.mean((usual[1:] - usual.mean()) * (usual[:-1] - usual.mean())) / usual.var()
    if smoothness < _SHUFFLED:
        return False
    hints = (y[rows - 1] + y[rows + 1]) / 2 - predicted[inner]
    telling = _TELLING_IF_SMOOTH if smoothness > _SMOOTH else _TELLING
    chance = _STANDARD_ERRORS / np.sqrt(len(rows))
    return bool(scipy.stats.spearmanr(hints, errors).statistic > max(telling, chance))


def is_a_panel(table: Table, y: np.ndarray) -> bool:
    """Whether the rows are many short, separate series, each with its own level of a category.

    Their neighbours are alike too, but blocks would hide from the nets what each level tells.
    """
    jumps = np.diff(y) ** 2
    for column, kind in zip(table.columns, table.schema.kinds, strict=True):
        ends = column[1:] != column[:-1] if kind == "category" else np.zeros(0, bool)
        series = ends.sum() + 1
        many = max(_LEAST_SERIES, len(y) / _LONGEST_SERIES) <= series < len(y)
        if (
            many
            and series == len(set(column))
            and jumps[ends].mean() > _BREAK * jumps[~ends].mean()
        ):
            return True
    return False


def _subdivide(groups: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Split numbered groups of rows wherever a column differs."""
    if column.dtype == object:
        numbers = {value: number for number, value in enumerate(column)}
        column = np.array([numbers[value] for value in column])
    codes = np.unique(column, return_inverse=True)[1]
    return np.unique(groups * len(groups) + codes, return_inverse=True)[1]
