"""Which row is learnt when. JAX, torch and the estimator all follow these rules.

- `stream` predicts each row, and learns its target `delay` rows later. The last `delay` rows wait
  in the state, so a stream may be cut into calls anywhere.
- `update` takes targets that have arrived, so it first learns any rows that still wait.
- A row that teaches nothing still takes its turn in the queue.

Both return z-scores, (turns at learning, rungs), which are NaN where nothing was learnt.
"""

import math

from jaxregress.core import Array, Namespace
from jaxregress.core.adaptive import filters, screening
from jaxregress.core.adaptive.state import Observations, Questions, State, map_arrays
from jaxregress.core.head import Prediction


def stream(
    xp: Namespace, state: State, rows: Observations, real: Array
) -> tuple[State, Prediction, Array]:
    """Predict each row, then learn the row that is due.

    Args:
        xp: The arrays' namespace.
        state: One output's head.
        rows: At least one row.
        real: How many of them count; the rest are padding.

    Returns:
        The next state, the predictions, and the z-scores; a row of each for each row.
    """
    queue = map_arrays(lambda *parts: xp.concat(list(parts)), state.waiting, rows)
    due = _usable(xp, queue) & (xp.positions(queue.targets) < real)
    still_waiting = xp.positions(state.waiting.targets) + real
    horizons = (state.delay + 1) * xp.ones_like(rows.targets)
    questions = Questions(rows.features, rows.offsets, rows.precisions, horizons)

    def step(state: State, t: Array) -> tuple[State, tuple[Array, ...]]:
        asked = filters.predict(xp, state, Questions(*(array[t][None] for array in questions)))
        state, z = _learn_if(xp, due[t], state, queue, t)
        return state, (z, *(moment[0] for moment in asked))

    state, (z, *moments) = xp.scan(step, state, len(rows.targets))
    waiting = map_arrays(lambda array: array[still_waiting], queue)
    pace = state.pace._replace(sizes=state.pace.sizes * (real == 0))
    return state._replace(waiting=waiting, pace=pace), Prediction(*moments), z


def update(xp: Namespace, state: State, rows: Observations) -> tuple[State, Array]:
    """Learn the rows that wait, then these, of which there is at least one.

    Returns:
        The next state, and `delay` z-scores followed by one for each row.
    """
    if not state.delay:
        return _learn_all(xp, state, rows)
    state, earlier_z = xp.cond(
        _usable(xp, state.waiting).any(),
        lambda: _learn_all(xp, state, state.waiting),
        lambda: (state, math.nan * state.waiting.targets[:, None] * state.older.age),
    )
    state = state._replace(waiting=map_arrays(xp.zeros_like, state.waiting))
    state, z = _learn_all(xp, state, rows)
    return state, xp.concat([earlier_z, z])


def _usable(xp: Namespace, rows: Observations) -> Array:
    finite = xp.isfinite(xp.squared_norm(rows.features)) & xp.isfinite(rows.targets)
    return finite & xp.isfinite(rows.precisions) & (rows.precisions * rows.copies > 0)


def _learn_all(xp: Namespace, state: State, rows: Observations) -> tuple[State, Array]:
    usable = _usable(xp, rows)

    def step(state: State, t: Array) -> tuple[State, tuple[Array]]:
        state, z = _learn_if(xp, usable[t], state, rows, t)
        return state, (z,)

    state, (z,) = xp.scan(step, state, len(usable))
    return state, z


def _learn_if(
    xp: Namespace, flag: Array, state: State, rows: Observations, t: Array
) -> tuple[State, Array]:
    row = Observations(*(array[t] for array in rows))
    watch, passed_over = xp.cond(
        flag, lambda: screening.screen(xp, state, row), lambda: (state.watch, flag)
    )
    state = state._replace(watch=watch, rows=state.rows + flag)
    return xp.cond(
        flag & ~passed_over,
        lambda: filters.learn(xp, state, row),
        lambda: (state, math.nan * state.older.age),
    )
