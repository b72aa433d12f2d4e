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
from jaxregress._runtime import devices, random_bits
from jaxregress.core import checks, sizes
from jaxregress.training import evaluation
from jaxregress.training.adapters import Variables
from jaxregress.training.rows import Rows, Subset, as_batch, only_live, select, weighted
from jaxregress.training.runs import Run
from jaxregress.training.step import Objective, TrainState, descend, start


@jax.tree_util.register_static
@dataclass(frozen=True)
class Recipe:
    """How a model is trained."""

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


class Progress(NamedTuple):
    """A run between two epochs."""

    state: TrainState
    run: Run


def begin(
    recipe: Recipe,
    rows: Rows,
    setting: Setting,
    own: Variables | None = None,
    given: Variables | None = None,
) -> TrainState:
    """The run's state before its first step; `step.start` has the arguments."""
    optimizer = recipe.optimizer(setting.hyperparameters)
    return start(recipe.objective.model, optimizer, rows.x, setting.key, own, given)


def run_epoch(
    recipe: Recipe, rows: Rows, setting: Setting, state: TrainState
) -> tuple[TrainState, Array]:
    """Use every row once, and return the mean loss.

    Rows are dealt to the batches in turn, so their sizes differ by at most one. The slots left over
    repeat real rows at weight 0.
    """
    subset = setting.training
    capacity = rows.length if subset is None else len(subset.rows)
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
    if rows.weights is not None:
        live = rows.live[order]
        order = only_live(order, live)
        shares *= live

    def batch(step: Array) -> Rows:
        return weighted(rows.take(order[step]), shares[step])

    state, losses = _take_steps(recipe, setting, state, batch, steps, most_steps)
    return state, losses.sum() / steps


def run_chunk(
    recipe: Recipe, chunk: Rows, real: Array, setting: Setting, state: TrainState
) -> tuple[TrainState, Array]:
    """Step on a stack of batches, with `real` rows each. Return the sum of the rows' losses."""

    def batch(step: Array) -> Rows:
        return as_batch(jax.tree.map(lambda leaf: leaf[step], chunk), real[step])

    state, losses = _take_steps(recipe, setting, state, batch, (real > 0).sum(), len(real))
    return state, losses @ real


def _take_steps(
    recipe: Recipe,
    setting: Setting,
    state: TrainState,
    batch: Callable[[Array], Rows],
    steps: Array | int,
    most_steps: int,
) -> tuple[TrainState, Array]:
    """The state after `steps` batches, and their losses, followed by zeros."""
    optimizer = recipe.optimizer(setting.hyperparameters)

    def step(number: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, losses = carry
        rows = batch(number)
        if recipe.mesh is not None:
            split = NamedSharding(recipe.mesh, PartitionSpec(recipe.mesh.axis_names))
            rows = jax.lax.with_sharding_constraint(rows, split)
        beta = recipe.beta_schedule(state.step) if recipe.beta_schedule else setting.beta
        state, loss = descend(recipe.objective, optimizer, state, rows, beta)
        return state, losses.at[number].set(loss)

    return devices.repeat(step, (state, jnp.zeros(most_steps)), steps, most_steps)


def _mean_weight(rows: Rows, subset: Subset | None) -> Array | float:
    if rows.weights is None:
        return 1.0
    if subset is None:
        return rows.weights.mean()
    return metrics.average(rows.weights[subset.rows], jnp.arange(len(subset.rows)) < subset.size)


def opening(recipe: Recipe, state: TrainState, *, validated: bool) -> Progress:
    """The progress before the first epoch."""
    names = evaluation.score_names(recipe.objective.loss) if validated else ()
    tracked = (f"val_{name}" for name in names if name in evaluation.TRACKED)
    history = dict.fromkeys(("loss", *tracked), jnp.full(recipe.epochs, jnp.nan, float))
    return Progress(
        state, Run(state.variables, history, jnp.int32(0), jnp.int32(0), jnp.bool(False))
    )


def note_epoch(
    recipe: Recipe, validation: Rows | None, run: Run, state: TrainState, loss: Array
) -> Progress:
    """Record an epoch that ended in this state, and keep its variables if they are the best."""
    scores = (
        evaluation.score(recipe.objective, state.variables, validation, tracked=True)
        if validation
        else {}
    )
    record = {"loss": loss} | {f"val_{name}": value for name, value in scores.items()}
    history = {name: run.history[name].at[run.epochs].set(record[name]) for name in record}
    variables = state.variables
    best_epoch = run.epochs
    if recipe.patience:
        better = ~(run.history["val_loss"][run.best_epoch] <= scores["loss"])
        better &= jnp.isfinite(scores["loss"]) | (run.epochs == 0)
        variables = jax.tree.map(partial(jnp.where, better), variables, run.variables)
        best_epoch = jnp.where(better, best_epoch, run.best_epoch)
    diverged = run.diverged | ~jnp.isfinite(loss)
    return Progress(state, Run(variables, history, run.epochs + 1, best_epoch, diverged))


def unfinished(recipe: Recipe, run: Run) -> Array:
    """Whether epochs are left, and patience too."""
    patient = run.epochs - run.best_epoch <= (recipe.patience or recipe.epochs)
    return (run.epochs < recipe.epochs) & patient


def closing(recipe: Recipe, rows: Rows, setting: Setting, first: Variables, run: Run) -> Run:
    """The run, flagged if it is not finite or fits far worse than its `first` variables."""
    finite = jnp.isfinite(sum(leaf.sum(dtype=float) for leaf in jax.tree.leaves(run.variables)))
    blew_up = evaluation.exploded(
        recipe.objective.model, first, run.variables, rows, setting.training
    )
    return run._replace(diverged=run.diverged | ~finite | blew_up)


def fit(
    recipe: Recipe, rows: Rows, validation: Rows | None, setting: Setting, state: TrainState
) -> Run:
    """Train from this state to the last epoch, or until the patience runs out."""
    validation = validation and select(validation, setting.validation)

    def epoch(progress: Progress) -> Progress:
        return note_epoch(
            recipe, validation, progress.run, *run_epoch(recipe, rows, setting, progress.state)
        )

    progress = opening(recipe, state, validated=validation is not None)
    if recipe.patience:
        progress = jax.lax.while_loop(lambda now: unfinished(recipe, now.run), epoch, progress)
    else:  # a fixed number of trips, so that `grad` can pass through
        progress = jax.lax.fori_loop(0, recipe.epochs, lambda _, now: epoch(now), progress)
    return closing(recipe, rows, setting, state.variables, progress.run)
