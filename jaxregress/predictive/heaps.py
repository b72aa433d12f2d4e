"""Move the edges of a support's cells, until common values get the chance that they have.

People heap their answers, and a smooth model cannot know that two children are commoner than one or
three. So the mean of the held-out rows' distributions is matched with those rows' own distribution,
at both edges of each common value. Above a pile, and on a log scale whose means are biased, the
upper tail is matched too, since it decides the mean.
"""

from dataclasses import replace

import numpy as np

from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.support import Support

COMMON = 0.04  # of the rows
TRUSTED_ROWS = 5.0  # the model's own share counts as much as this many rows beyond an edge
LEAST_TAIL_ROWS = 5

STRETCHES = 0.5, 1.5  # of the tail past the last edge, so that its few rows do not decide it alone
BIAS_STANDARD_ERRORS = 2.0
MOST_LOSS = 1.0  # in log-likelihood

_MOST_ROWS = 6000
_FAR = 1e3  # in mean excesses


def matched(
    predicted: Marginal, y: np.ndarray, weights: np.ndarray, *, logged: bool, ordered: bool
) -> Support:
    """The support with its edges moved; or as it is, if that would make these rows less likely.

    It would where predictions are sharper than the gaps between the targets.

    Args:
        predicted: For the held-out rows, under a support that has not been moved.
        y: Their targets.
        weights: Their weights, summing to their effective number.
        logged: Whether they are learnt on a log scale.
        ordered: Whether they are a series in time, whose next values may well lie in its tail.
    """
    rows = slice(None, None, 1 + len(y) // _MOST_ROWS)
    predicted, y, weights = predicted.take(rows), y[rows], weights[rows]
    moved = replace(predicted, support=_moved(predicted, y, weights, logged, ordered))
    loss = weights @ (predicted.log_prob(y) - moved.log_prob(y))
    return moved.support if loss < MOST_LOSS else predicted.support


def _moved(
    predicted: Marginal, y: np.ndarray, weights: np.ndarray, logged: bool, ordered: bool
) -> Support:
    support = predicted.support
    low, high = support.cells(y)
    values, counts = np.unique(y[high > low], return_counts=True)
    edges = np.ravel(support.cells(values[counts >= COMMON * len(y)]))
    suspect = support.low.piled or (logged and _is_biased(predicted, y, weights))
    if tail := suspect and support.high.value == np.inf and not ordered:
        beyond = len(y) >> np.arange(2, len(y).bit_length())
        edges = np.r_[edges, np.sort(high)[-beyond[beyond >= LEAST_TAIL_ROWS]]]
    edges = np.unique(edges[np.isfinite(edges)])
    if not len(edges):
        return support

    points, masses = _pooled(predicted, weights)
    below = masses.cumsum() - masses / 2
    modelled = np.interp(edges, points, below)
    found = (high <= edges[:, None]) @ weights / weights.sum()
    rows = np.minimum(found, 1 - found) * weights.sum()
    wanted = modelled + rows / (rows + TRUSTED_ROWS) * (found - modelled)
    moved = np.interp(wanted, below, points)

    outer, further = high > edges[-1], points > moved[-1]
    if tail and outer.any() and masses[further].any():
        excess = np.average(support.middles(y[outer]) - edges[-1], weights=weights[outer])
        usual = np.average(points[further] - moved[-1], weights=masses[further])
        edges = np.r_[edges, edges[-1] + _FAR * usual * np.clip(excess / usual, *STRETCHES)]
        moved = np.r_[moved, moved[-1] + _FAR * usual]
    if logged and edges[0] > 0:  # nothing may move to below the logarithm's reach
        edges, moved = np.r_[0, edges], np.r_[0, moved]
    apart = np.r_[True, np.diff(np.maximum.accumulate(moved)) > 0]
    return support._replace(edges=edges[apart], moved_edges=moved[apart])


def _is_biased(predicted: Marginal, y: np.ndarray, weights: np.ndarray) -> bool:
    errors = weights * (predicted.moments.mean - y)
    return bool(abs(errors.sum()) > BIAS_STANDARD_ERRORS * np.linalg.norm(errors))


def _pooled(predicted: Marginal, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the rows' distributions on the open scale, as rising points and masses."""
    opened = replace(predicted, support=Support())
    points = opened.at_error(opened.shape.family.nodes[:, None]).T.ravel()
    masses = (weights[:, None] * opened.shape.node_masses).ravel()
    order = points.argsort()
    return points[order], masses[order] / masses.sum()
