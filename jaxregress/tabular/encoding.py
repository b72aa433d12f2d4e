"""Turn a table's columns into a net's inputs, each on a scale of about 1."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from jaxregress.tabular.categories import Category, fit_effects, fit_levels
from jaxregress.tabular.table import Table, is_sorted

MAX_WIDTH = 20_000
CHUNK_CELLS = 2**21  # bounds the float64 scratch space
_DAY = 86_400e6
_CYCLES = {"day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}


@dataclass(frozen=True)
class Encoder:
    """Inputs are, in order: measures, the effects of levels, and indicators.

    Measures are the number columns, then what each date gives. They pass through
    asinh((x - median) / spread), which is linear for usual values and logarithmic for wild ones.
    """

    numbers: tuple[int, ...]  # positions in the table
    dates: tuple[tuple[int, tuple[str, ...]], ...]  # positions, with the cycles that they show
    categories: tuple[Category, ...]
    median: np.ndarray  # of each measure
    spread: np.ndarray
    centre: np.ndarray  # after the asinh
    scale: np.ndarray
    low: np.ndarray  # the training range, after scaling
    high: np.ndarray
    clocks: np.ndarray  # measures of time, which are held at the edge of their range
    gaps: np.ndarray  # measures that were sometimes missing, and so have an indicator
    importance: np.ndarray  # of each measure, then each category: the target variance that it moves

    @cached_property
    def continuous(self) -> int:
        return len(self.median) + 2 * sum(c.has_effects for c in self.categories)

    @cached_property
    def width(self) -> int:
        indicators = self.gaps.sum() + sum(category.indicators for category in self.categories)
        return max(1, int(self.continuous + indicators))

    def used(self) -> set[int]:
        """The positions of the columns that have any effect."""
        labelled = (category.position for category in self.categories)
        return {*self.numbers, *(position for position, _ in self.dates), *labelled}

    def encode(self, table: Table, dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
        """The inputs, and the doubt about each row: variance to add for what training never saw."""
        x: np.ndarray = np.zeros((table.rows, self.width), dtype)
        doubt = np.empty(table.rows)
        step = max(1, CHUNK_CELLS // self.width)
        for first in range(0, table.rows, step):
            rows = slice(first, first + step)
            doubt[rows] = self._fill(x[rows], table if step >= len(x) else table.take(rows))
        return x, doubt

    def _fill(self, x: np.ndarray, table: Table) -> np.ndarray:
        measures = _measures(table, self.numbers, self.dates)
        missing = np.isnan(measures)
        bent = np.arcsinh(np.where(missing, 0, measures - self.median) / self.spread)
        scaled = (bent - self.centre) / self.scale
        inside = np.minimum(np.maximum(scaled, self.low), self.high)
        measured = len(self.median)
        x[:, :measured] = np.where(self.clocks, inside, scaled)
        x[:, self.continuous : self.continuous + self.gaps.sum()] = missing[:, self.gaps]

        # Far out, be as unsure as if the inputs said nothing. A stopped clock, a first gap or a new
        # level costs what that column usually tells.
        beyond = (scaled - inside) ** 2
        far = (beyond @ ~self.clocks) ** 2
        unknown = 2 * self.clocks * beyond / (beyond + 0.1) + (missing & ~self.gaps)
        doubt = far / (far + 30) + unknown @ self.importance[:measured]
        for i, (category, effects, indicators) in enumerate(self._layout, measured):
            codes = category.codes(table.columns[category.position])
            if category.effects is not None:
                x[:, effects] = category.effects[codes]
            shown = np.flatnonzero(codes < category.indicators)
            x[shown, indicators.start + codes[shown]] = 1
            doubt += 2 * self.importance[i] * (category.closed & (codes == len(category.levels)))
        return np.minimum(doubt, 2)

    @cached_property
    def _layout(self) -> list[tuple[Category, range, range]]:
        """Each category, with the inputs that hold its effects and its indicators."""
        layout, effects = [], range(len(self.median))
        indicators = range(self.continuous + self.gaps.sum())
        for category in self.categories:
            effects = range(effects.stop, effects.stop + 2 * category.has_effects)
            indicators = range(indicators.stop, indicators.stop + category.indicators)
            layout.append((category, effects, indicators))
        return layout

    def units(self) -> list[list[int]]:
        """The inputs behind each entry of `importance`."""
        return [[i] for i in range(len(self.median))] + [[*e, *i] for _, e, i in self._layout]


def _measures(
    table: Table, numbers: tuple[int, ...], dates: tuple[tuple[int, tuple[str, ...]], ...]
) -> np.ndarray:
    if isinstance(table.columns, np.ndarray):
        return table.columns.take(numbers, axis=0).T
    columns = [table.columns[position] for position in numbers]
    for position, cycles in dates:
        time = _microseconds(table.columns[position])
        angles = [2 * np.pi * (time % _CYCLES[cycle]) / _CYCLES[cycle] for cycle in cycles]
        # Rounded, so that one day of the week is one value.
        columns += [time, *(np.round(f(angle), 9) for angle in angles for f in (np.sin, np.cos))]
    return np.array(columns).reshape(len(columns), table.rows).T


def _microseconds(dates: np.ndarray) -> np.ndarray:
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def _varies(values: np.ndarray) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and (len(present) < len(values) or present.min() < present.max())


def _cycles(dates: np.ndarray) -> tuple[str, ...]:
    """The cycles that the dates go around, and resolve."""
    time = np.unique(_microseconds(dates[~np.isnat(dates)]))
    return tuple(
        name
        for name, period in _CYCLES.items()
        if np.ptp(time) >= 0.9 * period and np.diff(time).min() < 0.6 * period
    )


def _describe(values: np.ndarray, ordered: bool) -> tuple[float, ...]:
    """One measure's entries in the encoder, from `median` to `gaps`."""
    present = values[~np.isnan(values)].astype(float)
    median = np.median(present)
    deviations = present - median
    # Ties are left out, or a column that is mostly zeros would have no spread.
    others = abs(deviations[deviations != 0])
    spread = 4.5 * np.median(others) if len(others) else max(abs(median), 1.0)
    bent = np.arcsinh(deviations / spread)
    centre, scale = bent.mean(), max(bent.std(), 0.05)
    clock = ordered and is_sorted(present)
    low, high = (bent.min() - centre) / scale, (bent.max() - centre) / scale
    return median, spread, centre, scale, low, high, clock, len(present) < len(values)


