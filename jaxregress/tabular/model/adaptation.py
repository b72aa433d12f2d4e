"""Correct a frozen ensemble as new targets arrive, with the adaptive head on its features."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxregress._runtime import startup
from jaxregress._runtime.threads import map_on_cores
from jaxregress.core import adaptive, sizes, xp_numpy
from jaxregress.core.adaptive import Observations
from jaxregress.core.adaptive.state import BANK, CONSTANTS, Bank, Constants, blank_rows
from jaxregress.core.head import Prediction
from jaxregress.predictive.marginal import Marginal
from jaxregress.tables.table import Table
from jaxregress.tabular.model import tracking
from jaxregress.tabular.model.ensemble import Ensemble, Frozen, Moments
from jaxregress.tabular.model.tracking import Adaptation

# The head's filters, with priors for errors of about the noise's size. The first never corrects.
CORRECTING_BANK = BANK._replace(prior=(0.0, 0.3, 1.0, 1.0, 1.0, 3.0, 3.0, 10.0, 30.0, 100.0))

_MEASURED_ROWS = 1e15  # the features were scaled in training, so no stream re-measures them


class Labelled(NamedTuple):
    """Rows with one target, which is NaN where it is unknown."""

    table: Table
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: Any) -> "Labelled":
        """Some of the rows."""
        return Labelled(self.table.take(rows), self.y[rows], self.weights[rows])


def start(ensemble: Ensemble) -> Adaptation:
    """The adaptation of a newly trained ensemble."""
    return _unadapted(ensemble, CORRECTING_BANK, CONSTANTS)


def reset(ensemble: Ensemble, state: Adaptation) -> Adaptation:
    """Forget every row, and keep the constants that the model was made with."""
    return _unadapted(ensemble, state.head.bank, state.head.constants)


def predict(ensemble: Ensemble, state: Adaptation, table: Table) -> Marginal:
    """Each row's distribution, were it the next."""
    adapted = bool(state.head.rows)
    parts = []
    for rows in ensemble.pieces(table.rows):
        frozen = ensemble.forward(table.take(rows), with_features=adapted)
        if adapted:
            parts.append(_corrected(state.head, frozen.moments, _ask(state.head, frozen)))
        else:
            parts.append(frozen.moments)
    return ensemble.marginal(Moments.join(parts), state.shape_weights)


def update(ensemble: Ensemble, state: Adaptation, data: Labelled, delay: int) -> Adaptation:
    """Learn the rows in order, for predictions that are `delay` rows ahead."""
    state = _with_delay(ensemble, state, delay)
    for _, rows in _observe(ensemble, state.head, data):
        state, _ = _run(tracking.update, ensemble, state, rows)
    return state


def stream(
    ensemble: Ensemble, state: Adaptation, data: Labelled, delay: int
) -> tuple[Adaptation, Marginal]:
    """Predict each row, and learn its target `delay` rows later."""
    state = _with_delay(ensemble, state, delay)
    parts = []
    shapes = []
    for frozen, rows in _observe(ensemble, state.head, data):
        learnt_before = state.head.rows
        state, backtest = _run(tracking.stream, ensemble, state, rows)
        corrected = _corrected(state.head, frozen, backtest.correction)
        adapted = learnt_before + backtest.learnt.cumsum() - backtest.learnt > 0
        parts.append(Moments(*np.where(adapted, corrected, frozen)))
        shapes.append(backtest.shape_weights)
    return state, ensemble.marginal(Moments.join(parts), np.concatenate(shapes))


def _unadapted(ensemble: Ensemble, bank: Bank, constants: Constants) -> Adaptation:
    """A head that takes the ensemble to be calibrated, on features of mean variance 1."""
    features = len(ensemble.projection.bias)
    head = adaptive.init(features, 0, bank, constants)
    precision = head.constants.t_scale / ensemble.calibration.level
    shares = np.r_[np.full(features, 1 / features), 1, 0]  # slopes, intercept and swing
    xp_numpy.add_diagonal(head.covariance, np.outer(head.bank.prior, shares) / precision)
    head.record[0, 0] = ensemble.rules.head_start
    head = head._replace(
        active=np.full(features + 1, _MEASURED_ROWS),
        precision=np.array(precision),
        evidence=np.array(ensemble.rules.trusted_rows),
    )
    return Adaptation(head, ensemble.shape.weights)


def _with_delay(ensemble: Ensemble, state: Adaptation, delay: int) -> Adaptation:
    if delay == state.head.delay:
        return state
    nothing = blank_rows(1, len(ensemble.projection.bias))
    state, _ = _run(tracking.update, ensemble, state, nothing)  # it learns the rows that wait
    return state._replace(head=adaptive.with_delay(state.head, delay))


def _observe(
    ensemble: Ensemble, head: adaptive.State, data: Labelled
) -> Iterator[tuple[Moments, Observations]]:
    """Piece by piece: the frozen prediction, and its errors as rows for the head."""
    for rows in ensemble.pieces(len(data.y)):
        table, y, weights = data.take(rows)
        moments, features = ensemble.forward(table, with_features=True)
        errors = ensemble.target.standardise(y) - moments.mean
        yield moments, Observations(features, errors, _precisions(head, moments), weights)


def _precisions(head: adaptive.State, frozen: Moments) -> np.ndarray:
    """The ensemble's variances are squared scales of Student's t; the head's are Gaussian."""
    return head.constants.t_scale / frozen.variance


def _corrected(head: adaptive.State, frozen: Moments, correction: Prediction) -> Moments:
    """The head's noise stands for all the frozen variance, so it keeps that variance's split."""
    epistemic = head.constants.t_scale * correction.epistemic_variance
    noise = head.constants.t_scale * correction.aleatoric_variance
    share = frozen.epistemic / frozen.variance
    return Moments(frozen.mean + correction.mean, epistemic + share * noise, (1 - share) * noise)


def _ask(head: adaptive.State, frozen: Frozen) -> Prediction:
    precisions = _precisions(head, frozen.moments)

    def ask_tile(rows: slice) -> Prediction:
        return adaptive.predict(xp_numpy, head, frozen.features[rows], precisions[rows])

    tiles = map_on_cores(ask_tile, sizes.chunks(len(precisions), adaptive.TILE_ROWS))
    return tiles[0] if len(tiles) == 1 else Prediction(*np.concatenate(tiles, axis=1))


def _run(
    step: Callable[..., Any], ensemble: Ensemble, state: Adaptation, rows: Observations
) -> tuple[Adaptation, Any]:
    fixed = tracking.Fixed(ensemble.shape, ensemble.bias, ensemble.rules)
    count = len(rows.targets)
    alone = count == 1 and not state.head.delay  # NumPy is done before JAX has its arguments
    if alone or (count and startup.jax_would_hang()):
        with np.errstate(all="ignore"):  # a wild target overflows, and is then passed over
            return step(xp_numpy, state, fixed, rows, count)

    from jaxregress.tabular.model import compiled  # it imports JAX

    return compiled.scan_rows(step, state, fixed, rows)
