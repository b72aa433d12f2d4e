"""Find the column that tells the time, and learn its rhythm."""

from numbers import Integral
from typing import Any

import numpy as np

from jaxregress.tables.names import find
from jaxregress.tables.table import Table
from jaxregress.tables.zones import CLOCK_CHANGE
from jaxregress.tabular.fitting import order
from jaxregress.tabular.model.clock import Clock, Latest, as_times


def fit_clock(table: Table, time: Any) -> Clock | None:
    """The clock that the estimator's parameter `time` asks for; None if no column is one."""
    if time is None:
        return None
    position = order.ordering_date(table) if time == "auto" else _position(table, time)
    if position is None:
        return None
    times = as_times(table.columns[position])
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 2:
        return None
    zoned = bool(table.schema.columns[position].zone)
    return Clock(
        position=position,
        step=float(np.median(np.diff(distinct))),
        rows_per_step=float(np.median(counts)),
        span=float(distinct[-1] - distinct[0]),
        slack=float(zoned * CLOCK_CHANGE / np.timedelta64(1, "us")),
        trained=Latest(float(distinct[-1]), int(counts[-1]), float(distinct[-2])),
    )


def _position(table: Table, time: Any) -> int:
    names = table.schema.names
    if isinstance(time, bool) or not isinstance(time, str | Integral):
        raise ValueError(f"time must be 'auto', None or a column, got {time!r}")
    position = find(str(time), names)
    if table.schema.kinds[position] == "category":
        raise ValueError(f"time needs numbers or dates, but column {names[position]!r} is text")
    return position
