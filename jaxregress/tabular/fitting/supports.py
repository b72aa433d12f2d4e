"""Find a target's bounds, whole numbers and piles in its training values."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxregress.predictive.support import Bound, Support

# A pile is a value that this share of the rows has, and this many times its neighbours' rows.
PILE_SHARE = 0.04
EDGE_PILE_SHARE = 0.005  # at the least or the greatest value, where it is a bound too
PILE_CONTRAST = 3.0
PILE_ROWS = 6
MOST_PILES = 12

EXPECTED_BEYOND = 4.0  # an end is a bound if this many rows should have crossed it, were it none
MARGIN_SHARE = 0.01
NATURAL_TOPS = 1.0, 100.0  # of shares and percentages

_LEAST_ROWS = 10  # fewer could be whole numbers by chance
_STEPS = 1000.0, 100.0, 50.0, 25.0, 20.0, 10.0, 5.0, 2.0, 1.0, 0.5, 0.25, 0.2, 0.1
_MOST_STEPS = 30  # a step other than 1 is taken only for a coarse scale,
_LEAST_STEPS = 4  # of which this many occur, and
_ROWS_PER_STEP = 5  # that has this many rows for each of its steps
_LARGEST_WHOLE = 2.0**40  # above this, a cell of width 1 drowns in rounding
_NEIGHBOURS = 0.1  # the share of the rows, on either side, that shows the density around a pile
_WIDEST_MARGIN = 0.05  # of the targets' range
_WIDEST_PILE = 4.0  # in standard deviations


class Tally(NamedTuple):
    """The different values, rising, and the rows that have each."""

    values: np.ndarray
    counts: np.ndarray


def find(name: str, y: np.ndarray, bounds: Any, discrete: Any) -> Support:
    """The support of these targets, under the estimator's `bounds` and `discrete`."""
    tally = Tally(*np.unique(y + 0.0, return_counts=True))  # never -0
    enough = len(y) >= _LEAST_ROWS and len(tally.values) > 1
    step = _step(tally) if discrete == "auto" and enough else 0.0
    if discrete not in ("auto", False):
        step = 1.0
        if len(odd := y[Support(step=step).off_the_step(y)]):
            raise ValueError(f"discrete=True needs whole numbers, but {name} has {odd[0]:g}")
    piled = _piled(tally, step) & enough
    low, high = Bound(-np.inf), Bound(np.inf)
    if isinstance(bounds, str) and enough:
        low, high = _inferred_bounds(y, tally, step, piled, allow_piles=bool(discrete))
    elif not isinstance(bounds, str | None):
        low, high = _given_bounds(name, tally, step, bounds, allow_piles=bool(discrete))
    low, high = (_with_margin(y, end) for end in (low, high))
    inner = piled & (tally.values > low.value) & (tally.values < high.value) & bool(discrete)
    chosen = np.sort(
        np.argsort(-tally.counts * inner, kind="stable")[: min(inner.sum(), MOST_PILES)]
    )
    widths = np.array([_width(y, tally, at, step, chosen) for at in chosen])
    return Support(low, high, step, discrete == "auto", tally.values[chosen], widths)


def with_edge_piles(y: np.ndarray, support: Support) -> Support:
    """The support, with a pile at either end of these targets even if it was told to have none."""
    tally = Tally(*np.unique(y, return_counts=True))
    piled = _piled(tally, support.step) & (not support.is_discrete)
    return support._replace(
        low=Bound(tally.values[0], piled=True) if piled[0] else support.low,
        high=Bound(tally.values[-1], piled=True) if piled[-1] else support.high,
    )


def _step(tally: Tally) -> float:
    if abs(tally.values).max() > _LARGEST_WHOLE:
        return 0.0
    most_steps = min(_MOST_STEPS, tally.counts.sum() / _ROWS_PER_STEP)
    for step in _STEPS:
        steps = np.ptp(tally.values) / step
        coarse = steps <= most_steps and len(tally.values) >= _LEAST_STEPS
        if (
            (step == 1 or coarse)
            and steps > 1 / 2
            and not Support(step=step).off_the_step(tally.values).any()
        ):
            return step
    return 0.0


