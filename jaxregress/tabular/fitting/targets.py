"""Fit a whole model: check the data, and train an ensemble for each target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxregress._runtime import devices, startup
from jaxregress._runtime.progress import progress_bar
from jaxregress._runtime.threads import one_blas_thread
from jaxregress.tables import frames
from jaxregress.tables.names import level
from jaxregress.tables.table import Meaning, Table
from jaxregress.tabular.fitting import clocks, folds, order, selection, supports
from jaxregress.tabular.fitting.committee import MAX_SEED, Options
from jaxregress.tabular.model import adaptation, reasons
from jaxregress.tabular.model.adaptation import Labelled
from jaxregress.tabular.model.fitted import Model, Target

_TYPICAL_SAMPLE = 10_000  # rows, from which a few quantiles are taken
MIN_ROWS = 3  # so that a net which leaves one out still sees a spread


def fit_model(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    mesh: Mesh | None,
    *,
    hidden: Sequence[int],
    steps: int | None,
    beta: float,
    likelihood: str,
    target_transform: str | None,
    cv: Any,
    random_state: Any,
    progress: bool | None,
    time: Any,
    bounds: Any,
    discrete: Any,
) -> Model:
    """Takes the arguments of the estimator's `fit`, and then its parameters."""
    frames.check_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
    table = frames.infer(X)
    targets, flat = frames.infer_targets(y, table.rows)
    weights = frames.read_weights(sample_weight, table.rows)
    clock = clocks.fit_clock(table, time)
    if clock and time != "auto" and groups is None and cv in (None, "blocks"):
        cv = "blocks"
        if (rows := clock.order(clock.times(table))) is not None:
            table, targets, weights = table.take(rows), targets.take(rows), weights[rows]
    usable = _usable_rows(targets, weights)
    if clock is None:
        table = _without_ranks(table, targets, usable)
    plan = folds.planner(cv, X, y, _checked_groups(groups, table.rows))
    seed = _seed(random_state)

    found = [
        supports.find(name, column[kept], bounds, discrete)
        for name, column, kept in zip(targets.schema.names, targets.columns, usable, strict=True)
    ]

    startup.note_jax_started()
    fitted = []
    with (
        devices.own_mesh(mesh) as mesh,
        jax.enable_x64(False),
        one_blas_thread(),
        progress_bar("Training", selection.MOST_STAGES * len(usable), progress) as advance,
    ):
        options = Options(
            hidden=tuple(map(int, hidden)),
            steps=steps,
            beta=float(beta),
            student_t=likelihood == "student_t",
            transform=target_transform,
            mesh=mesh,
            advance=advance,
        )
        for meaning, column, kept, support in zip(
            targets.schema.columns, targets.columns, usable, found, strict=True
        ):
            rng = np.random.default_rng(seed)
            data = Labelled(table, column, weights).take(slice(None) if kept.all() else kept)
            ensemble, held_out = selection.fit_ensemble(
                data, support, plan(kept, rng), options, rng
            )
            latest = clock and clock.trained
            fitted.append(Target(meaning, ensemble, adaptation.start(ensemble), held_out, latest))
    used = set().union(*(target.ensemble.encoder.positions() for target in fitted))
    meanings = tuple(
        meaning if position in used else _left_out(meaning, table.columns[position])
        for position, meaning in enumerate(table.schema.columns)
    )
    schema = replace(table.schema, columns=meanings)
    model = Model(schema, tuple(fitted), flat, float(weights[weights > 0].mean()), clock)
    sample = np.random.default_rng(seed).permutation(np.flatnonzero(usable[0]))[:_TYPICAL_SAMPLE]
    first = targets.columns[0][sample]
    taught = Table(schema, table.take(sample).columns)
    return model._replace(typical=reasons.typical_rows(model, taught, first.argsort(kind="stable")))


def _without_ranks(table: Table, targets: Table, usable: list[np.ndarray]) -> Table:
    """The table with any column left out that gives a target away, unless it has no other."""
    meanings = list(table.schema.columns)
    for position, (column, meaning) in enumerate(zip(table.columns, meanings, strict=True)):
        pairs = zip(targets.columns, usable, strict=True)
        if meaning.kind == "number" and any(order.is_a_rank(column[k], y[k]) for y, k in pairs):
            meanings[position] = meaning._replace(
                left_out="it numbers the rows in the target's order"
            )
    if all(meaning.left_out for meaning in meanings):
        return table
    return table._replace(schema=replace(table.schema, columns=tuple(meanings)))


def _left_out(meaning: Meaning, values: np.ndarray) -> Meaning:
    """The meaning of a column that no ensemble uses, with the reason."""
    if meaning.kind == "category":
        levels = set(map(level, set(values)))
        empty = levels == {""}
        distinct = len(levels) > 1
    else:
        empty = bool(np.isnan(values).all())
        distinct = False
    reason = "no value repeats" if distinct else "it is empty" if empty else "it is constant"
    return meaning._replace(left_out=meaning.left_out or reason)


def _usable_rows(targets: Table, weights: np.ndarray) -> list[np.ndarray]:
    """For each target, a mask of the rows that can teach it."""
    usable = [~np.isnan(column) & (weights > 0) for column in targets.columns]
    for name, kept in zip(targets.schema.names, usable, strict=True):
        if kept.sum() < MIN_ROWS:
            raise ValueError(
                f"{name} has {kept.sum()} sample(s) that are not NaN and whose weight is not "
                f"zero; fitting needs at least {MIN_ROWS}"
            )
    return usable


def _checked_groups(groups: Any, rows: int) -> np.ndarray | None:
    if groups is not None and np.shape(groups) != (rows,):
        raise ValueError(f"groups must have shape ({rows},), got {np.shape(groups)}")
    return None if groups is None else np.asarray(groups)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(MAX_SEED))
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.RandomState(random_state)
    return int(random_state.randint(MAX_SEED))
