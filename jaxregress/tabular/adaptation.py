"""Correct a frozen ensemble as new targets arrive, with the adaptive head on its features."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxregress import padding, streaming
from jaxregress.core import adaptive
from jaxregress.core.head import Prediction
from jaxregress.tabular import shapes
from jaxregress.tabular.distribution import Marginal
from jaxregress.tabular.ensemble import PIECE_ROWS, Ensemble, Moments
from jaxregress.tabular.table import Table

SHAPE_RATE = 0.002  # the share of the errors' shape that one row replaces
SHAPE_RETURN = 0.02  # and of that, the share that goes back to the trained shape
_FEW_ROWS = 16  # up to here, NumPy answers before JAX has taken its arguments


class Adaptation(NamedTuple):
    """All that changes after training. Rows are [features, error, precision, weight]."""

    head: adaptive.State
    shape: np.ndarray
    waiting: np.ndarray  # rows that `stream` has predicted, whose targets are not yet due


def start(ensemble: Ensemble) -> Adaptation:
    features = ensemble.basis.shape[1]
    head = adaptive.init(features, precision=adaptive.T_SCALE / ensemble.calibration.level)
    return Adaptation(head, ensemble.shape, np.empty((0, features + 3)))


def predict(ensemble: Ensemble, state: Adaptation, table: Table) -> Marginal:
    adapted, parts = bool(state.head.rows), []
    for piece in _pieces(table):
        moments, features = ensemble.forward(table.take(piece), adapted)
        if adapted:
            moments = _corrected(moments, _ask(state.head, _rows(moments, features, np.nan, 1.0)))
        parts.append(moments)
    return ensemble.marginal(_join(parts), state.shape)


def learn(
    ensemble: Ensemble,
    state: Adaptation,
    table: Table,
    y: np.ndarray,
    weights: np.ndarray,
    delay: int,
    backtest: bool,
) -> tuple[Adaptation, Marginal | None]:
    """Learn the rows in order. A backtest predicts each, and holds its target back `delay` rows."""
    if len(state.waiting) and (delay != state.head.delay or not backtest):
        state, _ = _advance(ensemble, state, None, state.waiting)
        state = state._replace(waiting=state.waiting[:0])
    if delay != state.head.delay:
        state = state._replace(head=adaptive.with_delay(state.head, delay))
    if backtest and not len(state.waiting):
        state = state._replace(waiting=np.zeros((delay, state.waiting.shape[1])))

    parts, seen_shapes = [], []
    for piece in _pieces(table):
        moments, features = ensemble.forward(table.take(piece), True)
        errors = ensemble.target.standardise(y[piece]) - moments.mean
        rows = _rows(moments, features, errors, weights[piece])
        queue = np.concatenate([state.waiting, rows])
        state, out = _advance(ensemble, state, rows if backtest else None, queue[: len(rows)])
        state = state._replace(waiting=queue[len(rows) :].copy())
        if backtest:
            corrected = _corrected(moments, out)
            parts.append(
                [np.where(out[:, 3], *pair) for pair in zip(corrected, moments, strict=True)]
            )
            seen_shapes.append(out[:, 4:])
    return state, ensemble.marginal(_join(parts), np.concatenate(seen_shapes)) if backtest else None


def _pieces(table: Table) -> list[slice]:
    return [slice(first, first + PIECE_ROWS) for first in range(0, max(table.rows, 1), PIECE_ROWS)]


def _join(parts: list[Any]) -> Moments:
    return Moments(*(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)))


def _rows(moments: Moments, features: np.ndarray, errors: Any, weights: Any) -> np.ndarray:
    rows = np.empty((len(features), features.shape[1] + 3))
    rows[:, :-3], rows[:, -3], rows[:, -1] = features, errors, weights
    rows[:, -2] = adaptive.T_SCALE / (moments.epistemic + moments.aleatoric)
    return rows


def _corrected(frozen: Moments, head: np.ndarray) -> Moments:
    """The head's noise stands for all the frozen variance, so it keeps that variance's split."""
    epistemic, noise = adaptive.T_SCALE * head[:, 1], adaptive.T_SCALE * head[:, 2]
    share = frozen.epistemic / (frozen.epistemic + frozen.aleatoric)
    return Moments(frozen.mean + head[:, 0], epistemic + share * noise, (1 - share) * noise)


def _ask(head: adaptive.State, rows: np.ndarray) -> np.ndarray:
    if len(rows) <= _FEW_ROWS:
        return _columns(np, adaptive.predict(np, head, rows[:, :-3], rows[:, -2]))
    with jax.enable_x64(True):
        return np.asarray(_predict(head, padding.pad(rows, padding.bucket(len(rows)))))[: len(rows)]


def _columns(xp: Any, head: Prediction) -> Any:
    return xp.asarray([head.mean, head.epistemic_variance, head.aleatoric_variance]).T


def _advance(
    ensemble: Ensemble, state: Adaptation, asked: np.ndarray | None, learnt: np.ndarray
) -> tuple[Adaptation, np.ndarray]:
    rows = len(learnt)
    size = padding.bucket(rows)
    with jax.enable_x64(True):
        head, shape, out = jax.tree.map(
            np.asarray,
            _scan(
                (state.head, state.shape),
                np.append(ensemble.shape, ensemble.bias),
                None if asked is None else padding.pad(asked, size),
                padding.pad(learnt, size),
                rows,
            ),
        )
    return Adaptation(head, shape, state.waiting), out[:rows]


@jax.jit
def _predict(head: adaptive.State, rows: Array) -> Array:
    return _columns(jnp, streaming.predict_rows(head, rows[:, :-3], rows[:, -2]))


@jax.jit
def _scan(
    state: tuple[adaptive.State, Array],
    trained: Array,
    asked: Array | None,
    learnt: Array,
    rows: Array,
) -> tuple[adaptive.State, Array, Array]:
    """Columns of the result: the head's three moments, whether it had learnt yet, and the shape."""
    trained_shape, bias = trained[:-1], trained[-1]

    def step(t: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        head, shape, out = carry
        if asked is not None:
            moments = _predict(head, asked[t][None])[0]
            out = out.at[t].set(jnp.concat([moments, (head.rows > 0)[None], shape]))
        features, (error, precision, weight) = learnt[t, :-3], learnt[t, -3:]
        head, z = streaming.learn_row(head, features, error, precision, weight)
        # One step of online EM for the shape.
        terms = shapes.log_components(z / adaptive.T_SCALE**0.5 + bias) + jnp.log(shape)
        goal = (1 - SHAPE_RETURN) * jax.nn.softmax(terms) + SHAPE_RETURN * trained_shape
        return head, jnp.where(jnp.isnan(goal), shape, shape + SHAPE_RATE * (goal - shape)), out

    out = jnp.zeros((len(learnt), 0 if asked is None else 4 + len(trained_shape)))
    return jax.lax.fori_loop(0, rows, step, (*state, out))
