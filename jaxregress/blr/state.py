"""The head's state, and the functions that change it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike, DTypeLike

from jaxregress._runtime import padding
from jaxregress._runtime.arrays import as_array
from jaxregress._runtime.devices import mesh_of, over_rows
from jaxregress._runtime.precision import highest_precision, working_dtype
from jaxregress.blr.summary import Summary, add_rows, combine, empty
from jaxregress.core import checks
from jaxregress.core.head import MIN_PRIOR_SCALE

FOLD_EVERY = 1024
"""Rounding errors grow with each update of a factor, so updates go to a `recent` one, which joins
the `settled` one only this often."""


class State(NamedTuple):
    """A summary of the data, apart from the prior and the noise. Change those with `_replace`.

    Attributes:
        skipped: How many rows were left out for a NaN, an infinity or a negative weight.
        prior_mean: (out_features, width); the width counts the intercept, which comes last.
        prior_precision: One number, for all the weights.
        noise_variance: One number, or (out_features,).
    """

    settled: Summary
    recent: Summary
    pending: Array  # updates that `recent` holds
    skipped: Array
    prior_mean: Array
    prior_precision: Array
    prior_scale: Array  # what `forget_prior` has left of the prior
    noise_variance: Array

    @property
    def count(self) -> Array:  # type: ignore[override]  # a tuple has a method of this name
        """The rows seen, faded by forgetting, without those skipped."""
        return self.settled.rows + self.recent.rows

    @property
    def total_weight(self) -> Array:
        """The sum of the rows' weights, faded by forgetting."""
        return self.settled.weight + self.recent.weight

    @property
    def out_features(self) -> int:
        """The number of targets in a row."""
        return self.prior_mean.shape[-2]

    @property
    def in_features(self) -> int:
        """The number of features in a row."""
        return self.recent.centre.shape[-1] - self.out_features

    @property
    def fit_intercept(self) -> bool:
        """Whether the last weight is an intercept."""
        return self.prior_mean.shape[-1] > self.in_features

    @property
    def effective_prior_precision(self) -> Array:
        """The prior precision, as far as `forget_prior` has left it."""
        return self.prior_precision * jnp.maximum(self.prior_scale, MIN_PRIOR_SCALE)


def init(
    in_features: int,
    out_features: int = 1,
    *,
    fit_intercept: bool = True,
    prior_mean: ArrayLike = 0.0,
    prior_precision: ArrayLike = 1.0,
    noise_variance: ArrayLike = 1.0,
    dtype: DTypeLike = float,
) -> State:
    """A head with no data, and the prior N(prior_mean, I / prior_precision) on its weights.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        fit_intercept: Add a last weight for a column of ones. It has the same prior as the others.
        prior_mean: A number, (width,) or (out_features, width); the width counts the intercept.
        prior_precision: The inverse of each weight's prior variance.
        noise_variance: A number, or one for each output.
        dtype: What rows are cast to; by default JAX's default float.

    Returns:
        A `State`.
    """
    checks.count("in_features", in_features)
    checks.count("out_features", out_features)
    shape = out_features, in_features + fit_intercept
    mean, precision, noise = map(as_array, (prior_mean, prior_precision, noise_variance))
    for name, array, allowed in (
        ("prior_mean", mean, [(), (1,), shape[1:], shape]),
        ("prior_precision", precision, [()]),
        ("noise_variance", noise, [(), shape[:1]]),
    ):
        if array.shape not in allowed:
            raise ValueError(f"{name} must have a shape in {allowed}, got {array.shape}")
        if name != "prior_mean" and isinstance(array, np.ndarray):
            checks.positive(name, array.min())
    return _init(mean, precision, noise, in_features, shape, working_dtype(dtype))


@partial(jax.jit, static_argnums=(3, 4, 5))
def _init(
    mean: Array, precision: Array, noise: Array, inputs: int, shape: tuple[int, int], dtype: Any
) -> State:
    cast = partial(jnp.array, dtype=dtype)
    nothing = empty(inputs + shape[0], dtype)
    return State(
        settled=nothing,
        recent=nothing,
        pending=jnp.int32(0),
        skipped=jnp.int32(0),
        prior_mean=jnp.broadcast_to(cast(mean), shape),
        prior_precision=cast(precision),
        prior_scale=cast(1),
        noise_variance=cast(noise),
    )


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
        targets: (rows, out_features), or (rows,) for one output.
        weights: (rows,). Weight 3 counts as three copies. A row with a NaN, an infinity or a
            negative weight is left out and counted in `state.skipped`.
        forgetting: In (0, 1]: what the weight of the earlier data is multiplied by.
        forget_prior: Fade the prior too, down to a millionth.
        mesh: Summarise the rows on these devices, and exchange only the summaries. By default
            it is taken from the features' sharding, which under `jit` shows only Explicit axes.

    Returns:
        The next `State`, of the same size.
    """
    checks.forgetting("forgetting", forgetting)
    x, y, w = check_rows(features, targets, weights, state.in_features, state.out_features)
    if mesh := mesh or mesh_of(x):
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
    add = add_rows if mesh is None else partial(_add_sharded, mesh)
    recent, skipped = add(state.recent, *cast_rows(dtype, x, y, w, rows))
    return accept(state, recent, (len(x) if rows is None else rows) - skipped, skipped)


def fade(state: State, forgetting: ArrayLike, forget_prior: bool) -> State:
    """Multiply the weight of all rows so far, and of the prior if asked, by `forgetting`."""
    gamma = jnp.asarray(forgetting, state.prior_mean.dtype)
    if gamma.ndim:
        raise ValueError(f"forgetting must be one number, got shape {gamma.shape}")
    return state._replace(
        settled=state.settled.faded(gamma),
        recent=state.recent.faded(gamma),
        prior_scale=state.prior_scale * gamma if forget_prior else state.prior_scale,
    )


def accept(state: State, recent: Summary, added: Array, skipped: Array) -> State:
    """Take an updated `recent` summary, and fold it into the settled one when that is due."""
    recent = recent._replace(rows=recent.rows + added)
    due = state.pending + 1 >= FOLD_EVERY
    settled, recent = jax.lax.cond(
        due,
        lambda: (combine(state.settled, recent), jax.tree.map(jnp.zeros_like, recent)),
        lambda: (state.settled, recent),
    )
    return state._replace(
        settled=settled,
        recent=recent,
        pending=jnp.where(due, 0, state.pending + 1),
        skipped=state.skipped + skipped.astype(jnp.int32),
    )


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
    other = jax.tree.map(lambda leaf: leaf.astype(a.prior_mean.dtype), combine(b.settled, b.recent))
    return accept(a, combine(a.recent, other), jnp.zeros_like(other.rows), b.skipped)
