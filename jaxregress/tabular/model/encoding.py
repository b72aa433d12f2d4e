"""Turn a table's columns into a net's inputs, each on a scale of about 1."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.core import sizes, xp_numpy
from jaxregress.tables.table import Table
from jaxregress.tabular.model.categories import Category, Effects

_CHUNK_CELLS = 2**21  # bounds the float64 scratch space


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


class Doubt(NamedTuple):
    """The variance to add for what training never saw, beside the target's own variance of 1."""

    far: float  # at this fourth power of the distance from the training range, half of 1 is added
    late: float  # at this squared distance past a clock's range, half of `surprise` is added
    surprise: float  # times the column's importance: for a new level, or a clock far past its range
    most: float


class Encoded(NamedTuple):
    """Rows as a net takes them."""

    x: np.ndarray  # (rows, width)
    doubt: np.ndarray  # (rows,): variance to add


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
    doubt: Doubt
    importance: np.ndarray  # of each measure, then each category: the target variance that it moves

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
        """The inputs behind each entry of `importance`."""
        of_categories = [[*placed.effects, *placed.indicators] for placed in self.layout]
        return [[measure] for measure in range(self.measures)] + of_categories

    def used(self) -> set[int]:
        """The positions of the columns that have any effect."""
        dated = (date.position for date in self.dates)
        return {*self.numbers, *dated, *(category.position for category in self.categories)}

    def encode(self, table: Table, dtype: type = np.float32) -> Encoded:
        """The rows' inputs, and the doubt about each row."""
        x: np.ndarray = np.zeros((table.rows, self.width), dtype)
        doubt = np.empty(table.rows)
        chunks = sizes.chunks(table.rows, max(1, _CHUNK_CELLS // self.width))
        for rows in chunks:
            part = table if len(chunks) == 1 else table.take(rows)
            doubt[rows] = self._fill_measures(x[rows], part) + self._fill_levels(x[rows], part)
        return Encoded(x, np.minimum(doubt, self.doubt.most))

    @cached_property
    def _gaps(self) -> slice:
        return slice(self.continuous, self.continuous + int(self.scaling.has_gaps.sum()))

    def _read_measures(self, table: Table) -> np.ndarray:
        if isinstance(table.columns, np.ndarray):
            return table.columns.take(self.numbers, axis=0).T
        columns = [table.columns[position] for position in self.numbers]
        columns += [measure for date in self.dates for measure in date.measures(table)]
        return np.array(columns).reshape(len(columns), table.rows).T

    def _fill_measures(self, x: np.ndarray, table: Table) -> np.ndarray:
        """Write the measures and their gaps into `x`, and return the doubt that they cause."""
        scaling = self.scaling
        values = self._read_measures(table)
        missing = np.isnan(values)
        bent = np.arcsinh(np.where(missing, 0, values - scaling.median) / scaling.spread)
        scaled = (bent - scaling.centre) / scaling.scale
        inside = xp_numpy.clip(scaled, scaling.low, scaling.high)
        x[:, : self.measures] = np.where(scaling.clock, inside, scaled)
        x[:, self._gaps] = missing[:, scaling.has_gaps]

        # Far out, be as unsure as if the inputs said nothing. A clock past its range, or a first
        # gap, costs what that column usually tells.
        beyond = (scaled - inside) ** 2
        far = (beyond @ ~scaling.clock) ** 2
        late = self.doubt.surprise * scaling.clock * beyond / (beyond + self.doubt.late)
        unknown = late + (missing & ~scaling.has_gaps)
        return far / (far + self.doubt.far) + unknown @ self.importance[: self.measures]

    def _fill_levels(self, x: np.ndarray, table: Table) -> np.ndarray | float:
        """Write the categories into `x`, and return the doubt that new levels cause."""
        doubt: np.ndarray | float = 0.0
        for unit, (category, effects, indicators) in enumerate(self.layout, self.measures):
            codes = category.codes(table.columns[category.position])
            if category.effects is not None:
                x[:, effects] = np.column_stack([values[codes] for values in category.effects])
            shown = np.flatnonzero(codes < category.indicators)
            x[shown, indicators.start + codes[shown]] = 1
            if category.closed:
                is_new = codes == len(category.levels)
                doubt = doubt + self.doubt.surprise * self.importance[unit] * is_new
        return doubt


def microseconds(dates: np.ndarray) -> np.ndarray:
    """Since 1970, as floats; NaN where a date is missing."""
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def _after(earlier: range, length: int) -> range:
    return range(earlier.stop, earlier.stop + length)
