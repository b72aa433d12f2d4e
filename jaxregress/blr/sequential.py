"""Learning row by row, at the speed of matrix products."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxregress._runtime import padding
from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import is_traced
from jaxregress._runtime.precision import highest_precision
from jaxregress.blr.inference import Posterior, check_posterior, once_if_alike, posterior
from jaxregress.blr.learning import (
    add_gaps,
    cast_rows,
    check_rows,
    fade,
    fold_when_due,
    ready_for,
    shows_gaps,
)
from jaxregress.blr.state import State
from jaxregress.blr.summary import add_rows, usable, usable_outputs
from jaxregress.core import checks, head, sizes
from jaxregress.core.head import Prediction

BLOCK_ROWS = 32  # rows absorbed by one QR, whose cost for each row grows with their number
MIN_SPAN_ROWS = 4  # a span takes three factorisations, so a shorter one gains nothing
MAX_SPAN_ROWS = 1024  # after this many rows, a fresh factorisation clears the rounding errors
MAX_SPAN_FADE = 0.7
"""The data fade by at most exp(-0.7) in a span, which keeps the interpolation in `_span` close."""


@jax.custom_jvp
def _qr(matrix: Array) -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(matrix)
    return q, r


@_qr.defjvp
@highest_precision  # the built-in rule is traced later, outside the caller's precision
def _qr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[object, object]:
    return jax.jvp(_qr.fun, primals, tangents)


def _absorb_group(
    weights: Array, root: Array, noise: Array, design: Array, targets: Array, row_weights: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Learn a block of rows; return the new (weights, root) and each row's one-step moments.

    With Z = design root, scaled by the rows' precision, the targets have covariance I + Z Z'. Its
    triangular factor R turns residuals into innovations, each of which uses earlier rows only.
    R comes from a QR of [Z'; I], since under a vague prior Z Z' would swamp the I.
    """
    rows = len(design)
    width = root.shape[1]
    scale = jnp.sqrt(jnp.where(row_weights > 0, row_weights, 1) / noise) * (row_weights > 0)
    z = design @ root
    mean = design @ weights.T
    identity = jnp.eye(rows, dtype=z.dtype)
    q, r = _qr(jnp.concatenate([z.T * scale, identity]))
    sign = jnp.sign(jnp.diag(r))
    q = q * sign
    r = r * sign[:, None]
    innovations = solve_triangular(r, (targets - mean) * scale[:, None], trans="T")

    earlier = jnp.tril(z @ q[:width], -1)  # row t's covariance with the innovations before it
    unexplained = jnp.pad(z, ((0, 0), (0, rows))) - earlier @ q.T
    moments = mean + earlier @ innovations, xp.squared_norm(unexplained)

    gain = root @ q[:width]
    # Andrews' square-root update: root (I - Z' (I + Z Z')^-1 Z)^1/2.
    shrink = solve_triangular(r.T + identity, z * scale[:, None], lower=True)
    return (weights + (gain @ innovations).T, root - gain @ shrink), moments


def _absorb(post: Posterior, x: Array, y: Array, w: Array) -> tuple[Posterior, Array, Array]:
    """Learn rows in order; return the posterior and the one-step (mean, epistemic variance)."""
    had = usable_outputs(x, y, w)

    def run(groups: Posterior) -> tuple[Posterior, Array, Array]:
        after, mean, variance = _absorb_groups(groups, x, y, w, had)
        root = jnp.broadcast_to(after.root, post.root.shape)
        return after._replace(root=root), mean, jnp.broadcast_to(variance, mean.shape)

    return once_if_alike(post, run, allowed=(had == had[:, :1]).all())


