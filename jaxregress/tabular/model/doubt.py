"""How unlike the training rows a row is, and how much variance that adds to its prediction."""

from typing import NamedTuple

import numpy as np

from jaxregress.core import xp_numpy
from jaxregress.tabular.model.encoding import Encoded, Encoder, Scaling

_MAX_DISTANCE = 1e6  # in spreads or in sd: further out, an interval says nothing anyway
_TINY = 1e-300
_MAX_BENT = 700.0  # its sinh is still finite


class Edges(NamedTuple):
    """What it costs for each measure to leave its training range. The first axis is the side."""

    slopes: np.ndarray  # (2, measures): the target's, in its sd for each spread of the measure
    costs: np.ndarray  # (2, measures): the variance that such a value brings if it is a mistake
    powers: np.ndarray  # (measures,): of the distance; when that power of it reaches the margin,
    margins: np.ndarray  # (measures,): half of the cost is due
    sds: np.ndarray  # (measures,): each one's standard deviation, in spreads


class Relations(NamedTuple):
    """Sums of measures that hardly varied in training, as when two columns move together."""

    axes: np.ndarray  # (measures, relations), orthonormal
    low: np.ndarray  # (relations,): the training range along each
    high: np.ndarray
    costs: np.ndarray  # the variance for a squared distance of 1 beyond that


class Doubt(NamedTuple):
    """What was learnt of rows unlike training's. Variances are beside the target's own, of 1.

    A unit is a measure or a category, in the order of `Encoder.units`.
    """

    unknown: np.ndarray  # (units,): the variance for a first gap, or a new level
    novelty: np.ndarray  # (units,): 1 if that is unlike training, 0 if training was full of them
    edges: Edges
    relations: Relations
    allowed: float  # held-out rows strayed a little too, so doubt of this many variances is halved
    drift: float  # the sd that each row of an adapted model's horizon adds, for a trend
    most_logged: float  # the variance of a logarithm grows toward this, and no further
    shape_weights: np.ndarray  # of the errors, where doubt is all their variance


class Added(NamedTuple):
    """The variance that some rows need, each (rows,)."""

    unknown: np.ndarray  # for first gaps and new levels
    far: np.ndarray  # for values past their range, and for broken relations
    late: np.ndarray  # for clocks past their range: an adapted model has caught up with those


def added(doubt: Doubt, scaling: Scaling, rows: Encoded) -> Added:
    """The variance for all that is unfamiliar in these rows."""
    edges = doubt.edges
    distance = _unbent(scaling, rows)
    far = _broken(doubt, rows, distance) ** 2 @ doubt.relations.costs
    late = np.zeros(len(far))
    if len(outside := np.flatnonzero(rows.beyond.any(axis=1))):
        beyond = rows.beyond[outside]
        side = (beyond > 0).astype(np.intp), np.arange(beyond.shape[1])
        # The trend may go on as it did at the edge; or the value may be a mistake.
        trend = (edges.slopes[side] * distance[outside]) ** 2
        reach = np.minimum(abs(beyond), _MAX_DISTANCE) ** edges.powers
        mistake = edges.costs[side] * reach / (reach + edges.margins)
        far[outside] += mistake.sum(axis=1) + trend @ ~scaling.clock
        late[outside] = trend @ scaling.clock
    return Added(rows.unknown @ doubt.unknown, far, late)


def past_allowance(doubt: Doubt, far: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The part of far rows' doubt that their calibrated variance does not already allow for."""
    return far**2 / (far + doubt.allowed * variance + _TINY)


def bounded(doubt: Doubt, variance: np.ndarray, convexity: float) -> np.ndarray:
    """The variance to add on the latent scale. That of a logarithm has a limit."""
    return variance / (1 + convexity**2 * variance / doubt.most_logged)


def distances(doubt: Doubt, encoder: Encoder, rows: Encoded, *, adapted: bool) -> np.ndarray:
    """How far each unit lies outside what training saw, in its sd: (rows, units)."""
    unbent = _unbent(encoder.scaling, rows)
    outside = np.maximum(abs(rows.beyond), abs(unbent) / doubt.edges.sds)
    outside *= ~(adapted & encoder.scaling.clock)
    broken = abs(_broken(doubt, rows, unbent) @ doubt.relations.axes.T)
    if (
        broken.any()
    ):  # of the measures that break a relation, the most extreme is the likeliest cause
        blamed = np.arange(len(broken)), (broken * (abs(rows.inside) + outside)).argmax(axis=1)
        outside[blamed] = np.maximum(outside[blamed], np.linalg.norm(broken, axis=1))
    distance = rows.unknown * doubt.novelty
    distance[:, : encoder.measures] += outside
    return distance


def _broken(doubt: Doubt, rows: Encoded, unbent: np.ndarray) -> np.ndarray:
    """How far each row lies beyond each relation's range. A gap is no breach."""
    axes, low, high, _ = doubt.relations
    if not len(low):
        return unbent[:, :0]
    along = (rows.inside + unbent / doubt.edges.sds) @ axes
    complete = ~rows.unknown[:, : len(axes)].any(axis=1, keepdims=True)
    return (along - xp_numpy.clip(along, low, high)) * complete


def _unbent(scaling: Scaling, rows: Encoded) -> np.ndarray:
    """How far past its range each measure is, in spreads and without any compression."""
    distance = np.zeros(rows.beyond.shape)
    if rows.beyond.any():
        cells = rows.beyond.nonzero()
        _, measures = cells
        edge = scaling.centre[measures] + scaling.scale[measures] * rows.inside[cells]
        there = np.clip(edge + scaling.scale[measures] * rows.beyond[cells], -_MAX_BENT, _MAX_BENT)
        distance[cells] = np.clip(np.sinh(there) - np.sinh(edge), -_MAX_DISTANCE, _MAX_DISTANCE)
    return distance
