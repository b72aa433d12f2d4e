"""Train an epoch at a time from Python: for a loader, a callback or a progress bar."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxregress._runtime.progress import progress_bar
from jaxregress.training import loop, plans
from jaxregress.training.adapters import Variables
from jaxregress.training.batches import Chunk, Source
from jaxregress.training.loop import Progress
from jaxregress.training.plans import Numbers, Plan, Start
from jaxregress.training.rows import Rows, select
from jaxregress.training.runs import Run
from jaxregress.training.step import TrainState

Callback = Callable[[dict[str, Any]], object]


class Job(NamedTuple):
    """One run, as a pytree."""

    plan: Plan
    rows: Rows  # all of them, or a loader's first batch
    validation: Rows | None
    first: Start
    numbers: Numbers
    key: Array


def fit(job: Job, source: Source | None, callback: Callback | None, show: bool | None) -> Run:
    """What `loop.fit` gives, with a call of `callback` after each epoch."""
    progress = _open(job)
    first = progress.state.variables
    job = job._replace(first=Start(None, None))
    with progress_bar("Training", job.plan.epochs, show) as advance:
        going = True
        while going:
            state, loss = (
                _epoch(job, progress.state)
                if source is None
                else _pass(job, source, progress.state)
            )
            progress, going = _note(job, progress.run, state, loss)
            if callback:
                history, epochs = jax.device_get((progress.run.history, progress.run.epochs))
                epoch = int(epochs) - 1
                callback({"epoch": epoch} | {name: float(v[epoch]) for name, v in history.items()})
            advance()
    return _close(job, first, progress.run)


def _pass(job: Job, source: Source, state: TrainState) -> tuple[TrainState, float]:
    """One epoch of a loader. JAX runs each chunk in the background, while the next one loads."""
    total = 0.0
    rows = 0
    running: Any = 0.0
    for chunk in source.chunks():
        total += float(running)  # waiting for the last chunk keeps at most two in memory
        state, running = _chunk(job.plan, job.numbers, chunk, state)
        rows += int(chunk.real.sum())
    return state, (total + float(running)) / rows


@jax.jit
def _open(job: Job) -> Progress:
    recipe, _, state = plans.begin(job.plan, job.rows, job.first, job.numbers, job.key)
    return loop.opening(recipe, state, validated=job.validation is not None)


@jax.jit
def _epoch(job: Job, state: TrainState) -> tuple[TrainState, Array]:
    recipe, setting, _ = job.plan.cook(job.numbers, job.key)
    return loop.run_epoch(recipe, job.rows, setting, state)


@jax.jit
def _chunk(
    plan: Plan, numbers: Numbers, chunk: Chunk, state: TrainState
) -> tuple[TrainState, Array]:
    recipe, setting, _ = plan.cook(numbers, state.key)
    return loop.run_chunk(recipe, chunk.rows, jax.numpy.asarray(chunk.real), setting, state)


@jax.jit
def _note(job: Job, run: Run, state: TrainState, loss: Array) -> tuple[Progress, Array]:
    recipe, _, _ = job.plan.cook(job.numbers, job.key)
    progress = loop.note_epoch(
        recipe, job.validation and select(job.validation, None), run, state, loss
    )
    return progress, loop.unfinished(recipe, progress.run)


@jax.jit
def _close(job: Job, first: Variables, run: Run) -> Run:
    recipe, setting, _ = job.plan.cook(job.numbers, job.key)
    return loop.closing(recipe, job.rows, setting, first, run)