def _absorb_groups(
    post: Posterior, x: Array, y: Array, w: Array, had: Array
) -> tuple[Posterior, Array, Array]:
    """Each group learns the rows that `had` all its outputs."""
    rows = len(x)
    groups = len(post.root)
    finite = jnp.isfinite(x).all(axis=1, keepdims=True)
    keep = had.reshape(rows, groups, -1).all(axis=-1)
    design = jnp.pad(jnp.where(finite, x - post.centre, 0), ((0, 0), (0, 1)), constant_values=1)
    targets = jnp.where(keep[..., None], y.reshape(rows, groups, -1), 0)
    noise = jnp.broadcast_to(post.noise_variance, groups)
    blocks = sizes.divide_up(rows, BLOCK_ROWS)
    size = sizes.divide_up(rows, blocks)

    def in_blocks(array: Array) -> Array:
        return xp.pad_rows(array, blocks * size).reshape(blocks, size, *array.shape[1:])

    def block(carry: tuple[Array, Array], data: tuple[Array, ...]) -> tuple[Any, Any]:
        return jax.vmap(_absorb_group, (0, 0, 0, None, 1, 1), (0, 1))(*carry, noise, *data)

    start = post.weights.reshape(groups, -1, design.shape[1]), post.root
    data = tuple(map(in_blocks, (design, targets, jnp.where(keep, w[:, None], 0))))
    (weights, root), moments = jax.lax.scan(block, start, data)
    mean, variance = (
        jnp.where(finite, m.reshape(blocks * size, -1)[:rows], jnp.nan) for m in moments
    )
    return post._replace(weights=weights.reshape(post.weights.shape), root=root), mean, variance


