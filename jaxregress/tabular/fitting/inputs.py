"""Learn from the training rows how each column becomes a net's inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.tables.rounding import is_constant, is_rounding
from jaxregress.tables.table import Table, is_sorted
from jaxregress.tabular.fitting.levels import fit_effects, fit_levels, spellings_apart
from jaxregress.tabular.model.categories import Category
from jaxregress.tabular.model.encoding import Date, Encoder, Scaling, microseconds

MAX_WIDTH = 20_000

_DAY = 86_400e6  # in microseconds
PERIODS = _DAY, 7 * _DAY, 365.2425 * _DAY
_LEAST_TURNS = 0.9  # a cycle is used if the dates go around it about once,
_LONGEST_STEP = 0.6  # and some lie close enough together to resolve it
_CYCLE_DECIMALS = 9

_SPREAD = 4.5  # median deviations, or 3 sd of a Gaussian: within that, asinh is nearly linear
_LEAST_SCALE = 0.05  # so that a rare value in an otherwise constant column is not blown up

_ROWS_PER_SLOPE = 10  # in the linear fit that is taken off before the levels' effects are measured
_RIDGE = 10.0
_JITTER = 1e-9  # keeps that fit's residuals from being all 0


class _Measure(NamedTuple):
    """One entry of each array in a `Scaling`."""

    median: float
    spread: float
    centre: float
    scale: float
    low: float
    high: float
    clock: bool
    has_gaps: bool


# A sine or a cosine, whose range is known, so that no phase ever counts as far.
_CYCLE = _Measure(
    median=0.0, spread=1.0, centre=0.0, scale=0.7, low=-1.5, high=1.5, clock=False, has_gaps=False
)


def fit_encoder(
    table: Table, y: np.ndarray, folds: np.ndarray, *, ordered: bool = False
) -> tuple[Encoder, np.ndarray]:
    """Learn an encoder.

    Args:
        table: The training rows.
        y: Their targets.
        folds: Each row's fold, from which no level's effect may leak.
        ordered: Whether the rows are in time order. A column that only rises is then a clock.

    Returns:
        The encoder, and these rows' inputs.
    """
    numbers = tuple(i for i in _positions(table, "number") if _varies(table.columns[i]))
    dates = tuple(
        _fit_date(table, i) for i in _positions(table, "date") if _varies(table.columns[i])
    )
    measures = [_describe(table.columns[position], ordered) for position in numbers]
    for date in dates:
        time = _describe(microseconds(table.columns[date.position]), ordered)._replace(clock=True)
        measures += [time, *[_CYCLE._replace(has_gaps=time.has_gaps)] * (2 * len(date.periods))]
    of_measures = Encoder(numbers, dates, (), _scaling(measures))

    @cache
    def residuals() -> np.ndarray:
        return linear_residuals(of_measures.encode(table)[:, : len(measures)], y)

    categories = _fit_categories(table, residuals)
    encoder = replace(of_measures, categories=categories)
    if encoder.width > MAX_WIDTH:
        raise ValueError(
            f"these columns make {encoder.width:,} inputs; the limit is {MAX_WIDTH:,}. Drop some "
            "of the categories"
        )
    x = encoder.encode(table)
    if any(category.has_effects for category in categories):
        encoder = _add_effects(encoder, table, x, residuals(), folds)
    return encoder, x


def _positions(table: Table, kind: str) -> list[int]:
    meanings = enumerate(table.schema.columns)
    return [position for position, found in meanings if found.kind == kind and not found.left_out]


def _varies(values: np.ndarray) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and (len(present) < len(values) or not is_constant(present))


def _fit_categories(table: Table, residuals: Callable[[], np.ndarray]) -> tuple[Category, ...]:
    def fit(position: int) -> Category:
        column = table.columns[position]
        apart = spellings_apart(column, table.schema.columns[position].declared, residuals)
        return fit_levels(position, column, apart)

    return tuple(each for each in map(fit, _positions(table, "category")) if each.levels)


def _fit_date(table: Table, position: int) -> Date:
    dates = table.columns[position]
    time = np.unique(microseconds(dates[~np.isnat(dates)]))
    periods = tuple(
        period
        for period in PERIODS
        if np.ptp(time) >= _LEAST_TURNS * period and np.diff(time).min() < _LONGEST_STEP * period
    )
    return Date(position, periods, _CYCLE_DECIMALS)


def _describe(values: np.ndarray, ordered: bool) -> _Measure:
    present = values[~np.isnan(values)].astype(float)
    median = np.median(present)
    deviations = np.where(is_constant(present) | is_rounding(present, median), 0, present - median)
    # Ties are left out, or a column that is mostly zeros would have no spread.
    others = abs(deviations[deviations != 0])
    spread = _SPREAD * np.median(others) if len(others) else max(abs(median), 1.0)
    bent = np.arcsinh(deviations / spread)
    centre = bent.mean()
    scale = max(bent.std(), _LEAST_SCALE)
    return _Measure(
        median=median,
        spread=spread,
        centre=centre,
        scale=scale,
        low=(bent.min() - centre) / scale,
        high=(bent.max() - centre) / scale,
        clock=ordered and is_sorted(present),
        has_gaps=len(present) < len(values),
    )


def _scaling(measures: list[_Measure]) -> Scaling:
    def gathered(field: str, dtype: type) -> np.ndarray:
        return np.array([getattr(measure, field) for measure in measures], dtype)

    return Scaling(**{f: gathered(f, dtype) for f, dtype in _Measure.__annotations__.items()})


def _add_effects(
    encoder: Encoder, table: Table, x: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> Encoder:
    """Give the encoder its levels' effects, and write the training rows' own into `x`."""
    categories = []
    for category, inputs, _ in encoder.layout:
        if category.has_effects:
            codes = category.codes(table.columns[category.position])
            effects, own = fit_effects(len(category.levels), codes, residuals, folds)
            x[:, inputs] = np.column_stack(own)
            category = replace(category, effects=effects)
        categories.append(category)
    return replace(encoder, categories=tuple(categories))


def linear_residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What a ridge fit leaves of the target's normal scores: a level's effect shows best there."""
    _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    scores = special.ndtri((counts.cumsum() - counts / 2) / len(y))[inverse]
    x = x[:, : len(y) // _ROWS_PER_SLOPE]
    slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ scores.astype(x.dtype))
    residuals = scores - x @ slopes.astype(x.dtype)
    return residuals - residuals.mean() + _JITTER * (-1.0) ** np.arange(len(y))
