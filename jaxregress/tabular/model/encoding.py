"""Turn a table's columns into a net's inputs, each on a scale of about 1."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.core import sizes, xp_numpy
from jaxregress.tables.names import level
from jaxregress.tables.table import Table
from jaxregress.tabular.model.categories import Category, Effects

_CHUNK_CELLS = 2**21  # bounds the float64 scratch space
_WEEK = 7 * 86_400e6  # in microseconds
_ROUNDING = 1e-5  # a value this near the training range, in its sd, is a training value in float32


class Date(NamedTuple):
    """A column of dates. It gives the time, then a sine and a cosine for each cycle."""

    position: int  # in the table
    periods: tuple[float, ...]  # of its cycles, in microseconds
    decimals: int  # the cycles are rounded, so that one day of the week is one value

    def measures(self, table: Table) -> list[np.ndarray]:
        """The column's measures, for these rows."""
        time = microseconds(table.columns[self.position])
        angles = [2 * np.pi * (time % period) / period for period in self.periods]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return [time, *(np.round(wave, self.decimals) for wave in waves)]


class Scaling(NamedTuple):
    """(asinh((x - median) / spread) - centre) / scale, with an entry for each measure.

    That is linear for usual values, and logarithmic for wild ones.
    """

    median: np.ndarray
    spread: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray  # the training range, after scaling
    high: np.ndarray
    clock: np.ndarray  # whether it measures time, and so is held at the edge of that range
    has_gaps: np.ndarray  # whether it was sometimes missing, and so has an indicator


class Encoded(NamedTuple):
    """Rows as a net takes them, with what training never saw in them."""

    x: np.ndarray  # (rows, width)
    inside: np.ndarray  # (rows, measures): each measure, held within its training range
    beyond: np.ndarray  # (rows, measures): and what that takes off it
    unknown: np.ndarray  # (rows, units): whether it is a first gap, or a new level


class Placed(NamedTuple):
    """A category, with the inputs that it fills."""

    category: Category
    effects: range
    indicators: range


@dataclass(frozen=True)
class Encoder:
    """Inputs are, in order: measures, the effects of levels, and indicators of gaps and levels.

    Measures are the number columns, then what each date gives.
    """

    numbers: tuple[int, ...]  # positions in the table
    dates: tuple[Date, ...]
    categories: tuple[Category, ...]
    scaling: Scaling

    @cached_property
    def measures(self) -> int:
        """How many inputs are measures."""
        return len(self.scaling.median)

    @cached_property
    def continuous(self) -> int:
        """How many inputs come before the indicators."""
        with_effects = sum(category.has_effects for category in self.categories)
        return self.measures + len(Effects._fields) * with_effects

    @cached_property
    def width(self) -> int:
        """How many inputs there are. A table that tells nothing has one, which is always 0."""
        levels = sum(category.indicators for category in self.categories)
        return max(1, self._gaps.stop + levels)

    @cached_property
    def layout(self) -> list[Placed]:
        """Where each category's inputs are."""
        layout = []
        effects = range(self.measures)
        indicators = range(self._gaps.stop)
        for category in self.categories:
            effects = _after(effects, len(Effects._fields) * category.has_effects)
            indicators = _after(indicators, category.indicators)
            layout.append(Placed(category, effects, indicators))
        return layout

    def units(self) -> list[list[int]]:
        """The inputs of each measure, and then of each category."""
        of_categories = [[*placed.effects, *placed.indicators] for placed in self.layout]
        return [[measure] for measure in range(self.measures)] + of_categories

    def positions(self) -> list[int]:
        """The position in the table of the column behind each unit."""
        dated = [d.position for d in self.dates for _ in range(1 + 2 * len(d.periods))]
        return [*self.numbers, *dated, *(category.position for category in self.categories)]

    def slow_measures(self) -> list[int]:
        """The clocks, and the cycles that are longer than a week."""
        slow = [False] * len(self.numbers)
        for date in self.dates:
            slow += [True, *np.repeat(np.array(date.periods) > _WEEK, 2)]
        return np.flatnonzero(np.array(slow, bool) | self.scaling.clock).tolist()

    def encode(self, table: Table) -> np.ndarray:
        """The inputs of any number of rows, in float32."""
        x = np.empty((table.rows, self.width), np.float32)
        for rows in sizes.chunks(table.rows, max(1, _CHUNK_CELLS // self.width)):
            x[rows] = self.examine(table.take(rows)).x
        return x

    def examine(self, table: Table) -> Encoded:
        """The inputs of some rows, in float64, with all that is unfamiliar in them."""
        scaling = self.scaling
        values = self._read_measures(table)
        missing = np.isnan(values)
        bent = np.arcsinh(np.where(missing, 0, values - scaling.median) / scaling.spread)
        scaled = (bent - scaling.centre) / scaling.scale
        inside = xp_numpy.clip(scaled, scaling.low, scaling.high)
        beyond = scaled - inside

        x = np.zeros((table.rows, self.width))
        x[:, : self.measures] = np.where(scaling.clock, inside, scaled)
        x[:, self._gaps] = missing[:, scaling.has_gaps]
        new_levels = [self._fill_levels(x, table, placed) for placed in self.layout]
        unknown = np.column_stack([missing & ~scaling.has_gaps, *new_levels])
        return Encoded(x, inside, beyond * (abs(beyond) > _ROUNDING), unknown)

    def new_levels(self, table: Table, rows: Encoded) -> np.ndarray:
        """A number for each row, which is equal where the first new level is; 0 without any."""
        numbers = np.zeros(table.rows)
        for unit, category in reversed(list(enumerate(self.categories, self.measures))):
            for row in np.flatnonzero(rows.unknown[:, unit]):
                label = f"{unit} {level(table.columns[category.position][row])}"
                numbers[row] = 1 + zlib.crc32(label.encode(errors="replace"))
        return numbers

    def as_new(self, x: np.ndarray, units: Sequence[int]) -> np.ndarray:
        """A copy of some inputs, as if the level were new in each of these units' categories."""
        x = x.copy()
        for unit in units:
            category, effects, indicators = self.layout[unit - self.measures]
            x[:, indicators] = 0
            if category.effects is not None:
                x[:, effects] = [values[-1] for values in category.effects]
        return x

    @cached_property
    def _gaps(self) -> slice:
        return slice(self.continuous, self.continuous + int(self.scaling.has_gaps.sum()))

    def _read_measures(self, table: Table) -> np.ndarray:
        if isinstance(table.columns, np.ndarray):
            return table.columns.take(self.numbers, axis=0).T
        columns = [table.columns[position] for position in self.numbers]
        columns += [measure for date in self.dates for measure in date.measures(table)]
        return np.array(columns).reshape(len(columns), table.rows).T

    def _fill_levels(self, x: np.ndarray, table: Table, placed: Placed) -> np.ndarray:
        """Write a category into `x`, and return which rows' levels are new."""
        category, effects, indicators = placed
        codes = category.codes(table.columns[category.position])
        if category.effects is not None:
            x[:, effects] = np.column_stack([values[codes] for values in category.effects])
        shown = np.flatnonzero(codes < category.indicators)
        x[shown, indicators.start + codes[shown]] = 1
        return codes == len(category.levels)


def microseconds(dates: np.ndarray) -> np.ndarray:
    """Since 1970, as floats; NaN where a date is missing."""
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def _after(earlier: range, length: int) -> range:
    return range(earlier.stop, earlier.stop + length)
