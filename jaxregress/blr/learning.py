"""The functions that change a head's data: adding rows, fading them, and merging two heads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike, DTypeLike

from jaxregress._runtime import padding
from jaxregress._runtime.arrays import as_array, is_traced
from jaxregress._runtime.devices import mesh_of, over_rows
from jaxregress._runtime.precision import highest_precision
from jaxregress.blr.state import Gaps, State, with_room_for_gaps
from jaxregress.blr.summary import Summary, add_rows, combine, usable_outputs
from jaxregress.core import checks

FOLD_EVERY = 1024
"""Rounding errors grow with each update of a factor, so updates go to a `recent` one, which joins
the `settled` one only this often."""

Adder = Callable[[Summary, Array, Array, Array], tuple[Summary, Array]]


def check_rows(
    features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None, inputs: int, outputs: int
) -> tuple[Any, Any, Any]:
    """Return arrays of shape (rows, inputs), (rows, outputs) and (rows,)."""
    x = as_array(features)
    checks.feature_matrix(x, inputs)
    y = as_array(targets)
    checks.target_matrix("targets", y, len(x), outputs)
    if weights is None:
        return x, y, None
    return x, y, checks.row_weights("weights", as_array(weights), len(x))


def cast_rows(
    dtype: DTypeLike, x: Array, y: Array, w: Array | None, rows: Array | None
) -> list[Array]:
    """Inside `jit`: give checked rows their dtype and shape, and any past `rows` weight 0."""
    w = jnp.ones(len(x), dtype) if w is None else w.astype(dtype)
    if rows is not None:
        w = jnp.where(jnp.arange(len(x)) < rows, w, 0)
    if jnp.promote_types(x.dtype, dtype) != dtype:  # narrower features are widened chunk by chunk
        x = x.astype(dtype)
    return [x, (y[:, None] if y.ndim == 1 else y).astype(dtype), w]


def shows_gaps(head: Any, y: Array) -> bool:
    """Whether any of several outputs is NaN, if that is known and the head may change shape."""
    if y.ndim == 1 or y.shape[1] == 1 or is_traced((head, y)):
        return False
    if isinstance(y, np.ndarray):
        return bool(np.isnan(y).any())
    with jax.ensure_compile_time_eval():
        return bool(jnp.isnan(y).any())


def ready_for(state: State, y: Array) -> State:
    """The state, with room for these targets' gaps if they show any."""
    return with_room_for_gaps(state) if not state.gaps and shows_gaps(state, y) else state


def update(
    state: State,
    features: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    forgetting: ArrayLike = 1.0,
    forget_prior: bool = False,
    mesh: Mesh | None = None,
) -> State:
    """Fade the data seen so far, once, then add these rows.

    Args:
        state: The head.
        features: (rows, in_features).
        targets: (rows, out_features), or (rows,) for one output. A row with NaN in some outputs
            teaches the others.
        weights: (rows,). Weight 3 counts as three copies. A row with any other NaN, an infinity or
            a negative weight is left out and counted in `state.skipped`.
        forgetting: In (0, 1]: what the weight of the earlier data is multiplied by.
        forget_prior: Fade the prior too, down to a millionth.
        mesh: Summarise the rows on these devices, and exchange only the summaries. By default
            it is taken from the features' sharding, which under `jit` shows only Explicit axes.

    Returns:
        The next `State`, whose size does not grow with the rows.
    """
    checks.forgetting("forgetting", forgetting)
    x, y, w = check_rows(features, targets, weights, state.in_features, state.out_features)
    state = ready_for(state, y)
    mesh = mesh or mesh_of(x)
    if mesh or is_traced(x):  # neither is padded, so no mask of real rows is needed
        return _update(state, x, y, w, None, forgetting, forget_prior, mesh)

    def add(carry: tuple[State, ArrayLike], *piece: Any) -> tuple[tuple[State, float], None]:
        state, forgetting = carry
        return (_update(state, *piece, forgetting, forget_prior, None), 1.0), None  # fade only once

    (state, _), _ = padding.scan_rows(add, (state, forgetting), x, y, w)
    return state


@partial(jax.jit, static_argnums=(6, 7))
@highest_precision
def _update(
    state: State,
    x: Array,
    y: Array,
    w: Array | None,
    rows: Array | None,
    forgetting: Array,
    forget_prior: bool,
    mesh: Mesh | None,
) -> State:
    dtype = state.prior_mean.dtype
    state = fade(state, forgetting, forget_prior)
    if not len(x):
        return state
    given = len(x) if rows is None else rows
    weighted = given if w is None else jnp.count_nonzero(w.astype(dtype))  # padding has weight 0
    x, y, w = cast_rows(dtype, x, y, w, rows)
    add = add_rows if mesh is None else partial(_add_sharded, mesh)
    recent, left_out = add(state.recent, x, y, w)
    state = state._replace(
        recent=recent._replace(rows=recent.rows + (weighted - left_out)),
        other_rows=state.other_rows + (given - weighted),
        skipped=state.skipped + left_out.astype(jnp.int32),
    )
    return fold_when_due(add_gaps(state, left_out, x, y, w, jnp.ones_like(w), add))


