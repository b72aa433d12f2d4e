"""One gradient step, and the conventions by which models and losses are called."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxregress.core import checks
from jaxregress.training import trees
from jaxregress.training.adapters import Adapter, Variables
from jaxregress.training.rows import Rows, as_columns, weights_like

Loss = Callable[..., Array]

_USUAL_BETA = 0.5  # for a loss whose `beta` has no default


class TrainState(NamedTuple):
    """All that changes from step to step.

    Attributes:
        variables: The model's, as in `Run.variables`.
        opt_state: The optimiser's.
        key: The run's key. Each step's random streams are derived from it and `step`.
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

    model: Adapter
    loss: Loss

    def losses(self, mean: Array, log_var: Array, y: Array, beta: ArrayLike | None) -> Array:
        """The loss of each element, or of each row as a column."""
        if y.shape != mean.shape:
            raise ValueError(
                f"the model predicts shape {mean.shape} for targets of shape {y.shape}; "
                "give it one output (out_features) for each column of y"
            )
        options = {} if beta is None or default_beta(self.loss) is None else {"beta": beta}
        values = self.loss(mean, log_var, y, **options)
        if values.shape[:1] != y.shape[:1]:
            raise ValueError(
                f"the loss must return a value per element, {y.shape}, or per row; "
                f"got shape {values.shape}"
            )
        return as_columns(values)


def default_beta(loss: Loss) -> float | None:
    """The loss's own beta, or None if it takes none."""
    parameter = inspect.signature(loss).parameters.get("beta")
    if parameter is None:
        return None
    return _USUAL_BETA if parameter.default is parameter.empty else parameter.default


def check_beta(loss: Loss, beta: object) -> None:
    """Refuse a negative beta, or any beta if the loss takes none."""
    checks.non_negative("beta", beta)
    if beta is not None and default_beta(loss) is None:
        raise ValueError("beta was given, but the loss has no `beta` argument")


def moments(output: Any) -> tuple[Array, Array]:
    """A model's output as `(mean, log_var)`, with at least one column, and at least in float32."""
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise TypeError(f"the model must return (mean, log_var), got {type(output).__name__}")
    mean, log_var = (
        jnp.asarray(a, jnp.promote_types(jnp.result_type(a), jnp.float32)) for a in output
    )
    if log_var.ndim == 1 and mean.ndim >= 2 and log_var.shape[0] == mean.shape[-1]:
        return mean, log_var[None]  # one learned noise level for each output
    return as_columns(mean), as_columns(log_var)


def start(
    model: Adapter,
    optimizer: optax.GradientTransformation,
    x: Any,
    key: Array,
    own: Variables | None = None,
    given: Variables | None = None,
) -> TrainState:
    """The state before the first step.

    Args:
        model: The model's adapter.
        optimizer: A built optimiser.
        x: Some rows of the inputs.
        key: The run's key.
        own: The variables that the model was built with. By default it makes them from the key.
        given: Any of the user's, which take the place of those.
    """
    variables = model.init(key, x) if own is None else own
    if given is not None:
        variables = trees.adopt(given, variables, whole=False)
    variables = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), variables)
    variables = model.lasting(variables, x)
    return TrainState(variables, optimizer.init(model.split(variables)[0]), key, jnp.int32(0))


def descend(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Rows,
    beta: ArrayLike | None,
) -> tuple[TrainState, Array]:
    """Step on the sum over the rows of the mean weighted loss of their elements."""
    model = objective.model
    params, rest = model.split(state.variables)

    def batch_loss(params: Any) -> tuple[Array, Any]:
        key = jax.random.fold_in(state.key, state.step)
        output, changed = model.apply(params, rest, batch.x, key, training=True)
        values = objective.losses(*moments(output), batch.y, beta)
        shares = weights_like(values, batch.weights)
        return jnp.sum(values * shares) * (len(values) / values.size), changed

    (value, changed), grads = jax.value_and_grad(batch_loss, has_aux=True)(params)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grads,
        state.opt_state,
        params,
        value=value,
        grad=grads,
        value_fn=lambda params: batch_loss(params)[0],
    )
    variables = model.merge(optax.apply_updates(params, updates), changed)
    return TrainState(variables, opt_state, state.key, state.step + 1), value
