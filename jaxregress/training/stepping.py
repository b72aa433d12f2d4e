"""Single steps, for a training loop of the user's own."""

from typing import Any

import jax
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxregress.losses import beta_nll
from jaxregress.training import adapters
from jaxregress.training.adapters.base import first_rows
from jaxregress.training.rows import as_batch, as_inputs, check_rows
from jaxregress.training.step import Loss, Objective, TrainState, check_beta, descend, start


def init_train_state(
    model: Any, optimizer: optax.GradientTransformation, x: Any, *, key: Array
) -> TrainState:
    """The state for `train_step`: the same start as `train` takes from this key.

    Args:
        model: A module, or a pair of functions, as `train` takes it.
        optimizer: A built optax optimiser.
        x: Inputs: arrays of shape (rows, ...), in any pytree. Only the first row is used, for the
            shapes.
        key: Decides the initial variables and the dropout.

    Returns:
        A `TrainState` at step 0.
    """
    adapter, own = adapters.adapt(model)
    return _start(adapter, optimizer, first_rows(as_inputs(x), 2), key, own)


def train_step(
    model: Any,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    x: Any,
    y: ArrayLike,
    *,
    beta: ArrayLike | optax.Schedule | None = None,
    weights: ArrayLike | None = None,
    loss: Loss = beta_nll,
) -> tuple[TrainState, Array]:
    """Take one compiled step on a batch.

    Args:
        model: As given to `init_train_state`.
        optimizer: The same object at every step: each new one compiles again.
        state: From `init_train_state`, or from the step before.
        x: Inputs: arrays of shape (rows, ...), in any pytree.
        y: Targets, (rows, ...).
        beta: A number, or a function of the step. By default the loss's own: 0.5 for `beta_nll`.
        weights: One for each row, or for each element of `y`. At weight 0 the data may be NaN.
        loss: `loss(mean, log_var, target)`, one value per element.

    Returns:
        The next `TrainState`, and the batch's weighted mean loss before the step.
    """
    if beta is not None:
        check_beta(loss, beta)
    beta = beta(state.step) if callable(beta) else beta
    objective = Objective(adapters.adapt(model)[0], loss)
    return _train_step(objective, optimizer, state, x, y, weights, beta)


_start = jax.jit(start, static_argnames=("model", "optimizer"))


@jax.jit(static_argnames="optimizer")
def _train_step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    x: Any,
    y: Array,
    weights: Array | None,
    beta: Array | None,
) -> tuple[TrainState, Array]:
    rows = check_rows("the batch's", x, y, weights)
    return descend(objective, optimizer, state, as_batch(rows, rows.length), beta)
