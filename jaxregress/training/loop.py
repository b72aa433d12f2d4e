"""The one training loop, which `train`, `sweep` and the estimator all compile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxregress import metrics
from jaxregress._runtime import random_bits
from jaxregress.core import checks, sizes
from jaxregress.training.evaluation import exploded, score
from jaxregress.training.rows import Rows, Subset, select
from jaxregress.training.step import Objective, TrainState, Variables, descend, start


@jax.tree_util.register_static
@dataclass(frozen=True)
class Recipe:
    """What all the runs of one compilation share."""

    objective: Objective
    optimizer: Callable[[Any], optax.GradientTransformation]  # of a run's hyperparameters
    epochs: int
    batch_size: int
    patience: int | None = None
    beta_schedule: optax.Schedule | None = None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        checks.count("epochs", self.epochs)
        checks.count("batch_size", self.batch_size)
        if self.patience is not None:
            checks.count("patience", self.patience)


class Setting(NamedTuple):
    """What differs from run to run."""

    key: Any
    beta: Any
    hyperparameters: Any  # a pytree, from which the recipe builds the run's optimiser
    training: Subset | None = None  # None: every row
    validation: Subset | None = None


class Run(NamedTuple):
    """A finished training run.

    Attributes:
        variables: The trained variables, for `model.apply`.
        history: "loss" and, with validation rows, "val_loss", "val_rmse" and "val_nll". Each is
            (epochs,), and NaN after an early stop.
        epochs: How many were run.
        best_epoch: The epoch, counted from 0, that `variables` come from.
        diverged: Whether the run stopped being finite, or ended far worse than it began.
    """

    variables: Variables
    history: dict[str, Array]
    epochs: Array
    best_epoch: Array
    diverged: Array


def begin(recipe: Recipe, rows: Rows, setting: Setting) -> TrainState:
    """The run's state before its first step."""
    optimizer = recipe.optimizer(setting.hyperparameters)
    return start(recipe.objective, optimizer, rows.x, setting.key)


def run_epoch(
    recipe: Recipe, rows: Rows, setting: Setting, state: TrainState
) -> tuple[TrainState, Array]:
    """Use every row once, and return the mean loss.

    Rows are dealt to the batches in turn, so their sizes differ by at most one. The slots left over
    repeat real rows at weight 0.
    """
    subset = setting.training
    capacity = len(rows.x if subset is None else subset.rows)
    n = capacity if subset is None else subset.size
    most_steps = sizes.divide_up(capacity, recipe.batch_size)
    steps = sizes.divide_up(n, recipe.batch_size)
    slots = min(recipe.batch_size, capacity)
    if subset is None:
        slots = sizes.divide_up(capacity, most_steps)

    positions = jnp.arange(most_steps)[:, None] + steps * jnp.arange(slots)
    order = random_bits.shuffle(random_bits.bits_at(state.key, state.step), positions % n, n)
    order = order if subset is None else subset.rows[order]
    shares = (positions < n) * (steps / n / _mean_weight(rows, subset))
    optimizer = recipe.optimizer(setting.hyperparameters)

    def step(batch: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, total = carry
        x, y, weights = rows.take(order[batch])
        share = shares[batch][:, None] * (1.0 if weights is None else weights)
        if recipe.mesh is not None:
            split = NamedSharding(recipe.mesh, PartitionSpec(recipe.mesh.axis_names))
            x, y, share = jax.lax.with_sharding_constraint((x, y, share), split)
        beta = recipe.beta_schedule(state.step) if recipe.beta_schedule else setting.beta
        state, loss = descend(recipe.objective, optimizer, state, x, y, share, beta)
        return state, total + loss

    state, total = jax.lax.fori_loop(0, steps, step, (state, jnp.zeros(())))
    return state, total / steps


def _mean_weight(rows: Rows, subset: Subset | None) -> Array | float:
    if rows.weights is None:
        return 1.0
    if subset is None:
        return rows.weights.mean()
    return metrics.average(rows.weights[subset.rows], jnp.arange(len(subset.rows)) < subset.size)


def fit(recipe: Recipe, rows: Rows, validation: Rows | None, setting: Setting) -> Run:
    """Train from the start to the last epoch, or until the patience runs out."""
    tracked = ("loss", "rmse", "nll") if validation else ()
    empty = jnp.full(recipe.epochs, jnp.nan)
    history = {"loss": empty} | {f"val_{name}": empty for name in tracked}
    validation = validation and select(validation, setting.validation)

    def epoch(carry: tuple[TrainState, Run]) -> tuple[TrainState, Run]:
        state, run = carry
        state, loss = run_epoch(recipe, rows, setting, state)
        scores = score(recipe.objective, state.variables, validation) if validation else {}
        record = {"loss": loss} | {f"val_{name}": scores[name] for name in tracked}
        history = {name: run.history[name].at[run.epochs].set(record[name]) for name in record}
        variables = state.variables
        best_epoch = run.epochs
        if recipe.patience:
            better = ~(run.history["val_loss"][run.best_epoch] <= scores["loss"])
            better &= jnp.isfinite(scores["loss"]) | (run.epochs == 0)
            variables = jax.tree.map(partial(jnp.where, better), variables, run.variables)
            best_epoch = jnp.where(better, best_epoch, run.best_epoch)
        diverged = run.diverged | ~jnp.isfinite(loss)
        return state, Run(variables, history, run.epochs + 1, best_epoch, diverged)

    state = begin(recipe, rows, setting)
    carry = state, Run(state.variables, history, jnp.int32(0), jnp.int32(0), jnp.bool(False))
    if patience := recipe.patience:

        def unfinished(carry: tuple[TrainState, Run]) -> Array:
            run = carry[1]
            return (run.epochs < recipe.epochs) & (run.epochs - run.best_epoch <= patience)

        _, run = jax.lax.while_loop(unfinished, epoch, carry)
    else:  # a fixed number of trips, so that `grad` can pass through
        _, run = jax.lax.fori_loop(0, recipe.epochs, lambda _, carry: epoch(carry), carry)
    finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(run.variables)))
    blew_up = exploded(recipe.objective, state.variables, run.variables, rows, setting.training)
    return run._replace(diverged=run.diverged | ~finite | blew_up)
