"""An adaptive head for any model's features, with nothing to tune, as pure functions.

    state = streaming.init(in_features)
    state, prediction = streaming.stream(state, features, targets)

It chooses how fast to forget, and its noise, from its own errors; `core.adaptive` has the method.
`weights` are relative precisions, for each row or each element. Where a weight is 0 or a target is
NaN, the row is predicted and not learnt.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxregress import padding, xp
from jaxregress.blr.summary import highest_precision
from jaxregress.core import adaptive, checks
from jaxregress.core.adaptive import State
from jaxregress.core.head import Prediction

__all__ = ["State", "init", "predict", "stream", "update"]

_TILE_ROWS = 256


def init(
    in_features: int, out_features: int = 1, *, delay: int = 0, dtype: DTypeLike = float
) -> State:
    """A head with no data. Each array, and `rows` and `coverage`, has a leading axis of outputs.

    `delay` says that a target arrives only after this many further rows have been predicted. The
    head then calibrates itself for predictions that far ahead.
    """
    checks.count("in_features", in_features)
    checks.count("out_features", out_features)
    checks.count("delay", delay, minimum=0, maximum=adaptive.MAX_DELAY)
    dtype = jnp.promote_types(jax.dtypes.canonicalize_dtype(dtype), jnp.float32)

    def for_each_output(array: np.ndarray) -> np.ndarray:
        return np.stack([array] * out_features).astype(dtype if array.dtype == float else np.int32)

    return jax.device_put(jax.tree.map(for_each_output, adaptive.init(in_features, delay)))


def predict(state: State, features: ArrayLike, weights: ArrayLike | None = None) -> Prediction:
    """The distribution of each row, were it the next. Weights default to their mean so far."""
    x, _, w = _check(state, features, None, weights)
    if padding.traced(state) or not padding.on_host(x, w):
        return _predict(state, x, w)
    return padding.map_rows(partial(_predict, state), x, w)


def stream(
    state: State, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[State, Prediction]:
    """Predict each row, and learn its target `delay` rows later or at the end of the call."""
    x, y, w = _check(state, features, targets, weights)
    if state.delay or padding.traced(state) or not padding.on_host(x, y, w):
        return _stream(state, x, y, w, len(x))
    return padding.scan_rows(_stream, state, x, y, w)


def update(
    state: State, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> State:
    """Learn rows in order. How they are cut into calls makes no difference."""
    x, y, w = _check(state, features, targets, weights)
    if padding.traced(state) or not padding.on_host(x, y, w):
        return _update(state, x, y, w, len(x))[0]
    return padding.scan_rows(_update, state, x, y, w)[0]


def _check(state: State, features: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
    if state.anchor.ndim != 2:
        raise ValueError("this state holds several heads; call the function under jax.vmap")
    outputs, x = len(state.anchor), padding.as_array(features)
    checks.feature_matrix(x, state.anchor.shape[1] - 1)
    y, w = (None if a is None else padding.as_array(a) for a in (targets, weights))
    if y is not None:
        checks.target_matrix("targets", y, len(x), outputs)
    if w is not None and w.shape != (len(x), outputs):
        checks.row_weights("weights", w, len(x))
    return x, y, w


def _by_output(state: State, values: Array | None, rows: int) -> Array:
    """Targets or weights as (outputs, rows); the default is each output's mean weight."""
    if values is None:
        return jnp.broadcast_to(state.precision[:, None], (len(state.precision), rows))
    columns = (values[:, None] if values.ndim == 1 else values).astype(state.precision.dtype)
    return jnp.broadcast_to(columns.T, (len(state.precision), rows))


def predict_rows(state: State, x: Array, w: Array) -> Prediction:
    """Inside `jit`, for one output's state."""
    w = jnp.where(w > 0, w, state.precision)
    if len(x) <= _TILE_ROWS:
        return adaptive.predict(xp, state, x, w)
    tiles = -(-len(x) // _TILE_ROWS)
    index = jnp.arange(tiles * _TILE_ROWS).reshape(tiles, -1).clip(max=len(x) - 1)
    out = jax.lax.map(lambda index: adaptive.predict(xp, state, x[index], w[index]), index)
    return jax.tree.map(lambda leaf: leaf.reshape(-1)[: len(x)], out)


def learn_row(
    state: State, x: Array, y: Array, w: Array, copies: ArrayLike = 1.0
) -> tuple[State, Array]:
    """Inside `jit`, for one output's state. A row that cannot be learnt has the z-score NaN."""
    usable = jnp.isfinite(x @ x) & jnp.isfinite(y) & jnp.isfinite(w) & (w * copies > 0)
    return jax.lax.cond(
        usable,
        lambda: adaptive.learn(xp, state, x[None], y[None], w[None], copies),
        lambda: (state, jnp.full_like(y, jnp.nan)),
    )


def _each_output(function: Any, *arguments: Any) -> Any:
    # Not `vmap`, under which a `cond` would run both sides and copy the state.
    return jax.lax.map(lambda each: function(*each), arguments)


@jax.jit
@highest_precision
def _predict(state: State, x: Array, w: Array | None) -> Prediction:
    x = x.astype(state.anchor.dtype)
    out = _each_output(lambda s, w: predict_rows(s, x, w), state, _by_output(state, w, len(x)))
    return jax.tree.map(jnp.transpose, out)


@partial(jax.jit, static_argnames="predicts")
@highest_precision
def _stream(
    state: State, x: Array, y: Array, w: Array | None, rows: Array, predicts: bool = True
) -> tuple[State, Any]:
    length, lag = len(x), state.delay * predicts
    x = xp.pad_rows(x.astype(state.anchor.dtype), max(length, 1))
    y, w = (jnp.pad(_by_output(state, a, length), ((0, 0), (0, 1))) for a in (y, w))

    def run(state: State, y: Array, w: Array) -> tuple[State, Any]:
        def step(state: State, t: Array) -> tuple[State, Any]:
            asked = predict_rows(state, x[t][None], w[t][None]) if predicts else None
            s = t - lag
            return learn_row(state, x[s], y[s], w[s] * ((s >= 0) & (s < rows)))[0], asked

        return jax.lax.scan(step, state, jnp.arange(length + lag))

    state, out = _each_output(run, state, y, w)
    return state, jax.tree.map(lambda leaf: leaf[:, :length, 0].T, out)


_update = partial(_stream, predicts=False)
