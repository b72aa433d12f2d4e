"""Work through a sweep's runs: one compilation for each plan, and nothing that a folder has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxregress._runtime.devices import map_jobs
from jaxregress._runtime.files import PathLike
from jaxregress._runtime.progress import progress_bar
from jaxregress.training import evaluation, folders, format_1, grids, loop, plans, trees
from jaxregress.training.folders import Folder, Identity, Outcome
from jaxregress.training.layouts import Layout
from jaxregress.training.plans import Name, Numbers, Plan, Start
from jaxregress.training.rows import Rows, Subset, select
from jaxregress.training.runs import Run


class Shared(NamedTuple):
    """What the runs of one compilation have in common."""

    plan: Plan
    first: Start
    rows: Rows
    validation: Rows | None


class Task(NamedTuple):
    """What differs among them."""

    seed: Any
    numbers: Numbers
    training: Subset | None
    held_out: Subset | None


Planned = tuple[Shared, Numbers]


def plan_settings(
    layout: Layout, names: list[Name], usual: Callable[[dict[str, Any]], Shared]
) -> list[Planned]:
    """What each setting compiles, and its numbers.

    Args:
        layout: The sweep's runs.
        names: Whose argument each axis is.
        usual: From a setting's model, loss, epochs and so on, to its plan without other arguments.
    """
    settled: dict[Any, tuple[Shared, list[Name]]] = {}
    traceable: dict[Any, list[Name]] = {}
    planned = []
    for index in grids.settings(layout.axes):
        values = {
            n: a.values[at]
            for n, a, at in zip(names, layout.axes, index, strict=True)
            if a.values != (None,)
        }
        positions = {
            n: at for n, at in reversed(list(zip(names, index, strict=True))) if n in values
        }
        whole = {
            n.argument: values.pop(n)
            for n in list(values)
            if n.owner == "train" and n not in (plans.BETA, plans.LEARNING_RATE)
        }
        numeric = [name for name, value in values.items() if plans.could_trace(name, value)]

        def but(traced: list[Name], positions: dict[Name, int] = positions) -> Any:
            return tuple(pair for pair in positions.items() if pair[0] not in traced)

        structure = but(numeric)
        if structure not in traceable or but(traceable[structure]) not in settled:
            shared = usual(whole)
            plan, traced = plans.settle(
                shared.plan, values, shared.rows, shared.first, thorough=True
            )
            traceable[structure] = traced
            settled[but(traced)] = shared._replace(plan=plan), traced
        shared, traced = settled[but(traceable[structure])]
        planned.append((shared, {name: plans.as_number(values[name]) for name in traced}))
    return planned


def run_all(
    layout: Layout,
    planned: list[Planned],
    folds: list[Any],
    mesh: Mesh | None,
    progress: bool | None,
    folder: PathLike | None,
    call: dict[str, Any],
    vouch: bool,
) -> list[Any]:
    """Every run's outcome, in the layout's order. `call` describes the sweep to a folder."""
    jobs = [
        (shared, Task(np.uint32(seed), numbers, *fold))
        for fold in folds
        for shared, numbers in planned
        for seed in layout.seeds
    ]
    names = list(layout.names())
    outcomes: list[Any] = [None] * len(jobs)
    store = None if folder is None else Folder(folder, joint=bool(mesh and mesh.is_multi_process))
    if store:
        programs = {
            folders.spelt(name[1:-1]): _program(shared)
            for name, (shared, _) in zip(names, jobs, strict=True)
        }
        outcomes = store.open(
            layout, Identity(call, programs), vouch, lambda: _old_runs(store, jobs)
        )

    groups: dict[int, list[int]] = {}
    for number, (shared, _) in enumerate(jobs):
        groups.setdefault(id(shared), []).append(number)
    with progress_bar("Training", outcomes.count(None), progress) as advance:
        for numbers in groups.values():
            shared, task = jobs[numbers[0]]
            _restore(outcomes, [number for number in numbers if outcomes[number]], shared, task)
            pending = [number for number in numbers if outcomes[number] is None]
            results = map_jobs(_job, shared, [jobs[number][1] for number in pending], mesh)
            for number, outcome in zip(pending, results, strict=True):
                outcomes[number] = outcome
                if store:
                    store.save(names[number], outcome)
                advance()
    return outcomes


def _job(shared: Shared, task: Task) -> tuple[Run, dict[str, Array]]:
    key = jax.random.key(task.seed)
    recipe, setting, state = plans.begin(
        shared.plan, shared.rows, shared.first, task.numbers, key, task.training, task.held_out
    )
    run = loop.fit(recipe, shared.rows, _validated_on(shared, task), setting, state)
    return run, _score(shared, task, run.variables)


def _validated_on(shared: Shared, task: Task) -> Rows | None:
    return shared.validation if task.held_out is None else shared.rows


def _score(shared: Shared, task: Task, variables: Any) -> dict[str, Array]:
    if (rows := _validated_on(shared, task)) is None:
        return {}
    recipe, _, _ = shared.plan.cook(task.numbers, jax.random.key(task.seed))
    return evaluation.score(recipe.objective, variables, select(rows, task.held_out))


def _program(shared: Shared) -> str:
    return shared.plan.reading + plans.digest("", shared.first)


def _shapes(shared: Shared, task: Task) -> Any:
    def first_variables(shared: Shared, task: Task) -> Any:
        key = jax.random.key(task.seed)
        return plans.begin(shared.plan, shared.rows, shared.first, task.numbers, key)[2].variables

    return jax.eval_shape(first_variables, shared, task)


def _restore(outcomes: list[Any], numbers: list[int], shared: Shared, task: Task) -> None:
    """Put the variables of runs from a folder back in the model's own structure."""
    like = _shapes(shared, task) if numbers else None
    for number in numbers:
        run, metrics = outcomes[number]
        variables = jax.device_get(trees.adopt(run.variables, like, whole=True))
        outcomes[number] = run._replace(variables=variables), metrics


def _old_runs(store: Folder, jobs: list[tuple[Shared, Task]]) -> list[Outcome | None]:
    """The runs of a folder of format 1, scored again: 0.1 took every loss for the Gaussian's."""
    like, _ = jax.eval_shape(_job, *jobs[0])
    runs = format_1.read_runs(store.path, len(jobs), like)
    score = jax.jit(_score)
    return [
        run and (run, jax.device_get(score(*job, run.variables)))
        for run, job in zip(runs, jobs, strict=True)
    ]
