"""An adaptive head for any model's features, with nothing to tune, as pure functions.

It chooses how fast to forget, and its noise, from its own errors; `core.adaptive` has the method.
Every function works under `jit` and `vmap`.

Example:
    >>> import numpy as np
    >>> from jaxregress import streaming
    >>> features = np.random.default_rng(0).normal(size=(200, 3))
    >>> state, prediction = streaming.stream(streaming.init(3), features, 2 * features[:, 0])
    >>> prediction.mean.shape, state.rows.tolist()
    ((200, 1), [200])
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxregress._runtime import padding
from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import as_array
from jaxregress._runtime.precision import highest_precision, working_dtype
from jaxregress._runtime.tiling import map_tiles
from jaxregress.core import adaptive, checks
from jaxregress.core.adaptive import Observations, Questions, State
from jaxregress.core.adaptive.state import Pace
from jaxregress.core.head import Prediction

__all__ = ["State", "init", "predict", "stream", "update"]


def init(
    in_features: int, out_features: int = 1, *, delay: int | None = None, dtype: DTypeLike = float
) -> State:
    """A head with no data.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row. Each gets its own filters.
        delay: A target arrives only after this many further rows have been predicted, at most
            10,000. `predict` then looks `delay + 1` rows ahead, whatever the updates' size.
        dtype: What rows are cast to; by default JAX's default float.

    Returns:
        A state whose arrays, `rows` and `coverage` among them, have a leading axis of outputs.
    """
    checks.count("in_features", in_features)
    checks.count("out_features", out_features)
    checks.count("delay", delay or 0, minimum=0, maximum=adaptive.MAX_DELAY)

    def for_each_output(array: np.ndarray) -> np.ndarray:
        cast = array.astype(working_dtype(dtype) if array.dtype == float else np.int32)
        return np.repeat(cast[None], out_features, axis=0)

    return jax.device_put(jax.tree.map(for_each_output, adaptive.init(in_features, delay)))


def predict(
    state: State,
    features: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    horizon: ArrayLike | None = None,
) -> Prediction:
    """The distribution of each row. Near rows are sharp, and far ones rest on what lasts.

    Args:
        state: The head.
        features: (rows, in_features).
        weights: Relative precisions, (rows,) or (rows, out_features); by default their mean so far.
        horizon: How many rows after the last one learnt these are: 1 is the very next. One number,
            or (rows,). By default it follows from the head's `delay`, or else it is the usual size
            of the recent updates.

    Returns:
        A `Prediction` whose arrays are (rows, out_features).
    """
    x, _, w = _check(state, features, None, weights)
    ahead = as_array(horizon)
    if ahead is not None:
        checks.horizons(ahead, len(x), known=isinstance(ahead, np.ndarray))
        ahead = ahead * np.ones(len(x), np.float32)
    return padding.map_rows(partial(_predict, state), x, w, ahead)


def stream(
    state: State, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[State, Prediction]:
    """Predict each row, and learn its target `delay` rows later.

    The last `delay` targets wait in the state for the next call, so a stream may be cut anywhere.

    Args:
        state: The head.
        features: (rows, in_features).
        targets: (rows, out_features), or (rows,) for one output. A NaN is predicted and not learnt.
        weights: Relative precisions, (rows,) or (rows, out_features); by default their mean so far.
            A row of weight 0 is predicted and not learnt.

    Returns:
        The next state, and a `Prediction` whose arrays are (rows, out_features).
    """
    return padding.scan_rows(_stream, state, *_check(state, features, targets, weights))


def update(
    state: State, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> State:
    """Learn rows in order, after any that `stream` left waiting.

    What is learnt does not depend on how the rows are cut into calls. Only `predict`'s default
    horizon does.

    Args:
        state: The head.
        features: (rows, in_features).
        targets: (rows, out_features), or (rows,) for one output. A NaN is skipped.
        weights: Relative precisions, (rows,) or (rows, out_features); by default their mean so far.
            A row of weight 0 is skipped.

    Returns:
        The next state.
    """
    x, y, w = _check(state, features, targets, weights)
    return padding.scan_rows(partial(_update, state.pace, len(x)), state, x, y, w)[0]


def _check(state: State, features: Any, targets: Any, weights: Any) -> tuple[Any, Any, Any]:
    if state.anchor.ndim != 2:
        raise ValueError("this state holds several heads; call the function under jax.vmap")
    outputs, width = state.anchor.shape
    x, y, w = map(as_array, (features, targets, weights))
    checks.feature_matrix(x, width - 1)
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


def _each_output(
    function: Callable[..., Any], state: State, x: Array, y: Array, w: Array | None, real: Array
) -> Any:
    """Call `function(state, rows)` for each output; rows past `real` count for nothing."""
    x = x.astype(state.anchor.dtype)
    copies = (jnp.arange(len(x)) < real).astype(x.dtype)

    def run(output: tuple[State, Array, Array]) -> Any:
        state, targets, precisions = output
        return function(
            state, Observations(x, jnp.zeros_like(targets), targets, precisions, copies)
        )

    # Not `vmap`, under which a `cond` would run both sides and copy the state.
    return jax.lax.map(run, (state, _by_output(state, y, len(x)), _by_output(state, w, len(x))))


@jax.jit
@highest_precision
def _predict(state: State, x: Array, w: Array | None, ahead: Array | None) -> Prediction:
    def run(output: tuple[State, Array]) -> Prediction:
        state, precisions = output
        horizons = adaptive.usual_horizon(xp, state.pace) if ahead is None else ahead
        horizons = jnp.broadcast_to(horizons, len(x)).astype(precisions.dtype)
        asked = x.astype(precisions.dtype), jnp.zeros_like(precisions), precisions, horizons

        def predict_tile(*tile: Array) -> Prediction:
            return adaptive.predict(xp, state, Questions(*tile))

        return map_tiles(predict_tile, *asked, most=adaptive.TILE_ROWS)

    return jax.tree.map(jnp.transpose, jax.lax.map(run, (state, _by_output(state, w, len(x)))))


@jax.jit
@highest_precision
def _stream(
    state: State, x: Array, y: Array, w: Array | None, real: Array
) -> tuple[State, Prediction]:
    run = partial(adaptive.stream, xp, real=real)
    state, prediction, _ = _each_output(run, state, x, y, w, real)
    return state, jax.tree.map(jnp.transpose, prediction)


@jax.jit
@highest_precision
def _update(
    pace: Pace, size: Array, state: State, x: Array, y: Array, w: Array | None, real: Array
) -> tuple[State, None]:
    """Learn one piece of an update of `size` rows, before which the head had this pace."""
    state = state._replace(pace=jax.vmap(lambda own: adaptive.paced(xp, own, size))(pace))
    return _each_output(partial(adaptive.update, xp), state, x, y, w, real)[0], None
