"""Correct a frozen ensemble as new targets arrive, with the adaptive head on its features."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxregress._runtime import startup
from jaxregress.core import adaptive, xp_numpy
from jaxregress.core.adaptive import Observations
from jaxregress.core.adaptive.state import BANK, CONSTANTS, Bank, Constants, blank_rows, map_arrays
from jaxregress.predictive.marginal import Joined, Marginal
from jaxregress.predictive.sharing import Sharing
from jaxregress.tables.table import Table
from jaxregress.tabular.model import correction, crossing, strays, tracking
from jaxregress.tabular.model.ensemble import Ensemble, Frozen
from jaxregress.tabular.model.strays import Kind
from jaxregress.tabular.model.tracking import Adaptation, Strays, Tracked

# The head's filters, with priors for errors of about the noise's size. The first never corrects.
CORRECTING_BANK = BANK._replace(prior=(0.0, 0.3, 1.0, 1.0, 1.0, 1.0, 3.0, 3.0, 30.0, 100.0))

_NUMPY_SECONDS = 1e-3  # for a row; JAX takes a twentieth of that
_NO_REACH = 1e-3  # without a delay, a stream's errors share nothing
_MEASURED_ROWS = 1e15  # the features were scaled in training, so no stream re-measures them


class Labelled(NamedTuple):
    """Rows with one target, which is NaN where it is unknown."""

    table: Table
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: Any) -> "Labelled":
        """Some of the rows."""
        return Labelled(self.table.take(rows), self.y[rows], self.weights[rows])


class Predicted(NamedTuple):
    """One target's rows."""

    marginal: Marginal | Joined
    sharing: Sharing


def start(ensemble: Ensemble) -> Adaptation:
    """The adaptation of a newly trained ensemble."""
    return _unadapted(ensemble, CORRECTING_BANK, CONSTANTS)


def reset(ensemble: Ensemble, state: Adaptation) -> Adaptation:
    """Forget every row, and keep the constants that the model was made with."""
    return _unadapted(ensemble, state.head.bank, state.head.constants)


def with_stated_delay(state: Adaptation, delay: int) -> Adaptation:
    """The adaptation of a model whose user has said that targets come this late."""
    pace = state.head.pace._replace(stated=np.array(delay + 1.0))
    return state._replace(head=state.head._replace(pace=pace))


def predict(ensemble: Ensemble, state: Adaptation, table: Table, horizons: np.ndarray) -> Predicted:
    """Each row's distribution, that many rows after the last one learnt."""
    adapted = bool(state.head.rows)
    parts = []
    for rows in ensemble.pieces(table.rows):
        frozen = _forward(ensemble, state, table.take(rows), with_features=adapted)
        if adapted:
            parts.append(correction.ask(ensemble, state, frozen, horizons[rows]))
        else:
            parts.append(correction.uncorrected(ensemble, frozen))
    sharing = correction.sharing(ensemble, parts, horizons if adapted else horizons + np.inf)
    return Predicted(correction.marginal(ensemble, state, parts), sharing)


def update(ensemble: Ensemble, state: Adaptation, data: Labelled) -> Adaptation:
    """Learn any rows that wait, and then these in order."""
    head = state.head
    state = state._replace(
        head=head._replace(pace=adaptive.paced(xp_numpy, head.pace, len(data.y)))
    )
    before = state.strays
    due = np.where(np.isinf(before.ends), np.inf, np.minimum(before.ends, before.rows))
    state = _with_strays(ensemble, state, before._replace(ends=due))
    for part, after in strays.stretches(ensemble, state.strays, _taught(data), 0):
        for _, rows in _observe(ensemble, state, data.take(part)):
            state, _ = _run(tracking.update, ensemble, state, rows)
        state = _with_strays(ensemble, state, after)
    return state


def stream(
    ensemble: Ensemble, state: Adaptation, data: Labelled, delay: int
) -> tuple[Adaptation, Predicted]:
    """Predict each row, and learn its target `delay` rows later."""
    state = _with_queue(ensemble, state, delay)
    marginals = []
    all_parts = []
    for part, after in strays.stretches(ensemble, state.strays, _taught(data), delay):
        parts = []
        for frozen, rows in _observe(ensemble, state, data.take(part)):
            learnt_before = int(state.head.rows)
            state, backtest = _run(tracking.stream, ensemble, state, rows)
            parts.append(correction.replay(ensemble, state, frozen, backtest, learnt_before))
        marginals.append(correction.marginal(ensemble, state, parts))
        all_parts += parts
        state = _with_strays(ensemble, state, after)
    sharing = correction.sharing(ensemble, all_parts, np.full(len(data.y), delay + 1.0))
    return state, Predicted(Joined.of(marginals), sharing._replace(reach=delay / 2 + _NO_REACH))