def _piled(tally: Tally, step: float) -> np.ndarray:
    """Which values have far more rows than those beside them."""
    values, counts = tally
    beside = np.pad(counts, 1, mode="reflect") if len(counts) > 1 else np.tile(counts, 3)
    below, above = beside[:-2], beside[2:]
    if step:  # a value that no row has is a neighbour too
        adjacent = np.diff(values) < 1.5 * step
        below = below * np.r_[adjacent[:1], adjacent] if len(adjacent) else below
        above = above * np.r_[adjacent, adjacent[-1:]] if len(adjacent) else above
    share = np.full(len(values), PILE_SHARE)
    share[[0, -1]] = EDGE_PILE_SHARE
    common = counts >= np.maximum(share * counts.sum(), PILE_ROWS)
    only_piles = not step and len(values) <= MOST_PILES
    return common & (only_piles | (counts >= PILE_CONTRAST * (below + above) / 2))


def _inferred_bounds(
    y: np.ndarray, tally: Tally, step: float, piled: np.ndarray, *, allow_piles: bool
) -> tuple[Bound, Bound]:
    """An end is a bound if rows pile up on it, or if it is natural and they crowd against it."""
    values, counts = tally

    def would_cross(value: float) -> bool:
        return len(y) * special.ndtr(-abs(value - y.mean()) / y.std()) >= EXPECTED_BEYOND

    def bound(end: int, inner: int, natural: list[float], none: float) -> Bound:
        # Were the counts to go on falling, at twice their rate, the next step would have had rows.
        ends_abruptly = (
            step and counts[end] * min(counts[end] / counts[inner], 1) / 2 >= EXPECTED_BEYOND
        )
        if allow_piles and (piled[end] or ends_abruptly):
            return Bound(float(values[end]), True, True)
        counted = end == 0 and values[0] == 0 and (step == 1 or piled[0])  # rows that have nothing
        if natural and (counted or would_cross(natural[0])):
            return Bound(natural[0], bool(step), True)
        return Bound(none)

    positive = values[0] >= 0
    tops = [top for top in NATURAL_TOPS if positive and values[-1] <= top]
    return bound(0, 1, [0.0] * int(positive), -np.inf), bound(-1, -2, tops, np.inf)


def _given_bounds(
    name: str, tally: Tally, step: float, bounds: Any, *, allow_piles: bool
) -> tuple[Bound, Bound]:
    low = -np.inf if bounds[0] is None else float(bounds[0])
    high = np.inf if bounds[1] is None else float(bounds[1])
    least, most = tally.values[[0, -1]]
    if least < low or most > high:
        outside = least if least < low else most
        raise ValueError(f"{name} has {outside:g}, outside its bounds of {low:g} and {high:g}")
    if step:
        grid = Support(step=step)
        low, high = -float(grid.floored(np.array(-low))) + 0.0, float(grid.floored(np.array(high)))

    def bound(value: float, end: int) -> Bound:
        repeats = tally.values[end] == value and tally.counts[end] > 1
        return Bound(value, allow_piles and np.isfinite(value).item() and bool(step or repeats))

    return bound(low, 0), bound(high, -1)


def _with_margin(y: np.ndarray, bound: Bound) -> Bound:
    """A bound that no row lies on squeezes its tail into the stretch of the nearest few rows."""
    away = abs(y - bound.value)
    if bound.piled or np.isinf(bound.value) or not away.all():
        return bound
    return bound._replace(
        margin=float(min(np.quantile(away, MARGIN_SHARE), _WIDEST_MARGIN * np.ptp(y)))
    )


def _width(y: np.ndarray, tally: Tally, at: int, step: float, piles: np.ndarray) -> float:
    """The stretch over which a pile's rows would be as dense as the rows around it."""
    others = np.delete(y, np.isin(y, tally.values[piles]))
    widest = _WIDEST_PILE * y.std()
    if not len(others):
        return float(y.std())
    count = min(max(int(_NEIGHBOURS * len(y)), PILE_ROWS), len(others))
    reach = np.partition(abs(others - tally.values[at]), count - 1)[count - 1] + step / 2
    return float(np.clip(2 * reach * tally.counts[at] / count - step, step, widest))