def condition(
    post: Posterior, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> Posterior:
    """Add rows to a posterior directly, at O(width^2) a row and with no forgetting.

    It suits a bandit inside a `scan`. Rounding errors add up, so over millions of rows keep a
    `State` too.

    Args:
        post: From `posterior`, or from an earlier call.
        features: (rows, in_features).
        targets: (rows, out_features), or (rows,) for one output.
        weights: (rows,). Rows that `update` would skip are skipped here, uncounted.

    Returns:
        The `Posterior` that has seen these rows too.
    """
    check_posterior(post)
    x, y, w = check_rows(features, targets, weights, len(post.centre), len(post.weights))
    if len(post.root) == 1 and shows_gaps(post, y):
        post = post._replace(root=jnp.tile(post.root, (len(post.weights), 1, 1)))
    return padding.scan_rows(_condition, post, x, y, w)[0] if len(x) else post


@jax.jit
@highest_precision
def _condition(
    post: Posterior, x: Array, y: Array, w: Array | None, rows: Array
) -> tuple[Posterior, None]:
    return _absorb(post, *cast_rows(post.centre.dtype, x, y, w, rows))[0], None


def stream(
    state: State,
    features: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    forgetting: ArrayLike = 1.0,
    forget_prior: bool = False,
    min_forgetting: float | None = None,
) -> tuple[State, Prediction]:
    """Predict each row, then `update` with it.

    Args:
        state: The head.
        features: (rows, in_features).
        targets: (rows, out_features), or (rows,) for one output. An output that is NaN is predicted
            and not learnt.
        weights: (rows,). Weight 3 counts as three copies, or with `precision_weights` as a row
            with a third of the noise variance.
        forgetting: In (0, 1]: what the weight of the earlier data is multiplied by, at every row.
        forget_prior: Fade the prior too, down to a millionth.
        min_forgetting: A lower bound on `forgetting`, if that is traced. Without one, each row is
            then factorised alone, which is slow.

    Returns:
        The last `State`, and a `Prediction` whose arrays are (rows, out_features).
    """
    checks.forgetting("forgetting", forgetting)
    checks.forgetting("min_forgetting", min_forgetting)
    x, y, w = check_rows(features, targets, weights, state.in_features, state.out_features)
    bound = min_forgetting if is_traced(forgetting) else float(np.asarray(forgetting))
    span = 1 if bound is None else _span_rows(bound)
    run = partial(_stream, forget_prior=forget_prior, span=span, fading=bound != 1)
    return padding.scan_rows(lambda *piece: run(*piece, forgetting), ready_for(state, y), x, y, w)


def _span_rows(forgetting: float) -> int:
    """The most rows over which the data fade little: whole blocks, if there is room for one."""
    rows = MAX_SPAN_ROWS
    if forgetting < 1:
        rows = min(int(MAX_SPAN_FADE / -math.log(forgetting)), rows)
    unit = BLOCK_ROWS if rows >= BLOCK_ROWS else MIN_SPAN_ROWS
    return max(rows // unit * unit, 1)


@partial(jax.jit, static_argnames=("forget_prior", "span", "fading"))
@highest_precision
def _stream(
    state: State,
    x: Array,
    y: Array,
    w: Array | None,
    rows: Array,
    forgetting: Array,
    *,
    forget_prior: bool,
    span: int,
    fading: bool,
) -> tuple[State, Prediction]:
    dtype = state.prior_mean.dtype
    span = min(span, len(x))
    spans = sizes.divide_up(len(x), span)
    data = [
        xp.pad_rows(array, spans * span).reshape(spans, span, *array.shape[1:])
        for array in cast_rows(dtype, x, y, w, rows)
    ]
    real = jnp.clip(rows - span * jnp.arange(spans), 0, span)
    gamma = jnp.asarray(forgetting, dtype)

    def step(state: State, inputs: tuple[Array, ...]) -> tuple[State, tuple[Array, Array]]:
        real, x, y, w = inputs
        moments = _span(state, x, y, w, gamma, forget_prior, fading and span > 1)
        age = real - 1 - jnp.arange(span)
        left = jnp.where(age >= 0, gamma ** jnp.maximum(age, 0), 0)  # of each row, at the end
        state = fade(state, gamma**real, forget_prior)
        recent, skipped = add_rows(state.recent, x, y, w * left)
        state = state._replace(
            recent=recent._replace(rows=recent.rows + jnp.sum(left * usable(x, y, w))),
            other_rows=state.other_rows + jnp.sum(left * (w == 0)),
            skipped=state.skipped + skipped.astype(jnp.int32),
        )
        return fold_when_due(add_gaps(state, skipped, x, y, w * left, left)), moments

    state, moments = jax.lax.scan(step, state, (real, *data))
    mean, epistemic = (m.reshape(spans * span, -1)[: len(x)] for m in moments)
    precision = 1 if w is None else jnp.where(state.precision_weights, w, 1)[:, None].astype(dtype)
    noise = state.noise_variance / precision
    return state, Prediction.from_parts(*jnp.broadcast_arrays(mean, epistemic, noise))


def _span(
    state: State, x: Array, y: Array, w: Array, gamma: Array, forget_prior: bool, fading: bool
) -> tuple[Array, Array]:
    """One-step predictions for a span of rows.

    Fading the past by gamma^t equals weighting row t by gamma^-t and the prior by gamma^-t too.
    That prior would need a factorisation for each row. Predictions are smooth in its logarithm, so
    they are computed under three priors and interpolated.
    """
    if not fading:
        return _absorb(posterior(state), x, y, w)[1:]
    t = jnp.arange(len(x), dtype=x.dtype)
    scale = jnp.maximum(state.prior_scale * gamma ** (t * forget_prior), head.MIN_PRIOR_SCALE)
    widest = -(len(x) - 1) * jnp.log(gamma)
    needed = jnp.log(scale / scale[0]) - t * jnp.log(gamma)
    u = (needed / jnp.where(widest > 0, widest, 1))[:, None]

    def under_prior(node: Array) -> tuple[Array, Array]:
        post = posterior(state._replace(prior_scale=scale[0] * jnp.exp(node * widest)))
        _, mean, variance = _absorb(post, x, y, w * gamma ** -(t + 1))
        return mean, jnp.log(jnp.maximum(variance, jnp.finfo(x.dtype).tiny))

    def interpolate(nodes: Array) -> Array:
        first = nodes[0]
        middle = nodes[1]
        last = nodes[2]
        return first + u * (4 * (1 - u) * (middle - first) + (2 * u - 1) * (last - first))

    means, log_variances = jax.lax.map(under_prior, jnp.array([0, 0.5, 1], x.dtype))
    return interpolate(means), jnp.exp(interpolate(log_variances)) * gamma ** -t[:, None]
