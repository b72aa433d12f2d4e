"""Train a grid of seeds, betas, learning rates and folds with one compilation."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxregress._runtime.devices import map_jobs
from jaxregress._runtime.files import PathLike
from jaxregress._runtime.progress import progress_bar
from jaxregress.core import checks
from jaxregress.losses import beta_nll
from jaxregress.training import loop
from jaxregress.training.evaluation import score
from jaxregress.training.loop import Recipe, Run, Setting
from jaxregress.training.optimizers import (
    DEFAULT_LEARNING_RATE,
    FromRate,
    Optimizer,
    Rate,
    check_learning_rate,
)
from jaxregress.training.results import SweepResult
from jaxregress.training.rows import (
    Rows,
    check_rows,
    check_splits,
    check_validation,
    padded,
    select,
)
from jaxregress.training.step import Loss, Objective

_MAX_SEED = 2**32 - 1  # `jax.random.key` would wrap a larger one onto another seed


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
    vouch: bool = False,
    progress: bool | None = None,
) -> SweepResult:
    """Run `train` for every combination of beta, learning rate and seed, with one compilation.

    Args:
        model: A Linen module whose `__call__(x)` returns `(mean, log_var)`.
        x: Inputs, (rows, ...).
        y: Targets, (rows, outputs) or (rows,).
        seeds: Seed `s` trains from `jax.random.key(s)`, so its runs share their start and batches.
        betas: By default only the loss's own: 0.5 for `beta_nll`.
        learning_rates: By default only 1e-3.
        epochs: Passes over the rows.
        batch_size: The most rows in a step.
        optimizer: A function from the learning rate to an optax optimiser, or a built optimiser.
        loss: `loss(mean, log_var, target)`, one value per element.
        weights: One for each row, or for each element of `y`. At weight 0 the data may be NaN.
        validation: `(x, y)` or `(x, y, weights)`, on which the metrics are taken.
        splits: Pairs of (training rows, validation rows), as a scikit-learn splitter's `split`
            yields them, instead of `validation`. They add a leading axis of folds.
        patience: Stop a run after this many epochs without a better validation loss.
        mesh: The devices to spread the runs over; by default all local ones. If it spans several
            processes, each makes this call with the same arguments and gets the whole result.
        folder: Keep finished runs here, and skip those already there.
        vouch: Your word that `folder` was written by this same call. It is needed once, after an
            upgrade of JAX or jaxregress has changed the compiled program.
        progress: Show a bar; by default only for long sweeps in a terminal or notebook.

    Returns:
        A `SweepResult`, whose arrays start with the axes ([folds,] betas, learning_rates, seeds).

    Example:
        >>> from jaxregress import HeteroscedasticMLP
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> y = x.sum(axis=1)
        >>> grid = {"seeds": range(4), "betas": (0, 0.5), "validation": (x[150:], y[150:])}
        >>> runs = sweep(HeteroscedasticMLP(), x[:150], y[:150], epochs=5, **grid)
        >>> runs.metrics["nll"].shape, runs.paired("nll").mean.shape
        ((2, 1, 4), (2, 1))
    """
    objective = Objective(model, loss)
    seed_axis = _axis("seeds", seeds, None)
    beta_axis = _axis("betas", betas, objective.default_beta)
    rate_axis = _axis("learning_rates", learning_rates, DEFAULT_LEARNING_RATE)
    for seed in seed_axis:
        checks.count("each seed", seed, minimum=0, maximum=_MAX_SEED)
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

    shared = Recipe(objective, FromRate(optimizer), epochs, batch_size, patience), rows, held_out
    settings = [
        Setting(np.uint32(seed), None if beta is None else float(beta), Rate(float(rate)), *fold)
        for fold, beta, rate, seed in product(folds, beta_axis, rate_axis, seed_axis)
    ]
    shape = (len(folds),) * (splits is not None) + (len(beta_axis), len(rate_axis), len(seed_axis))
    runs, metrics = _run_all(shared, settings, shape, mesh, folder, vouch, progress)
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
    return run, score(recipe.objective, run.variables, select(held_out, setting.validation))


def _run_all(
    shared: Any,
    settings: list[Setting],
    shape: tuple[int, ...],
    mesh: Mesh | None,
    folder: PathLike | None,
    vouch: bool,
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

    store = None
    pending = list(range(len(settings)))
    if folder is not None:
        from jaxregress.training.checkpoints import RunFolder

        joint = bool(mesh and mesh.is_multi_process)
        store = RunFolder(folder, _job, shared, settings, joint=joint, vouched=vouch)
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
