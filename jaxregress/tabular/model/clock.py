"""The time column, which tells how many rows ahead a prediction is."""

from typing import NamedTuple

import numpy as np

from jaxregress.tables.table import Table
from jaxregress.tabular.model.encoding import microseconds


class Latest(NamedTuple):
    """The times of the last rows that were learnt."""

    time: float
    rows: int  # how many had that time
    before: float  # the time of the row before those


class Clock(NamedTuple):
    """A column of times, and their rhythm in training."""

    position: int  # in the table
    step: float  # the typical one, from a time to the next
    rows_per_step: float
    span: float  # of the training times
    slack: float  # rows in order may step back this far, when the clocks change
    trained: Latest

    def times(self, table: Table) -> np.ndarray:
        """Each row's time as a number; NaN where it is missing."""
        return as_times(table.columns[self.position])

    def order(self, times: np.ndarray) -> np.ndarray | None:
        """The rows by time, with those that have none first; None if they are in order."""
        if not (np.fmax.accumulate(times) - times > self.slack).any():
            return None
        return np.nan_to_num(times, nan=-np.inf).argsort(kind="stable")

    def horizons(self, latest: Latest, times: np.ndarray, usual: float) -> np.ndarray:
        """How many rows each time lies after the latest.

        Where several rows share a time, that leaves a range, and the `usual` horizon decides.
        """
        if latest.rows == 1 and latest.time - latest.before > self.span:
            latest = latest._replace(time=latest.before)  # a mistyped date, unless more follow
        steps = (times - latest.time) / self.step
        learnt = min(latest.rows, self.rows_per_step)
        first = steps * self.rows_per_step - learnt + 1
        within = np.clip(usual, first, first + self.rows_per_step - 1)
        return np.where(np.isnan(times), usual, np.maximum(within, 1))


def as_times(column: np.ndarray) -> np.ndarray:
    """Dates or numbers, as floats."""
    return microseconds(column) if column.dtype.kind == "M" else np.asarray(column, float)


def advanced(latest: Latest, times: np.ndarray) -> Latest:
    """The latest times, once rows with these have been learnt in this order."""
    times = times[~np.isnan(times)]
    if not len(times):
        return latest
    time = float(times[-1])
    if len(others := np.flatnonzero(times != time)):
        return Latest(time, len(times) - 1 - int(others[-1]), float(times[others[-1]]))
    if time == latest.time:
        return latest._replace(rows=latest.rows + len(times))
    return Latest(time, len(times), latest.time)
