"""The values that a target can take: its bounds, its whole numbers, and its piles.

A model is continuous underneath. There, each pile is opened out into an interval, and the last
stretch before a bound into a whole tail. Each value of the target stands for a cell: the part of
that open scale which `close` maps to it.
"""

from typing import NamedTuple

import numpy as np

from jaxregress.predictive.cells import Cells

_ON_THE_STEP = 1e-6  # of a step: a value this near a multiple is that multiple
_ON_THE_BOUND = 0.05  # of its margin: where a value that lies on a bound without a pile is put
_EMPTY = np.zeros(0)


class Bound(NamedTuple):
    """One end of a support."""

    value: float
    piled: bool = False  # whether all that would lie beyond it lies on it
    inferred: bool = False  # whether it gives way when the data cross it
    margin: float = 0.0  # all that would lie beyond is squeezed into this much, if it is not 0


class Support(NamedTuple):
    """By default, all real numbers."""

    low: Bound = Bound(-np.inf)
    high: Bound = Bound(np.inf)
    step: float = 0.0  # every value is a multiple of this, unless it is 0
    step_inferred: bool = False
    piles: np.ndarray = _EMPTY  # rising, and inside the bounds
    widths: np.ndarray = _EMPTY  # that each pile takes up on the open scale
    edges: np.ndarray = _EMPTY  # points of that scale, rising, that calibration has moved
    moved_edges: np.ndarray = _EMPTY

    @property
    def is_discrete(self) -> bool:
        """Whether any single value has a chance of its own."""
        return bool(self.step or len(self.piles) or self.low.piled or self.high.piled)

    @property
    def is_plain(self) -> bool:
        """Whether it is all real numbers."""
        bounded = self.low.value > -np.inf or self.high.value < np.inf
        return not (bounded or self.is_discrete or len(self.edges))

    def cells(self, y: np.ndarray) -> Cells:
        """The cell of each value. A bound's pile reaches to infinity."""
        low = high = self._unsqueezed(y)[0]
        if len(self.piles):
            opened = np.r_[0, self.widths.cumsum()]
            slack = _ON_THE_STEP * self.step
            low = low + opened[np.searchsorted(self.piles, y - slack, "left")]
            high = high + opened[np.searchsorted(self.piles, y + slack, "right")]
        low = np.where(self.low.piled & (y == self.low.value), -np.inf, low - self.step / 2)
        high = np.where(self.high.piled & (y == self.high.value), np.inf, high + self.step / 2)
        return Cells(*(_moved(edge, self.edges, self.moved_edges) for edge in (low, high)))

    def middles(self, y: np.ndarray) -> np.ndarray:
        """A point of each value's cell: its middle, were no bound piled."""
        unpiled = self._replace(
            low=self.low._replace(piled=False), high=self.high._replace(piled=False)
        )
        low, high = unpiled.cells(y)
        return low + (high - low) / 2

    def log_squeeze(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dopened), where a value has a density."""
        opened, log_slope = self._unsqueezed(y)
        if len(self.edges) < 2:
            return log_slope
        slopes = np.r_[1, np.diff(self.edges) / np.diff(self.moved_edges), 1]
        opened = opened + np.r_[0, self.widths.cumsum()][np.searchsorted(self.piles, y)]
        return log_slope + np.log(slopes[np.searchsorted(self.edges, opened)])

    def unrounded(self, opened: np.ndarray) -> np.ndarray:
        """`close`, without the rounding to steps."""
        y = _moved(opened, self.moved_edges, self.edges)
        for pile, width in zip(self.piles, self.widths, strict=True):
            y = np.where(y < pile, y, np.maximum(y - width, pile))
        for inward, bound in self._squeezing:
            depth = inward * (y - bound.value) / bound.margin
            squeezed = bound.value + inward * bound.margin * np.exp(np.minimum(depth, 1) - 1)
            y = np.where(depth < 1, squeezed, y)
        return np.clip(y, self.low.value, self.high.value)

    @property
    def _squeezing(self) -> list[tuple[int, Bound]]:
        return [(inward, end) for inward, end in ((1, self.low), (-1, self.high)) if end.margin]

    def _unsqueezed(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values with each margin stretched out, and `log_squeeze`. Strays stay as they are."""
        opened, log_slope = y, np.zeros(np.shape(y))
        for inward, bound in self._squeezing:
            depth = inward * (y - bound.value) / bound.margin
            near = (depth >= 0) & (depth < 1)
            logged = np.log(np.where(near & (depth > 0), depth, _ON_THE_BOUND))
            opened = np.where(near, bound.value + inward * bound.margin * (1 + logged), opened)
            log_slope += near * logged
        return opened, log_slope

    def close(self, opened: np.ndarray) -> np.ndarray:
        """The target at each point of the open scale."""
        return self.rounded(self.unrounded(opened))

    def rounded(self, y: np.ndarray) -> np.ndarray:
        """The nearest multiple of the step. Dividing by 10 gives 0.3 as it is typed."""
        if not self.step:
            return y
        steps = np.rint(y / self.step) + 0.0  # never -0
        return steps * self.step if self.step >= 1 else steps / round(1 / self.step)

    def floored(self, y: np.ndarray) -> np.ndarray:
        """The greatest multiple of the step that is no more than each value."""
        return self.rounded(y - (0.5 - _ON_THE_STEP) * self.step)

    def off_the_step(self, y: np.ndarray) -> np.ndarray:
        """Which values lie between two steps."""
        with np.errstate(invalid="ignore"):
            return abs(y - self.rounded(y)) > _ON_THE_STEP * self.step

    def rounded_on_average(self, y: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of rounding values that lie evenly in a span about each y."""
        steps = y / self.step
        below = np.floor(steps)
        up = np.clip(
            (steps - below - 0.5) / np.clip(spans / self.step, _ON_THE_STEP, 1) + 0.5, 0, 1
        )
        return self.step * (below + up), self.step**2 * up * (1 - up)

    def strays(self, y: np.ndarray) -> list[tuple[np.ndarray, bool]]:
        """Which values are too low, too high, or off the steps; and if that was only inferred."""
        return [
            (y < self.low.value, self.low.inferred),
            (y > self.high.value, self.high.inferred),
            (self.off_the_step(y), self.step_inferred),
        ]

    def describe(self) -> str:
        """In a few words, such as "whole numbers from 0, with a pile at 40"."""
        kind = {0.0: "any number", 1.0: "whole numbers"}.get(self.step, f"steps of {self.step:g}")
        ends = [("from", self.low), ("up to", self.high)]
        reach = "".join(f" {word} {end.value:g}" for word, end in ends if np.isfinite(end.value))
        at_ends = [end.value for _, end in ends if end.piled and not self.step]
        piles = sorted([*self.piles, *at_ends])
        listed = ", ".join(f"{pile:g}" for pile in piles)
        some = "a pile" if len(piles) == 1 else "piles"
        return kind + reach + (f", with {some} at {listed}" if piles else "")


def _moved(points: np.ndarray, knots: np.ndarray, to: np.ndarray) -> np.ndarray:
    """Points between the knots move in proportion, and those outside move as the nearest does."""
    return points + np.interp(points, knots, to - knots) if len(knots) else points