def fit_encoder(
    table: Table, y: np.ndarray, folds: np.ndarray, ordered: bool = False
) -> tuple[Encoder, np.ndarray]:
    """Return the encoder and these rows' inputs. `folds` numbers each row's fold."""
    kinds = list(enumerate(zip(table.kinds, table.columns, strict=True)))
    numbers = tuple(i for i, (kind, column) in kinds if kind == "number" and _varies(column))
    dates = tuple((i, _cycles(c)) for i, (kind, c) in kinds if kind == "date" and _varies(c))
    levels = [fit_levels(i, column) for i, (kind, column) in kinds if kind == "category"]
    entries = [_describe(table.columns[position], ordered) for position in numbers]
    for date in dates:
        time, *waves = _measures(table, (), (date,)).T
        entries += [(*_describe(time, False)[:-2], True, np.isnan(time).any())]
        entries += [(0, 1, 0, 0.7, -1.5, 1.5, False, np.isnan(time).any()) for _ in waves]
    median, spread, centre, scale, low, high, clocks, gaps = (
        np.array(entries).reshape(-1, 8).T.copy()
    )
    categories = tuple(category for category in levels if category.levels)
    unweighed = np.zeros(len(entries) + len(categories))
    encoder = Encoder(
        numbers,
        dates,
        categories,
        median,
        spread,
        centre,
        scale,
        low,
        high,
        clocks > 0,
        gaps > 0,
        unweighed,
    )
    if encoder.width > MAX_WIDTH:
        raise ValueError(
            f"these columns make {encoder.width:,} inputs; the limit is {MAX_WIDTH:,}. Drop some "
            "of the categories"
        )
    x, _ = encoder.encode(table)
    if not any(category.has_effects for category in categories):
        return encoder, x

    residuals, fitted = _residuals(x[:, : len(entries)], y), []
    for category, effects, _ in encoder._layout:
        if effects:
            codes = category.codes(table.columns[category.position])
            category, x[:, effects] = fit_effects(category, codes, residuals, folds)
        fitted.append(category)
    return replace(encoder, categories=tuple(fitted)), x


def _residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What a ridge fit leaves of the target's normal scores: a level's effect shows best there."""
    _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    scores = special.ndtri((counts.cumsum() - counts / 2) / len(y))[inverse]
    x = x[:, : len(y) // 10]
    slopes = np.linalg.solve(x.T @ x + 10 * np.eye(x.shape[1]), x.T @ scores.astype(x.dtype))
    residuals = scores - x @ slopes.astype(x.dtype)
    return residuals - residuals.mean() + 1e-9 * (-1.0) ** np.arange(len(y))  # never all zero