def _unadapted(ensemble: Ensemble, bank: Bank, constants: Constants) -> Adaptation:
    """A head that takes the ensemble to be calibrated, on features of mean variance 1."""
    features = len(ensemble.projection.bias)
    head = adaptive.init(features, None, bank, constants)
    precision = head.constants.t_scale / ensemble.members.level
    shares = np.r_[np.full(features, 1 / features), 1, 0]  # slopes, intercept and swing
    xp_numpy.add_diagonal(head.covariance, np.outer(head.bank.prior, shares) / precision)
    head.record[:, 0, 0] = ensemble.rules.head_start
    head = head._replace(
        active=np.full(features + 1, _MEASURED_ROWS),
        precision=np.array(precision),
        evidence=np.array(ensemble.rules.trusted_rows),
        watch=head.watch._replace(opening=head.watch.opening[:0]),
    )
    return Adaptation(head, np.tile(ensemble.shape.weights, (len(head.record), 1)), strays.none())


def _with_queue(ensemble: Ensemble, state: Adaptation, delay: int) -> Adaptation:
    """The state with room for `delay` rows to wait. A change makes those that wait due."""
    if delay == state.head.delay:
        return state
    features = len(ensemble.projection.bias)
    state, _ = _run(tracking.update, ensemble, state, blank_rows(1, features))
    return state._replace(head=state.head._replace(waiting=blank_rows(delay, features)))


def _taught(data: Labelled) -> np.ndarray:
    return np.where(data.weights > 0, data.y, np.nan)


def _with_strays(ensemble: Ensemble, state: Adaptation, after: Strays) -> Adaptation:
    if after.gone[Kind.LOG] > state.strays.gone[Kind.LOG]:
        fresh = reset(ensemble, state)
        state = fresh._replace(head=crossing.plain_head(ensemble, state.head, fresh.head))
    return state._replace(strays=after)


def _forward(ensemble: Ensemble, state: Adaptation, table: Table, *, with_features: bool) -> Frozen:
    """The frozen prediction, on the scale on which the model adapts."""
    frozen = ensemble.forward(table, with_features=with_features)
    if not state.strays.gone[Kind.LOG]:
        return frozen
    return frozen._replace(latent=crossing.plain_latent(ensemble, frozen.latent))


def _observe(
    ensemble: Ensemble, state: Adaptation, data: Labelled
) -> Iterator[tuple[Frozen, Observations]]:
    """Piece by piece: the frozen prediction, and the rows as the head takes them.

    A pile or a whole number stands for a cell. The head learns a value drawn from within it, so
    that many equal targets do not pass for a lack of noise.
    """
    scale = strays.scale_after(ensemble, state.strays)
    discrete = scale.support.is_discrete
    draws = strays.draws(state.strays, _taught(data)) if discrete else None
    for rows in ensemble.pieces(len(data.y)):
        table, y, weights = data.take(rows)
        frozen = _forward(ensemble, state, table, with_features=True)
        precisions = correction.precisions(state.head, frozen.latent)
        cells = scale.cells(y)
        targets = cells.low
        if draws is not None:
            targets = cells.filled(frozen.latent.mean, np.sqrt(frozen.latent.variance), draws[rows])
        yield (
            frozen,
            Observations(frozen.features, frozen.latent.mean, targets, precisions, weights),
        )


def _run(
    step: Callable[..., Any], ensemble: Ensemble, state: Adaptation, rows: Observations
) -> tuple[Adaptation, Any]:
    fixed = tracking.Fixed(ensemble.shape, ensemble.bias, ensemble.rules)
    tracked = Tracked(state.head, state.shape_weights)
    count = len(rows.targets)
    turns = count + state.head.delay
    # For one row, NumPy is done before JAX has its arguments.
    if turns == 1 or not startup.worth_starting(turns * _NUMPY_SECONDS):
        rows = rows if count else blank_rows(1, rows.features.shape[1])
        with np.errstate(all="ignore"):  # a wild target overflows, and is then passed over
            tracked, result = step(xp_numpy, tracked, fixed, rows, count)
        result = result and map_arrays(lambda array: array[:count], result)
    else:
        from jaxregress.tabular.model import compiled  # it imports JAX

        tracked, result = compiled.scan_rows(step, tracked, fixed, rows)
    return Adaptation(tracked.head, tracked.shape_weights, state.strays), result
