"""One gradient step, and the conventions by which models and losses are called."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxregress.core import checks
from jaxregress.losses import beta_nll
from jaxregress.training.rows import as_columns, check_rows

Variables = dict[str, Any]
Loss = Callable[..., Array]

# The argument names by which a model learns that it is training, and the value that says so.
_TRAINING_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}
_USUAL_BETA = 0.5  # for a loss whose `beta` has no default


class TrainState(NamedTuple):
    """All that changes from step to step.

    Attributes:
        variables: The model's, for `model.apply`.
        opt_state: The optimiser's.
        key: The run's key. Each step's dropout is derived from it and `step`.
        step: How many steps have been taken.
    """

    variables: Variables
    opt_state: Any
    key: Array
    step: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Objective:
    """A model and its loss: static under `jit`."""

    model: nn.Module
    loss: Loss

    def __hash__(self) -> int:
        return hash((type(self.model), self.loss))  # a module that holds a list has no hash

    @property
    def default_beta(self) -> float | None:
        """The loss's own beta, or None if it takes none."""
        parameter = inspect.signature(self.loss).parameters.get("beta")
        if parameter is None:
            return None
        return _USUAL_BETA if parameter.default is parameter.empty else parameter.default

    def check_beta(self, beta: object) -> None:
        """Refuse a negative beta, or any beta if the loss takes none."""
        checks.non_negative("beta", beta)
        if beta is not None and self.default_beta is None:
            raise ValueError("beta was given, but the loss has no `beta` argument")

    def flags(self, *, training: bool) -> dict[str, Any]:
        """The keywords that tell this model whether it is training."""
        names = inspect.signature(self.model.__call__).parameters
        return {name: on == training for name, on in _TRAINING_FLAGS.items() if name in names}

    def predict(self, variables: Variables, x: Array) -> tuple[Array, Array]:
        """`(mean, log_var)` in evaluation mode."""
        return _moments(self.model.apply(variables, x, **self.flags(training=False)))

    def losses(self, mean: Array, log_var: Array, y: Array, beta: ArrayLike | None) -> Array:
        """The loss of each element, or of each row as a column."""
        if y.shape != mean.shape:
            raise ValueError(
                f"the model predicts shape {mean.shape} for targets of shape {y.shape}; "
                "give it one output (out_features) for each column of y"
            )
        options = {} if beta is None or self.default_beta is None else {"beta": beta}
        values = self.loss(mean, log_var, y, **options)
        if values.shape[:1] != y.shape[:1]:
            raise ValueError(
                f"the loss must return a value per element, {y.shape}, or per row; "
                f"got shape {values.shape}"
            )
        return as_columns(values)


def _moments(output: Any) -> tuple[Array, Array]:
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise TypeError(f"the model must return (mean, log_var), got {type(output).__name__}")
    mean, log_var = output
    if log_var.ndim == 1 and mean.ndim == 2 and log_var.shape[0] == mean.shape[1]:
        return mean, log_var[None]  # one learned noise level for each output
    return as_columns(mean), as_columns(log_var)


def start(
    objective: Objective, optimizer: optax.GradientTransformation, x: Array, key: Array
) -> TrainState:
    """The state before the first step: the variables are those of `model.init(key, x)`."""
    rngs = {"params": key, "dropout": key}
    variables = dict(objective.model.init(rngs, x[:1], **objective.flags(training=False)))
    return TrainState(variables, optimizer.init(variables["params"]), key, jnp.int32(0))


def descend(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    x: Array,
    y: Array,
    shares: Array,
    beta: ArrayLike | None,
) -> tuple[TrainState, Array]:
    """Step on the sum over rows of `shares` times the mean loss of the row's outputs."""
    params = state.variables["params"]
    others = [name for name in state.variables if name != "params"]

    def batch_loss(params: Any) -> tuple[Array, Variables]:
        output, changed = objective.model.apply(
            {**state.variables, "params": params},
            x,
            rngs={"dropout": jax.random.fold_in(state.key, state.step)},
            mutable=others,
            **objective.flags(training=True),
        )
        values = objective.losses(*_moments(output), y, beta)
        shares_ = shares.reshape(shares.shape + (1,) * (values.ndim - shares.ndim))
        return jnp.sum(values * shares_) * (len(values) / values.size), dict(changed)

    (value, changed), grads = jax.value_and_grad(batch_loss, has_aux=True)(params)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grads,
        state.opt_state,
        params,
        value=value,
        grad=grads,
        value_fn=lambda params: batch_loss(params)[0],
    )
    variables = {**changed, "params": optax.apply_updates(params, updates)}
    return TrainState(variables, opt_state, state.key, state.step + 1), value


def init_train_state(
    model: nn.Module, optimizer: optax.GradientTransformation, x: ArrayLike, *, key: Array
) -> TrainState:
    """The state for `train_step`: the same start as `train` takes from this key.

    Args:
        model: A Linen module whose `__call__(x)` returns `(mean, log_var)`.
        optimizer: A built optax optimiser.
        x: Inputs, (rows, ...). Only the first row is used, for the shapes.
        key: Decides the initial variables and the dropout.

    Returns:
        A `TrainState` at step 0.
    """
    return _start(Objective(model, beta_nll), optimizer, jnp.asarray(x)[:1], key)


def train_step(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    x: ArrayLike,
    y: ArrayLike,
    *,
    beta: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    loss: Loss = beta_nll,
) -> tuple[TrainState, Array]:
    """Take one compiled step on a batch.

    Args:
        model: As given to `init_train_state`.
        optimizer: The same object at every step: each new one compiles again.
        state: From `init_train_state`, or from the step before.
        x: Inputs, (rows, ...).
        y: Targets, (rows, outputs) or (rows,).
        beta: By default the loss's own: 0.5 for `beta_nll`.
        weights: One for each row, or for each element of `y`. At weight 0 the data may be NaN.
        loss: `loss(mean, log_var, target)`, one value per element.

    Returns:
        The next `TrainState`, and the batch's weighted mean loss before the step.
    """
    objective = Objective(model, loss)
    if beta is not None:
        objective.check_beta(beta)
    return _train_step(objective, optimizer, state, x, y, weights, beta)


_start = jax.jit(start, static_argnames="optimizer")


@jax.jit(static_argnames="optimizer")
def _train_step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    x: Array,
    y: Array,
    weights: Array | None,
    beta: Array | None,
) -> tuple[TrainState, Array]:
    x, y, weights = check_rows("the batch's", x, y, weights).take(jnp.arange(len(x)))
    weights = jnp.ones((len(x), 1)) if weights is None else weights
    total = weights.mean(axis=1).sum()
    return descend(objective, optimizer, state, x, y, weights / jnp.where(total, total, 1), beta)
