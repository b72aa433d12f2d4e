"""Learn how much wider an interval must be for each way in which a row can be unfamiliar."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.predictive.cells import DF
from jaxregress.predictive.shape_fitting import student_t
from jaxregress.tables.table import Table
from jaxregress.tabular.fitting import levels
from jaxregress.tabular.model.doubt import Doubt, Edges, Relations
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import Members

EDGE_SHARE = 0.1  # of the rows are held out at each edge of a measure,
EDGE_ROWS = 8, 128  # within these numbers
MEASURED_EDGES = 16  # the measures that matter most; the others get their overall slope
LEAST_SLOPE = 0.7  # of the overall slope: a trend that flattened at the edge may yet go on
CHANCE_ROWS = 8.0  # an idle column's importance is up to about this many rows' share of the noise
MISTAKE_POWER = 4.0  # a value is half taken for a mistake at about 1.2 sd past the range
MISTAKE_MARGIN = 2.0
ALLOWED = 16.0  # the causes of a far row's doubt overlap, which matters most where it is small
MOST_LOGGED = 4.0  # a factor of e^2 for each sd
USUAL_NEW = 0.2  # if this share of the training rows had a level of their own, one more is no news

RELATION_SD = 0.3  # a sum of standardised measures that varies less than this is a relation
RELATION_COST = (
    2.0  # nets split an effect between columns that move together; it may be one's alone
)
_RELATION_MEASURES = 256  # more would take longer than the nets do
_ROWS_PER_MEASURE = 10  # fewer would show relations by chance
_RELATION_ROWS = 100_000

_PROBE_ROWS = 256  # on which each input is changed, to see how much the prediction moves
_WIDE_INPUTS = 200
_WIDE_PROBE_ROWS = 64  # a wide table has too many inputs to afford more
_FURTHEST_EDGE = 3.0  # in sd: an edge further out was set by an outlier
_LEVEL = 0.95  # at which two t distributions are matched


class Training(NamedTuple):
    """The rows that the nets were trained on."""

    table: Table
    x: np.ndarray
    standard: np.ndarray  # the targets
    folds: np.ndarray  # each row's


def learn(encoder: Encoder, members: Members, rows: Training, rng: np.random.Generator) -> Doubt:
    """Probe the trained nets, and hold out each measure's edges and each category's levels."""

    # A kernel head remembers some of its rows' noise, so it is probed only where it leads.
    leads = members.blend and members.blend.share > 1 / 2
    probed = members if leads else replace(members, head=None)

    def predict(x: np.ndarray) -> np.ndarray:
        return probed.run(np.asarray(x, float)).latent.mean

    size = _PROBE_ROWS if encoder.width < _WIDE_INPUTS else _WIDE_PROBE_ROWS
    sample, others = rows.x[rng.choice(len(rows.x), (2, size), replace=len(rows.x) < 2 * size)]
    usual = predict(sample)

    def importance(inputs: list[int]) -> float:
        """The variance of the target that these inputs move."""
        mixed = sample.copy()
        mixed[:, inputs] = others[:, inputs]
        return float(np.mean((predict(mixed) - usual) ** 2) / 2)

    importances = np.array([importance([measure]) for measure in range(encoder.measures)])
    categories = range(encoder.measures, len(encoder.units()))
    new = [_new_level(encoder, unit, predict, rows, size, rng) for unit in categories]
    edges = _edges(encoder, predict, rows, importances)
    # Nets give even an idle column some importance. A trend no stronger is not followed far.
    by_chance = CHANCE_ROWS * members.level / len(rows.x)
    edges = edges._replace(slopes=edges.slopes * importances / (importances + by_chance))
    return Doubt(
        unknown=np.r_[importances, [variance for variance, _ in new]],
        novelty=np.r_[np.ones(encoder.measures), [is_news for _, is_news in new]],
        edges=edges,
        relations=_relations(encoder, rows.x, importances),
        allowed=ALLOWED,
        drift=_drift(encoder, edges, len(rows.x)),
        most_logged=MOST_LOGGED,
        shape_weights=student_t(DF).weights,
    )


def _new_level(
    encoder: Encoder,
    unit: int,
    predict: Callable[[np.ndarray], np.ndarray],
    rows: Training,
    size: int,
    rng: np.random.Generator,
) -> tuple[float, bool]:
    """The variance for a new level of one category, and whether such a level is news.

    It is how far the prediction moves when a known level is hidden from the nets. The levels are a
    sample of those that there could be, and a few say little of the next: hence Student's t.
    """
    category = encoder.layout[unit - encoder.measures].category
    codes = category.codes(rows.table.columns[category.position])
    count = len(category.levels)
    known = codes < count
    # A new level is more like the rare ones than most rows' are, so each level counts alike.
    chances = known / np.bincount(codes)[codes]
    x = rows.x[rng.choice(len(codes), size, p=chances / chances.sum())]
    moved = np.mean((predict(encoder.as_new(x, [unit])) - predict(x)) ** 2)
    df = max(count - 1, 1)
    tails = max(special.stdtrit(df, _LEVEL) / special.stdtrit(DF, _LEVEL), 1) ** 2
    # Where the folds held whole levels out, the calibration has met new ones already.
    unmet = levels.shared_between_folds(codes[known], rows.folds[known])
    return float(unmet * moved * (count + 1) / df * tails), bool(1 - known.mean() < USUAL_NEW)


def _edges(
    encoder: Encoder,
    predict: Callable[[np.ndarray], np.ndarray],
    rows: Training,
    importances: np.ndarray,
) -> Edges:
    """Each measure's slope at its two edges, and the cost of a mistaken value out there."""
    scaling = encoder.scaling

    def in_spreads(measure: int) -> np.ndarray:
        return np.sinh(
            scaling.centre[measure] + scaling.scale[measure] * rows.x[:, measure].astype(float)
        )

    with np.errstate(over="ignore", invalid="ignore"):  # a wild value's square
        sds = np.nan_to_num(
            [in_spreads(measure).std() for measure in range(encoder.measures)], nan=np.inf
        )
    sds = np.maximum(sds, scaling.scale)  # which is never 0
    overall = np.sqrt(importances) / sds
    slopes = np.tile(overall, (2, 1))
    count = int(np.clip(EDGE_SHARE * len(rows.x), *EDGE_ROWS))
    count = min(count, len(rows.x) // 2)
    for measure in np.argsort(-importances)[:MEASURED_EDGES]:
        values = in_spreads(measure)
        order = values.argsort()
        for side, ranked in enumerate([order, order[::-1]]):
            outer = ranked[:count]
            beyond = np.mean(np.minimum(abs(values[outer] - values[ranked[count]]), 1e100) ** 2)
            if beyond > 0:
                held = rows.x[outer]
                held[:, measure] = rows.x[ranked[count], measure]
                errors = [rows.standard[outer] - predict(x) for x in (held, rows.x[outer])]
                lost = max(np.mean(errors[0] ** 2 - errors[1] ** 2), 0)
                slopes[side, measure] = max(np.sqrt(lost / beyond), LEAST_SLOPE * overall[measure])
    ends = np.minimum(np.abs([scaling.low, scaling.high]), _FURTHEST_EDGE)
    return Edges(
        slopes=slopes,
        costs=importances * (1 + ends**2) * ~scaling.clock,
        powers=np.full(encoder.measures, MISTAKE_POWER),
        margins=np.full(encoder.measures, MISTAKE_MARGIN),
        sds=sds,
    )


def _relations(encoder: Encoder, x: np.ndarray, importances: np.ndarray) -> Relations:
    """Among the numbers that are never missing and are no clocks."""
    scaling = encoder.scaling
    numbers = np.flatnonzero(~(scaling.clock | scaling.has_gaps)[: len(encoder.numbers)])
    numbers = numbers[np.argsort(-importances[numbers])[:_RELATION_MEASURES]]
    axes = np.zeros((encoder.measures, 0))
    if 1 < len(numbers) <= len(x) / _ROWS_PER_MEASURE:
        sample = x[:: 1 + len(x) // _RELATION_ROWS, numbers]
        variances, found = np.linalg.eigh(np.cov(sample.T))
        axes = np.zeros((encoder.measures, int((variances < RELATION_SD**2).sum())))
        axes[numbers] = found[:, : axes.shape[1]]
    along = x[:, : encoder.measures] @ axes.astype(x.dtype)
    low, high = along.min(axis=0).astype(float), along.max(axis=0).astype(float)
    return Relations(axes, low, high, RELATION_COST * importances @ axes**2)


def _drift(encoder: Encoder, edges: Edges, rows: int) -> float:
    """How far the clocks' trends could move the target from one row to the next."""
    scaling = encoder.scaling
    clock = scaling.clock
    ends = [
        np.sinh((scaling.centre + scaling.scale * end)[clock])
        for end in (scaling.low, scaling.high)
    ]
    return float(np.linalg.norm(edges.slopes[1, clock] * (ends[1] - ends[0]) / rows))
