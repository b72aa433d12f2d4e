"""Train one model, with the whole loop compiled."""

import flax.linen as nn
import jax
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxregress._runtime.devices import flat_mesh, mesh_of
from jaxregress.losses import beta_nll
from jaxregress.training import loop
from jaxregress.training.loop import Recipe, Run, Setting
from jaxregress.training.optimizers import (
    DEFAULT_LEARNING_RATE,
    FromRate,
    Optimizer,
    Rate,
    check_learning_rate,
)
from jaxregress.training.rows import check_rows, check_validation
from jaxregress.training.step import Loss, Objective

_fit = jax.jit(loop.fit)


def train(
    model: nn.Module,
    x: ArrayLike,
    y: ArrayLike,
    *,
    key: Array,
    beta: ArrayLike | optax.Schedule | None = None,
    learning_rate: ArrayLike | optax.Schedule | None = None,
    epochs: int = 80,
    batch_size: int = 64,
    optimizer: Optimizer = optax.adam,
    loss: Loss = beta_nll,
    weights: ArrayLike | None = None,
    validation: tuple[ArrayLike, ...] | None = None,
    patience: int | None = None,
    mesh: Mesh | None = None,
) -> Run:
    """Train `model` on (x, y). Pure, so it also runs inside `jit`, `vmap` and `grad`.

    Args:
        model: A Linen module whose `__call__(x)` returns `(mean, log_var)`. If that has an
            argument `train`, `training`, `is_training` or `deterministic`, it is set. The module
            gets a "dropout" key, and collections such as "batch_stats" are updated.
        x: Inputs, (rows, ...).
        y: Targets, (rows, outputs) or (rows,).
        key: Decides the initial variables, the batches and the dropout.
        beta: A number, or a function of the step. By default the loss's own: 0.5 for `beta_nll`.
        learning_rate: A number, or a function of the step; by default 1e-3.
        epochs: Passes over the rows. Each uses every row once.
        batch_size: The most rows in a step.
        optimizer: A function from the learning rate to an optax optimiser, or a built optimiser.
        loss: `loss(mean, log_var, target)`, one value per element. It is passed `beta` if it has
            such an argument.
        weights: One for each row, or for each element of `y`. At weight 0 the data may be NaN.
        validation: `(x, y)` or `(x, y, weights)`, scored after each epoch.
        patience: Stop after this many epochs without a better validation loss (taken at beta 0),
            and return the best epoch's variables.
        mesh: Split each batch over these devices.

    Returns:
        A `Run`, with the trained `variables` and each epoch's `history`.

    Example:
        >>> from jaxregress import HeteroscedasticMLP
        >>> model, x = HeteroscedasticMLP(), jax.random.normal(jax.random.key(1), (200, 3))
        >>> run = train(model, x, x.sum(axis=1), key=jax.random.key(0), epochs=20)
        >>> mean, log_var = model.apply(run.variables, x)
        >>> mean.shape, run.history["loss"].shape
        ((200, 1), (20,))
    """
    objective = Objective(model, loss)
    objective.check_beta(beta)
    check_learning_rate(optimizer, learning_rate)
    rows = check_rows("the training", x, y, weights)
    held_out = check_validation(rows, validation)
    if patience is not None and held_out is None:
        raise ValueError("patience needs validation=(x, y) to stop on")
    beta_schedule, beta = (beta, None) if callable(beta) else (None, beta)
    rate = DEFAULT_LEARNING_RATE if learning_rate is None else learning_rate
    rate_schedule, rate = (rate, None) if callable(rate) else (None, rate)
    recipe = Recipe(
        objective,
        FromRate(optimizer, rate_schedule),
        epochs,
        batch_size,
        patience,
        beta_schedule,
        mesh and flat_mesh(mesh),
    )
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
    if split := mesh_of(rows.x) or mesh_of(rows.y):  # any device may need any row for its batch
        whole = NamedSharding(recipe.mesh or split, PartitionSpec())
        rows, held_out = jax.device_put((rows, held_out), whole)
    return _fit(recipe, rows, held_out, Setting(key, beta, Rate(rate)))
