"""Targets that are known only to lie in a cell, under predictions with Student-t errors."""

from typing import NamedTuple

import numpy as np
from scipy import special

DF = 6.0
"""Variances are judged under Student's t, so that a few outliers do not decide them."""

_NARROW = 0.5  # a cell of fewer scales than this is as good as its middle
_FURTHEST = 1e3  # in scales
_LEAST_MASS = 1e-14
_LOG_PEAK = -0.9604  # of that t's density


class Cells(NamedTuple):
    """Intervals of a continuous scale. One that is a single point has a density, not a mass."""

    low: np.ndarray
    high: np.ndarray

    @property
    def hidden(self) -> np.ndarray:
        """Which have no end on one side."""
        return np.isinf(self.low) | np.isinf(self.high)

    def take(self, rows: np.ndarray) -> "Cells":
        """Some of the cells."""
        return Cells(self.low[rows], self.high[rows])

    def errors(self, mean: np.ndarray, scale: np.ndarray) -> "Cells":
        """The cells of the standardised errors."""
        return Cells((self.low - mean) / scale, (self.high - mean) / scale)

    def nll(self, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Minus the logarithm of each cell's mass, or of each point's density."""
        low, high = self.errors(mean, scale)
        nll = np.log(scale) - _LOG_PEAK + (DF + 1) / 2 * np.log1p(low**2 / DF)
        if len(wide := np.flatnonzero(self.high > self.low)):
            nll[wide] = -np.log(np.maximum(_cdf(high[wide]) - _cdf(low[wide]), _LEAST_MASS))
        return nll

    def filled(self, mean: np.ndarray, scale: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """A value in each cell, drawn from the prediction by these uniform numbers."""
        with np.errstate(invalid="ignore"):
            values = self.low + (self.high - self.low) / 2
        if len(wide := np.flatnonzero(self.high - self.low > _NARROW * scale)):
            own = self.take(wide)
            low, high = np.clip(own.errors(mean[wide], scale[wide]), -_FURTHEST, _FURTHEST)
            side = np.where(low > 0, -1, 1)  # the lower tail keeps its precision
            start, end = special.stdtr(DF, side * np.array([low, high]))
            drawn = side * special.stdtrit(DF, start + draws[wide] * (end - start))
            values[wide] = np.clip(mean[wide] + scale[wide] * drawn, *own)
        return values


def _cdf(z: np.ndarray) -> np.ndarray:
    """In closed form, which t has at 6 degrees of freedom."""
    z = np.clip(z, -_FURTHEST, _FURTHEST)
    rest = DF / (DF + z**2)
    return 0.5 + z / np.sqrt(DF + z**2) * (0.5 + rest / 4 + 3 * rest**2 / 16)
