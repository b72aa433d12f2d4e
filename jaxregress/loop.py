"""The one training loop, which `train`, `sweep` and the estimator all compile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxregress import hashing, metrics
from jaxregress.core import checks
from jaxregress.step import Objective, Rows, TrainState, Variables, descend, start

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]

_FLAT_PARAMETERS = 30_000
_PREDICT_ROWS = 4096  # bounds the activations that scoring holds at once


@jax.tree_util.register_static
@dataclass(frozen=True)
class Recipe:
    """What all the runs of one compilation share."""

    objective: Objective
    optimizer: Optimizer
    epochs: int
    batch_size: int
    patience: int | None = None
    beta_schedule: optax.Schedule | None = None
    rate_schedule: optax.Schedule | None = None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        checks.count("epochs", self.epochs)
        checks.count("batch_size", self.batch_size)
        if self.patience is not None:
            checks.count("patience", self.patience)

    def transformation(self, learning_rate: Any) -> optax.GradientTransformation:
        if isinstance(self.optimizer, optax.GradientTransformation):
            return self.optimizer
        built = self.optimizer(self.rate_schedule or learning_rate)
        return flat_if_small(built) if self.optimizer is optax.adam else built


def flat_if_small(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Run an optimiser that treats all elements alike on one vector, in fewer operations.

    XLA joins large vectors slowly, so larger nets keep their separate arrays.
    """

    def suited(tree: Any) -> optax.GradientTransformation:
        small = sum(leaf.size for leaf in jax.tree.leaves(tree)) <= _FLAT_PARAMETERS
        return optax.flatten(optimizer) if small else optimizer

    return optax.GradientTransformation(
        lambda params: suited(params).init(params),
        lambda updates, state, params=None: suited(updates).update(updates, state, params),
    )


class Subset(NamedTuple):
    """The row numbers `rows[:size]`. Padding them lets subsets of any size share a program."""

    rows: Any
    size: Any


class Setting(NamedTuple):
    """What differs from run to run."""

    key: Any
    beta: Any
    learning_rate: Any
    training: Subset | None = None  # None: every row
    validation: Subset | None = None


class Run(NamedTuple):
    """A finished training run."""

    variables: Variables
    history: dict[str, Array]  # each (epochs,), NaN after an early stop
    epochs: Array  # how many were run
    best_epoch: Array  # the epoch, counted from 0, that `variables` come from
    diverged: Array  # the run stopped being finite, or ended far worse than it began


def begin(recipe: Recipe, rows: Rows, setting: Setting) -> TrainState:
    optimizer = recipe.transformation(setting.learning_rate)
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
    most_steps, steps = -(-capacity // recipe.batch_size), -(-n // recipe.batch_size)
    slots = -(-capacity // most_steps) if subset is None else min(recipe.batch_size, capacity)

    positions = jnp.arange(most_steps)[:, None] + steps * jnp.arange(slots)
    order = hashing.shuffle(hashing.random_bits(state.key, state.step), positions % n, n)
    order = order if subset is None else subset.rows[order]
    shares = (positions < n) * (steps / n / _mean_weight(rows, subset))
    optimizer = recipe.transformation(setting.learning_rate)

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


def predict(objective: Objective, variables: Variables, x: Array) -> tuple[Array, Array]:
    """The model's mean and log-variance, of one shape, in bounded memory."""

    def chunk(x: Array) -> list[Array]:
        return jnp.broadcast_arrays(*objective.predict(variables, x))

    if len(x) <= _PREDICT_ROWS:
        mean, log_var = chunk(x)
        return mean, log_var
    index = jnp.arange(-(-len(x) // _PREDICT_ROWS) * _PREDICT_ROWS).reshape(-1, _PREDICT_ROWS)
    stacked = jax.lax.map(lambda index: chunk(x[index]), jnp.minimum(index, len(x) - 1))
    mean, log_var = (array.reshape(-1, *array.shape[2:])[: len(x)] for array in stacked)
    return mean, log_var


def select(rows: Rows, subset: Subset | None) -> Rows:
    """The subset's rows, with its padding at weight 0."""
    if subset is None:
        return rows if rows.weights is None else rows.take(jnp.arange(len(rows.x)))
    x, y, weights = rows.take(subset.rows)
    real = (jnp.arange(len(x)) < subset.size)[:, None]
    return Rows(x, y, real * (1.0 if weights is None else weights))


def score(objective: Objective, variables: Variables, rows: Rows) -> dict[str, Array]:
    """Validation metrics. `loss` is at beta 0, since beta-NLL's value rewards low variance."""
    mean, log_var = predict(objective, variables, rows.x)
    std, y, weights = jnp.exp(log_var / 2), rows.y, rows.weights
    lower, upper = metrics.interval(mean, std, 0.9)
    return {
        "loss": metrics.average(objective.losses(mean, log_var, y, 0.0), weights),
        "rmse": metrics.rmse(mean, y, weights=weights),
        "nll": metrics.nll(mean, std, y, weights=weights),
        "crps": metrics.crps(mean, std, y, weights=weights),
        "coverage": metrics.coverage(lower, upper, y, weights=weights),
    }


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
        latest = state.variables, run.epochs
        if recipe.patience:
            better = ~(run.history["val_loss"][run.best_epoch] <= scores["loss"])
            better &= jnp.isfinite(scores["loss"]) | (run.epochs == 0)
            kept = run.variables, run.best_epoch
            latest = jax.tree.map(lambda new, old: jnp.where(better, new, old), latest, kept)
        diverged = run.diverged | ~jnp.isfinite(loss)
        return state, Run(latest[0], history, run.epochs + 1, latest[1], diverged)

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
    exploded = _exploded(recipe.objective, state.variables, run.variables, rows, setting.training)
    return run._replace(diverged=run.diverged | ~finite | exploded)


def _exploded(
    objective: Objective, before: Variables, after: Variables, rows: Rows, subset: Subset | None
) -> Array:
    """Whether training made the fit far worse than the untrained net's.

    The losses clip the log-variance, so a run that blows up often stays finite.
    """
    index = jnp.arange(min(256, len(rows.x if subset is None else subset.rows)))
    x, y, weights = rows.take(index if subset is None else subset.rows[index % subset.size])
    untrained = metrics.rmse(objective.predict(before, x)[0], y, weights=weights)
    mean, log_var = objective.predict(after, x)
    typical_std = jnp.exp(metrics.average(jnp.broadcast_to(log_var, y.shape), weights) / 2)
    scale = untrained + 1  # an untrained net's own std is about 1
    return (metrics.rmse(mean, y, weights=weights) > 10 * scale) | (typical_std > 1000 * scale)
