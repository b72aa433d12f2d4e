"""What a fitted model does with new rows, for all its targets: predict, learn, and judge them."""

from typing import NamedTuple

import numpy as np

from jaxregress.core import adaptive, xp_numpy
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.tables.table import Table
from jaxregress.tabular.model import adaptation, clock, doubt
from jaxregress.tabular.model.adaptation import Labelled, Predicted
from jaxregress.tabular.model.fitted import Model, Target
from jaxregress.tabular.model.tracking import Adaptation


class Unfamiliar(NamedTuple):
    """How unlike the training rows each row is.

    Attributes:
        score: (rows,): the standard deviations by which it lies outside what training saw. A new
            level, or a first gap, counts as 1.
        column: (rows,): the name of the column to blame where the score is 1 or more; else None.
    """

    score: np.ndarray
    column: np.ndarray


def predict(model: Model, table: Table, horizons: np.ndarray | None) -> PredictiveDistribution:
    """The rows' distribution, at these horizons or else at the default ones."""
    each = []
    for target in model.targets:
        ahead = _default_horizons(model, target, table) if horizons is None else horizons
        each.append(adaptation.predict(target.ensemble, target.adaptation, table, ahead))
    return _distribution(model, table, each)


def update(model: Model, rows: list[Labelled]) -> Model:
    """The model after it has learnt each target's rows, in time order if it has a clock."""
    order = model.clock and model.clock.order(model.clock.times(rows[0].table))
    targets = []
    for target, data in zip(model.targets, rows, strict=True):
        _check_support(target, data)
        data = data if order is None else data.take(order)
        targets.append(
            _adapted(
                model, target, adaptation.update(target.ensemble, target.adaptation, data), data
            )
        )
    return model._replace(targets=tuple(targets))


def stream(model: Model, rows: list[Labelled], delay: int) -> tuple[Model, PredictiveDistribution]:
    """The model after a stream, and what it predicted along the way."""
    targets = []
    each = []
    for target, data in zip(model.targets, rows, strict=True):
        _check_support(target, data)
        state, predicted = adaptation.stream(target.ensemble, target.adaptation, data, delay)
        targets.append(_adapted(model, target, state, data))
        each.append(predicted)
    model = model._replace(targets=tuple(targets))
    return model, _distribution(model._replace(clock=None), rows[0].table, each)


def with_delay(model: Model, delay: int) -> Model:
    """The model of a user who has said that targets come this late."""
    targets = (
        t._replace(adaptation=adaptation.with_stated_delay(t.adaptation, delay))
        for t in model.targets
    )
    return model._replace(targets=tuple(targets))


def reset(model: Model) -> Model:
    """The model as training left it."""
    latest = model.clock and model.clock.trained
    targets = (
        t._replace(adaptation=adaptation.reset(t.ensemble, t.adaptation), latest=latest)
        for t in model.targets
    )
    return model._replace(targets=tuple(targets))


def usual_horizon(target: Target) -> float:
    """The horizon of a row whose time does not tell: the stated one, or the updates' size."""
    return float(adaptive.usual_horizon(xp_numpy, target.adaptation.head.pace))


def unfamiliar(model: Model, table: Table) -> Unfamiliar:
    """Each row's `furthest` distance, with its column's name if that is far."""
    score, blamed = furthest(model, table)
    column = np.array(model.schema.names, object)[blamed]
    column[score < 1] = None
    return Unfamiliar(score, column)


def furthest(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's greatest distance from training, over all targets; and that column's position."""
    score = np.zeros(table.rows)
    blamed = np.zeros(table.rows, np.intp)
    for target in model.targets:
        ensemble = target.ensemble
        positions = np.array(ensemble.encoder.positions())
        adapted = bool(target.adaptation.head.rows)
        for rows in ensemble.pieces(table.rows) if len(positions) else ():
            examined = ensemble.encoder.examine(table.take(rows))
            distances = doubt.distances(ensemble.doubt, ensemble.encoder, examined, adapted=adapted)
            greatest = distances.max(axis=1)
            blamed[rows] = np.where(
                greatest > score[rows], positions[distances.argmax(axis=1)], blamed[rows]
            )
            score[rows] = np.maximum(greatest, score[rows])
    return score, blamed


def _distribution(model: Model, table: Table, each: list[Predicted]) -> PredictiveDistribution:
    marginals, sharings = zip(*each, strict=True)
    if model.clock and np.isfinite(times := model.clock.times(table)).all():
        places = times / model.clock.step * model.clock.rows_per_step
        sharings = tuple(sharing._replace(places=places) for sharing in sharings)
    names = tuple(target.meaning.name for target in model.targets)
    return PredictiveDistribution(marginals, model.flat, names, model.calibration_rows, sharings)


def _check_support(target: Target, data: Labelled) -> None:
    support = target.ensemble.target.support
    for outside, inferred in () if support.is_plain else support.strays(data.y):
        if not inferred and len(rows := np.flatnonzero(outside & (data.weights > 0))):
            raise ValueError(
                f"{target.meaning.name} is {data.y[rows[0]]:g} in row {rows[0]}, but the model was "
                f"told that it is {support.describe()}"
            )


def _default_horizons(model: Model, target: Target, table: Table) -> np.ndarray:
    usual = usual_horizon(target)
    if model.clock is None or target.latest is None or model.delay is not None:
        return np.full(table.rows, usual)
    return model.clock.horizons(target.latest, model.clock.times(table), usual)


def _adapted(model: Model, target: Target, state: Adaptation, data: Labelled) -> Target:
    latest = target.latest
    if model.clock and latest:
        known = ~np.isnan(data.y) & (data.weights > 0)
        latest = clock.advanced(latest, model.clock.times(data.table)[known])
    return target._replace(adaptation=state, latest=latest)
