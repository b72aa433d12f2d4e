"""Train a grid of seeds, betas, learning rates and folds with one compilation."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxregress import loop
from jaxregress.core import checks
from jaxregress.devices import map_jobs
from jaxregress.files import PathLike
from jaxregress.loop import Optimizer, Recipe, Run, Setting, Subset
from jaxregress.losses import beta_nll
from jaxregress.progress import progress_bar
from jaxregress.results import SweepResult
from jaxregress.step import Loss, Objective, Rows, check_rows
from jaxregress.training import DEFAULT_LEARNING_RATE, check_learning_rate, check_validation


def sweep(
    model: nn.Module,
    x: ArrayLike,
    y: ArrayLike,
    *,
    seeds: Iterable[int] = range(8),
    betas: Iterable[float] | None = None,
    learning_rates: Iterable[float] | None = None,
    epochs: int = 80,
    batch_size: int = 64,
    optimizer: Optimizer = optax.adam,
    loss: Loss = beta_nll,
    weights: ArrayLike | None = None,
    validation: tuple[ArrayLike, ...] | None = None,
    splits: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    patience: int | None = None,
    mesh: Mesh | None = None,
    folder: PathLike | None = None,
    progress: bool | None = None,
) -> SweepResult:
    """Run `train` for every combination; results have shape (betas, learning_rates, seeds).

    Seed `s` trains from `jax.random.key(s)`, so its runs share their start and their batches.
    Arguments that `train` also has mean the same here.

    Args:
        splits: Pairs of (training rows, validation rows), as a scikit-learn splitter's `split`
            yields them, instead of `validation`. They add a leading axis of folds.
        mesh: The devices to spread the runs over; by default all local ones. If it spans several
            processes, each makes this call with the same arguments and gets the whole result.
        folder: Keep finished runs here, and skip those already there.
        progress: Show a bar; by default only for long sweeps in a terminal or notebook.
    """
    objective = Objective(model, loss)
    seed_axis = _axis("seeds", seeds, None)
    beta_axis = _axis("betas", betas, objective.default_beta)
    rate_axis = _axis("learning_rates", learning_rates, DEFAULT_LEARNING_RATE)
    for seed in seed_axis:
        checks.count("each seed", seed, minimum=0)
        if seed >= 2**32:
            raise ValueError(f"each seed must be below 2**32, got {seed}")
    for beta in beta_axis:
        objective.check_beta(beta)
    for rate in rate_axis if learning_rates is not None else ():
        check_learning_rate(optimizer, rate)

    rows = check_rows("the training", x, y, weights)
    held_out = check_validation(rows, validation)
    if splits is not None and validation is not None:
        raise ValueError("give validation or splits, not both")
    folds: list[Any] = [(None, None)]
    if splits is not None:
        sides = zip(*check_splits(splits, len(rows.x)), strict=True)
        folds = list(zip(*map(padded, sides), strict=True))
    if patience is not None and validation is None and splits is None:
        raise ValueError("patience needs validation=(x, y) or splits to stop on")

    shared = Recipe(objective, optimizer, epochs, batch_size, patience), rows, held_out
    settings = [
        Setting(np.uint32(seed), None if beta is None else float(beta), float(rate), *fold)
        for fold, beta, rate, seed in product(folds, beta_axis, rate_axis, seed_axis)
    ]
    shape = (len(folds),) * (splits is not None) + (len(beta_axis), len(rate_axis), len(seed_axis))
    runs, metrics = _run_all(shared, settings, shape, mesh, folder, progress)
    overlap = None if splits is None else np.mean([v.size / t.size for t, v in folds])
    return SweepResult(runs, metrics, beta_axis, rate_axis, seed_axis, overlap)


def _job(
    shared: tuple[Recipe, Rows, Rows | None], setting: Setting
) -> tuple[Run, dict[str, Array]]:
    recipe, rows, held_out = shared
    held_out = held_out if setting.validation is None else rows
    run = loop.fit(recipe, rows, held_out, setting._replace(key=jax.random.key(setting.key)))
    if held_out is None:
        return run, {}
    return run, loop.score(
        recipe.objective, run.variables, loop.select(held_out, setting.validation)
    )


def _run_all(
    shared: Any,
    settings: list[Setting],
    shape: tuple[int, ...],
    mesh: Mesh | None,
    folder: PathLike | None,
    progress: bool | None,
) -> Any:
    """Return every job's result, in arrays with the leading axes `shape`."""
    stacked = None

    def keep(run: int, result: Any) -> None:
        nonlocal stacked
        if stacked is None:
            stacked = jax.tree.map(lambda leaf: np.empty(shape + leaf.shape, leaf.dtype), result)
        for into, leaf in zip(jax.tree.leaves(stacked), jax.tree.leaves(result), strict=True):
            into[np.unravel_index(run, shape)] = leaf

    store, pending = None, list(range(len(settings)))
    if folder is not None:
        from jaxregress.checkpoints import RunFolder

        store = RunFolder(folder, _job, shared, settings, bool(mesh and mesh.is_multi_process))
        pending = np.flatnonzero(~store.finished).tolist()
        for run in np.flatnonzero(store.finished).tolist():
            keep(run, store.load(run))
    with progress_bar("Training", len(pending), progress) as advance:
        results = map_jobs(_job, shared, [settings[run] for run in pending], mesh)
        for run, result in zip(pending, results, strict=True):
            keep(run, result)
            if store:
                store.save(run, result)
            advance()
    return stacked


def _axis(name: str, values: Iterable[Any] | None, default: Any) -> tuple[Any, ...]:
    if values is None:
        return (default,)
    axis = np.asarray(list(values) if isinstance(values, Iterable) else values)
    if axis.ndim != 1 or not axis.size or axis.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a sequence of one or more numbers, got {values!r}")
    if len(np.unique(axis)) < len(axis):
        raise ValueError(f"{name} repeats a value: {axis.tolist()}")
    return tuple(axis.tolist())


def check_splits(splits: Iterable[Any], rows: int) -> list[list[np.ndarray]]:
    """Return (training, validation) pairs as arrays of row numbers."""
    if not isinstance(splits, Iterable):
        raise ValueError("splits must hold pairs of row numbers, such as KFold(5).split(x) yields")
    folds = [[np.asarray(part) for part in fold] for fold in splits]
    for number, fold in enumerate(folds):
        fold[:] = [np.flatnonzero(p) if p.dtype == bool and len(p) == rows else p for p in fold]
        if len(fold) != 2 or not all(_are_row_numbers(part, rows) for part in fold):
            raise ValueError(
                f"splits[{number}] must be two non-empty arrays of row numbers below {rows}"
            )
        if np.isin(fold[1], fold[0]).any():
            raise ValueError(f"splits[{number}] validates on rows that it also trains on")
    if not folds:
        raise ValueError("splits is empty; a generator can be used only once")
    return folds


def padded(indices: Sequence[np.ndarray], length: int = 0) -> list[Subset]:
    """Subsets whose indices have one length, at least `length`."""
    length = max(length, *map(len, indices))
    return [Subset(np.resize(i, length).astype(np.int32), np.int32(len(i))) for i in indices]


def _are_row_numbers(index: np.ndarray, rows: int) -> bool:
    whole = index.ndim == 1 and index.size > 0 and index.dtype.kind in "iu"
    return bool(whole and index.min() >= 0 and index.max() < rows)
