"""Train a grid of settings, seeds and folds, with one compilation for each structure."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxregress._runtime import devices
from jaxregress._runtime.files import PathLike
from jaxregress.core import checks
from jaxregress.losses import beta_nll
from jaxregress.training import adapters, grids, plans, schedule
from jaxregress.training.adapters import Variables
from jaxregress.training.grids import Axis
from jaxregress.training.layouts import HeldOut, Layout, Models
from jaxregress.training.optimizers import DEFAULT_LEARNING_RATE, Optimizer, check_learning_rate
from jaxregress.training.plans import BETA, LEARNING_RATE, Plan, Start
from jaxregress.training.results import SweepResult
from jaxregress.training.rows import (
    Rows,
    check_rows,
    check_splits,
    check_validation,
    padded,
    select,
)
from jaxregress.training.step import Loss, check_beta, default_beta

_MAX_SEED = 2**32 - 1  # `jax.random.key` would wrap a larger one onto another seed


def sweep(
    model: Any,
    x: Any,
    y: ArrayLike,
    *,
    seeds: Iterable[int] = range(8),
    betas: Iterable[float | optax.Schedule] | None = None,
    learning_rates: Iterable[float | optax.Schedule] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    epochs: int = 80,
    batch_size: int = 64,
    optimizer: Optimizer = optax.adam,
    loss: Loss = beta_nll,
    weights: ArrayLike | None = None,
    validation: tuple[Any, ...] | None = None,
    splits: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    patience: int | None = None,
    variables: Variables | None = None,
    mesh: Mesh | None = None,
    folder: PathLike | None = None,
    vouch: bool = False,
    progress: bool | None = None,
) -> SweepResult:
    """Run `train` for every combination of settings and seeds. Numbers share one compilation.

    Args:
        model: Any that `train` takes. The seeds of a built NNX or Equinox module share its weights;
            a function from a key to a module gives each seed its own.
        x: Inputs: arrays of shape (rows, ...), in any pytree.
        y: Targets, (rows, ...).
        seeds: Seed `s` trains from `jax.random.key(s)`, so its runs share their start and batches.
        betas: Numbers or schedules. By default only the loss's own: 0.5 for `beta_nll`.
        learning_rates: Numbers or schedules. By default only 1e-3.
        grid: The values to try, by name: a field of the model, an argument of the optimiser or the
            loss, or "batch_size", "epochs", "patience", "optimizer", "loss" or "model". Write
            "model.dtype" if two take the name. A dict of values gives them labels.
        epochs: Passes over the rows.
        batch_size: The most rows in a step.
        optimizer: A function from the learning rate to an optax optimiser, or a built optimiser.
        loss: `loss(mean, log_var, target)`, one value per element.
        weights: One for each row, time step, pixel or element of `y`, or a mask. At weight 0 the
            data may be NaN.
        validation: `(x, y)` or `(x, y, weights)`, on which the metrics are taken.
        splits: Pairs of (training rows, validation rows), as a scikit-learn splitter's `split`
            yields them, instead of `validation`. They add a leading axis of folds.
        patience: Stop a run after this many epochs without a better validation loss.
        variables: Start every run from these. Any that are left out start afresh from the seed.
        mesh: The devices to spread the runs over; by default all local ones. If it spans several
            processes, each makes this call with the same arguments and gets the whole result.
        folder: Keep finished runs here, and skip those already there. Later calls may add seeds
            or settings.
        vouch: Your word that `folder` was written with the same model, optimiser and loss. It
            is needed once for a folder from 0.1, or if an upgrade has changed their programs.
        progress: Show a bar; by default only for long sweeps in a terminal or notebook.

    Returns:
        A `SweepResult`, whose arrays start with the axes ([folds,] the grid's axes, betas,
        learning_rates, seeds).

    Example:
        >>> from jaxregress import HeteroscedasticMLP
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> y = x.sum(axis=1)
        >>> options = {"seeds": range(4), "betas": (0, 0.5), "validation": (x[150:], y[150:])}
        >>> runs = sweep(HeteroscedasticMLP(), x[:150], y[:150], epochs=5, **options)
        >>> runs.metrics["nll"].shape, runs.paired("nll").mean.shape
        ((2, 1, 4), (2, 1))
    """
    usual = {
        "model": model,
        "loss": loss,
        "optimizer": optimizer,
        "epochs": epochs,
        "batch_size": batch_size,
        "patience": patience,
    }
    varied = {name: grids.axis(name, values) for name, values in (grid or {}).items()}
    choices = {
        name: varied[name].values if name in varied else (value,) for name, value in usual.items()
    }
    models = {id(each): _adapted(each) for each in choices["model"]}
    owners = [model for model, _ in models.values()], choices["optimizer"], choices["loss"]
    names = [*(grids.resolve(name, *owners) for name in varied), BETA, LEARNING_RATE]
    axes = (
        *(
            axis._replace(owner=name.owner)
            for axis, name in zip(varied.values(), names, strict=False)
        ),
        _betas(betas, varied, choices["loss"]),
        _learning_rates(learning_rates, varied, choices["optimizer"]),
    )
    seed_axis = grids.axis("seeds", seeds).values
    for seed in seed_axis:
        checks.count("each seed", seed, minimum=0, maximum=_MAX_SEED)
    if splits is not None and validation is not None:
        raise ValueError("give validation or splits, not both")
    if any(choices["patience"]) and validation is None and splits is None:
        raise ValueError("patience needs validation=(x, y) or splits to stop on")

    with devices.own_mesh(mesh) as mesh:
        rows = check_rows("the training", x, y, weights)
        validated = check_validation(rows, validation)
        folds, held_out = _folds(rows, validated, splits, flat=np.ndim(y) == 1)
        layout = Layout(axes, seed_axis, held_out)

        def unvaried(setting: dict[str, Any]) -> schedule.Shared:
            arguments: dict[str, Any] = usual | setting
            arguments["model"], own = models[id(arguments["model"])]
            return schedule.Shared(Plan(**arguments), Start(own, variables), rows, validated)

        planned = schedule.plan_settings(layout, names, unvaried)
        call = {} if folder is None else _call(usual, list(varied), (rows, validated, folds))
        outcomes = schedule.run_all(layout, planned, folds, mesh, progress, folder, call, vouch)
    return SweepResult._of(layout, outcomes, Models(model))


def _adapted(model: Any) -> tuple[Any, Variables | None]:
    """A function from a key to a model stays as it is, since each run calls it."""
    return (model, None) if adapters.is_factory(model) else adapters.adapt(model)


def _numbers_or_schedules(name: str, given: Any, varied: dict[str, Axis]) -> Axis | None:
    """The values given for beta or the learning rate, as an argument or in the grid."""
    if given is not None and name in varied:
        raise ValueError(f"give {name}s or a grid with {name!r}, not both")
    axis = varied.get(name) if given is None else grids.axis(f"{name}s", given)._replace(name=name)
    if axis and not all(
        callable(v) or (isinstance(v, Real) and not isinstance(v, bool)) for v in axis.values
    ):
        raise ValueError(f"{name}s must be numbers or schedules, got {axis.labels}")
    return axis


def _betas(given: Any, varied: dict[str, Axis], losses: tuple[Loss, ...]) -> Axis:
    axis = _numbers_or_schedules("beta", given, varied)
    for loss in losses:
        for beta in axis.values if axis else ():
            check_beta(loss, beta)
    if axis and given is not None:
        return axis
    own = set(map(default_beta, losses))
    return grids.axis("beta", own if len(own) == 1 and not axis else [None])


def _learning_rates(given: Any, varied: dict[str, Axis], optimizers: tuple[Optimizer, ...]) -> Axis:
    axis = _numbers_or_schedules("learning_rate", given, varied)
    for optimizer in optimizers:
        for rate in axis.values if axis else ():
            check_learning_rate(optimizer, rate)
    if axis and given is not None:
        return axis
    built = any(isinstance(each, optax.GradientTransformation) for each in optimizers)
    return grids.axis("learning_rate", [None if built or axis else DEFAULT_LEARNING_RATE])


def _folds(
    rows: Rows, validated: Rows | None, splits: Any, *, flat: bool
) -> tuple[list[Any], HeldOut | None]:
    """Each fold's training and validation subsets, and the rows that the runs are scored on."""
    if splits is None:
        return [(None, None)], validated and HeldOut(
            jax.device_get(select(validated, None)), None, None, flat
        )
    checked = check_splits(splits, rows.length)
    training, held_out = zip(*checked, strict=True)
    ratio = float(np.mean([len(split.held_out) / len(split.training) for split in checked]))
    folds = list(zip(padded(training), padded(held_out), strict=True))
    return folds, HeldOut(jax.device_get(select(rows, None)), list(held_out), ratio, flat)


def _call(usual: dict[str, Any], varied: list[str], data: Any) -> dict[str, Any]:
    """What a folder compares, before it takes this sweep for more of its own."""

    def described(value: Any) -> Any:
        return value if grids.is_plain(value) else grids.name_of(value)

    arguments = {name: described(value) for name, value in usual.items() if name not in varied}
    return {"data": plans.digest("", data), "grid": varied} | arguments
