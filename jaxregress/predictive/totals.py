"""The distribution of the sum of each group's rows.

Its mean is the sum of the means, and its variance allows for what the errors share. Its form is the
rows' own where they move as one, and turns Gaussian as they become independent.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.core import sizes
from jaxregress.predictive.marginal import Joined, Marginal, MeanAndVariance
from jaxregress.predictive.shapes import CHUNK_ROWS, Family, Shape
from jaxregress.predictive.sharing import Sharing, sum_variances
from jaxregress.predictive.support import Bound, Support

_SCORES = np.linspace(-4, 4, 41)  # the normal scores at which quantiles are added up
_NODES = np.sinh(np.linspace(-3, 3, 127))
_LEAST_SLOPE = 1e-9  # in sd: keeps a pile's stretch of the line invertible
_TINY = 1e-300


class Lines(NamedTuple):
    """A link that is a broken line of its own for each row, over evenly spaced scores."""

    scores: np.ndarray
    values: np.ndarray  # (rows, scores), rising

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        z = z + np.zeros(len(self.values))
        piece = np.searchsorted(self.scores[1:-1], z)
        start, slope = self._piece(piece)
        return start + slope * (z - self.scores[piece])

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        piece = (y[..., None] >= self.values[:, 1:-1]).sum(axis=-1)
        start, slope = self._piece(piece)
        return self.scores[piece] + (y - start) / slope, np.log(slope)

    def _piece(self, piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start, end = (self.values[np.arange(len(self.values)), at] for at in (piece, piece + 1))
        return start, np.maximum(end - start, _TINY) / (self.scores[1] - self.scores[0])


@dataclass(frozen=True)
class Total(Marginal):
    """A `Marginal` whose link is `Lines`, and whose moments are known."""

    known: MeanAndVariance = field(kw_only=True)

    def take(self, rows: slice | np.ndarray) -> "Total":
        assert isinstance(self.link, Lines)
        link = self.link._replace(values=self.link.values[rows])
        known = MeanAndVariance(*(moment[rows] for moment in self.known))
        return replace(super().take(rows), link=link, known=known)

    @cached_property
    def moments(self) -> MeanAndVariance:
        return self.known


def total(rows: Marginal | Joined, sharing: Sharing, groups: np.ndarray) -> Total:
    """The sums of these rows, whose `groups` are numbered from 0 with none left out."""
    count = int(groups.max()) + 1
    masses = special.softmax(-(_SCORES**2) / 2)
    as_one = np.zeros((count, len(_SCORES)))  # the sums' deviations, if the rows moved as one
    sds = np.empty(len(rows))
    for chunk in sizes.chunks(len(rows), CHUNK_ROWS):
        quantiles = rows.take(chunk).quantile(special.ndtr(_SCORES)[:, None])
        deviations = quantiles - masses @ quantiles
        sds[chunk] = np.sqrt(masses @ deviations**2)
        np.add.at(as_one, groups[chunk], deviations.T)

    mean = np.bincount(groups, rows.moments.mean)
    variance = sum_variances(sharing, sds, rows.epistemic_share, groups)
    sd = np.sqrt(variance)[:, None]
    together = sd / (np.bincount(groups, sds)[:, None] + _TINY)
    values = mean[:, None] + together**2 * as_one + (1 - together + _LEAST_SLOPE) * sd * _SCORES
    noise = np.bincount(groups, (1 - rows.epistemic_share) * sds**2)
    return Total(
        location=np.zeros(count),
        scale=np.ones(count),
        epistemic_share=np.clip(1 - noise / (variance + _TINY), 0, 1),
        shape=Shape(Family.of(np.zeros(1), np.ones(1), _NODES), np.ones(1)),
        link=Lines(_SCORES, values),
        support=_support(rows),
        known=MeanAndVariance(mean, variance),
    )


def _support(rows: Marginal | Joined) -> Support:
    """A sum keeps its rows' steps, and their sign."""
    own = rows.support if isinstance(rows, Marginal) else rows.parts[-1].support
    low = Bound(0.0, own.low.piled, own.low.inferred) if own.low.value >= 0 else Bound(-np.inf)
    return Support(low=low, step=own.step, step_inferred=own.step_inferred)