def add_gaps(
    state: State, left_out: Array, x: Array, y: Array, w: Array, worth: Array, add: Adder = add_rows
) -> State:
    """Of the rows that were left out, teach those with gaps to the outputs that they have.

    Args:
        state: The head, which has learnt the complete rows and counted the others as skipped.
        left_out: How many those others are.
        x: The features of all the rows.
        y: Their targets.
        w: Their weights.
        worth: What each row adds to a count of rows.
        add: Adds rows to a summary.
    """
    if not (gaps := state.gaps):
        return state

    def learn() -> State:
        had = usable_outputs(x, y, w)
        had &= ~had.all(axis=1, keepdims=True)

        def one_output(own: tuple[Summary, Array, Array]) -> Summary:
            summary, targets, kept = own
            summary, _ = add(
                summary, x, jnp.where(kept, targets, 0)[:, None], jnp.where(kept, w, 0)
            )
            return summary._replace(rows=summary.rows + jnp.sum(worth * kept))

        learnt = had.any(axis=1)
        return state._replace(
            gaps=gaps._replace(recent=jax.lax.map(one_output, (gaps.recent, y.T, had.T))),
            other_rows=state.other_rows + jnp.sum(worth * learnt),
            skipped=state.skipped - learnt.sum(dtype=jnp.int32),
        )

    return jax.lax.cond(left_out > 0, learn, lambda: state)


def fade(state: State, forgetting: ArrayLike, forget_prior: bool) -> State:
    """Multiply the weight of all rows so far, and of the prior if asked, by `forgetting`."""
    gamma = jnp.asarray(forgetting, state.prior_mean.dtype)
    if gamma.ndim:
        raise ValueError(f"forgetting must be one number, got shape {gamma.shape}")
    return state._replace(
        settled=state.settled.faded(gamma),
        recent=state.recent.faded(gamma),
        gaps=Gaps(*(part.faded(gamma) for part in state.gaps)) if state.gaps else None,
        other_rows=state.other_rows * gamma,
        prior_scale=state.prior_scale * gamma if forget_prior else state.prior_scale,
    )


def fold_when_due(state: State) -> State:
    """Count an update of the `recent` summaries, and fold them into the settled ones when due."""
    cleared = partial(jax.tree.map, jnp.zeros_like)

    def fold() -> State:
        gaps = state.gaps
        return state._replace(
            settled=combine(state.settled, state.recent),
            recent=cleared(state.recent),
            gaps=Gaps(jax.vmap(combine)(*gaps), cleared(gaps.recent)) if gaps else None,
            pending=cleared(state.pending),
        )

    pending = state.pending + 1
    return jax.lax.cond(pending >= FOLD_EVERY, fold, lambda: state._replace(pending=pending))


def _add_sharded(mesh: Mesh, summary: Summary, *arrays: Array) -> tuple[Summary, Array]:
    def local(summary: Summary, *arrays: Array) -> tuple[Summary, Array]:
        own = add_rows(jax.tree.map(jnp.zeros_like, summary), *arrays)
        parts, skipped = jax.lax.all_gather(own, mesh.axis_names)
        return jax.lax.scan(lambda a, b: (combine(a, b), None), summary, parts)[0], skipped.sum()

    return over_rows(local, mesh, PartitionSpec(), summary, *arrays)


@jax.jit
@highest_precision
def merge(a: State, b: State) -> State:
    """Join two heads that have seen different rows.

    Args:
        a: One head. Its prior, counted once, and its noise are kept.
        b: Another, with the same numbers of features and outputs.

    Returns:
        The `State` of both heads' data.
    """
    sizes = [(state.in_features, state.out_features, state.fit_intercept) for state in (a, b)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"cannot merge heads whose (in_features, out_features, fit_intercept) are {sizes[0]} "
            f"and {sizes[1]}"
        )
    cast = partial(jax.tree.map, lambda leaf: jnp.asarray(leaf, a.prior_mean.dtype))
    gaps = with_room_for_gaps(a).gaps if b.gaps else a.gaps
    if gaps and b.gaps:
        gaps = gaps._replace(recent=jax.vmap(combine)(gaps.recent, *cast(b.gaps)))
    joined = a._replace(
        recent=combine(a.recent, *cast((b.settled, b.recent))),
        gaps=gaps,
        other_rows=a.other_rows + cast(b.other_rows),
        skipped=a.skipped + b.skipped,
    )
    return fold_when_due(joined)
