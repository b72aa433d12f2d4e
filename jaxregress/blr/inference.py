"""From a state to its posterior, and from there to predictions and samples."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from jaxregress._runtime import padding
from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import as_array, is_traced
from jaxregress._runtime.devices import mesh_of, over_rows
from jaxregress._runtime.precision import highest_precision
from jaxregress._runtime.tiling import map_tiles
from jaxregress.blr.state import State
from jaxregress.blr.summary import TILE_ROWS, Summary, pooled_centre
from jaxregress.core import checks, head
from jaxregress.core.head import Factored, Prediction

_BRANCH_WIDTH = 48  # below this, choosing between two factorisations costs more than it saves
_PREDICT_TILE_CELLS = 2**17  # narrow rows come in longer tiles


class Posterior(Factored):
    """A Gaussian over the weights, as `posterior` returns it.

    Its width is the number of features, plus one for the intercept, which comes last.
    """

    __slots__ = ()

    @property
    def mean(self) -> Array:
        """The weights' mean, (outputs, width)."""
        return head.weight_mean(xp, self)

    @property
    @highest_precision
    def covariance(self) -> Array:
        """(width, width), or (outputs, width, width) if each output has its own noise."""
        root = head.weight_root(xp, self)
        return _drop_shared_axis(root @ root.mT)

    @property
    @highest_precision
    def precision(self) -> Array:
        """The inverse of `covariance`, in the same shape."""
        width = self.root.shape[-1]
        factor = jnp.linalg.inv(self.root[..., :width, :])
        if width > self.centre.shape[-1]:  # move the factor from the centre back to the origin
            factor = factor.at[..., :-1].add(factor[..., -1:] * self.centre[..., None, None, :])
        return _drop_shared_axis(factor.mT @ factor)


def _drop_shared_axis(matrices: Array) -> Array:
    return matrices[..., 0, :, :] if matrices.shape[-3] == 1 else matrices


class Solution(NamedTuple):
    """The posterior as a least-squares fit, for each group of outputs that share their noise."""

    centre: Array  # of features and targets; 0 without an intercept
    factor: Array  # (groups, width, width): the precision's triangular root
    projected: Array  # (groups, width, outputs in a group)
    misfit: Array  # (groups, outputs in a group)


@jax.custom_jvp
def _reduce(design: Array, targets: Array) -> tuple[Array, Array, Array]:
    """For design = Q R: R, Q' targets, and each target's squared residual."""
    width = design.shape[1]
    r = jnp.linalg.qr(jnp.concatenate([design, targets], axis=1), mode="r")
    return r[:width, :width], r[:width, width:], jnp.sum(r[width:, width:] ** 2, axis=0)


@_reduce.defjvp
@highest_precision
def _reduce_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[object, object]:
    # The prior gives the design full rank. The targets may lack it, so they stay out of the QR.
    def project(design: Array, targets: Array) -> tuple[Array, Array, Array]:
        q, r = jnp.linalg.qr(design)
        projected = q.T @ targets
        return r, projected, jnp.sum((targets - q @ projected) ** 2, axis=0)

    return jax.jvp(project, primals, tangents)


def split_columns(state: State, factor: Array) -> tuple[Array, Array]:
    """A summary's columns as (design, targets)."""
    ones, features, targets = jnp.split(factor, [1, 1 + state.in_features], axis=1)
    return jnp.concatenate([features, ones], axis=1)[:, : state.prior_mean.shape[1]], targets


def solve(state: State) -> Solution:
    """Stack the prior's rows under the data's, and triangularise."""
    if state.prior_mean.ndim != 2:
        raise ValueError("this state holds several heads; call the function under jax.vmap")
    inputs = state.in_features
    (outputs, width) = state.prior_mean.shape
    centre = pooled_centre(state.settled, state.recent) * state.fit_intercept
    prior_design = jnp.eye(width, dtype=centre.dtype)
    prior_targets = state.prior_mean.T
    if state.fit_intercept:  # the last unknown is the level at the centre, not the intercept
        prior_design = prior_design.at[-1, :-1].set(-centre[:inputs])
        prior_targets = prior_targets.at[-1].add(-centre[inputs:])
    noise = jnp.asarray(state.noise_variance, centre.dtype).reshape(-1)
    prior = jnp.sqrt(state.effective_prior_precision)

    def by_group(targets: Array) -> Array:
        return targets.reshape(len(targets), len(noise), outputs // len(noise)).swapaxes(0, 1)

    def reduce(*parts: Summary) -> tuple[Array, Array, Array]:
        data = jnp.concatenate([part.factor_about(centre) for part in parts])
        design, targets = split_columns(state, data)

        def group(scale: Array, targets: Array, prior_targets: Array) -> tuple[Array, Array, Array]:
            return _reduce(
                jnp.concatenate([design * scale, prior_design * prior]),
                jnp.concatenate([targets * scale, prior_targets * prior]),
            )

        return jax.vmap(group)(noise**-0.5, by_group(targets), by_group(prior_targets))

    both = partial(reduce, state.settled, state.recent)
    if width < _BRANCH_WIDTH:
        return Solution(centre, *both())
    recent_only = partial(reduce, state.recent)  # the usual case, and a third less work
    return Solution(centre, *jax.lax.cond(state.settled.weight > 0, both, recent_only))


@jax.jit
@highest_precision
def posterior(state: State) -> Posterior:
    """Factorise the state. This costs O(width^3), so keep the result while the state stands.

    Args:
        state: The head.

    Returns:
        The `Posterior`, for `predict`, `sample` and `condition`.
    """
    centre, factor, projected, _ = solve(state)
    inputs = state.in_features
    (outputs, width) = state.prior_mean.shape
    identity = jnp.broadcast_to(jnp.eye(width, dtype=factor.dtype), factor.shape)
    solved = solve_triangular(factor, jnp.concatenate([identity, projected], axis=-1))
    solved = jnp.pad(solved, ((0, 0), (0, inputs + 1 - width), (0, 0)))
    weights = solved[..., width:].mT.reshape(outputs, -1).at[:, -1].add(centre[inputs:])
    noise = jnp.asarray(state.noise_variance, centre.dtype).reshape(-1)
    return Posterior(centre[:inputs], weights, solved[..., :width], noise)


def check_posterior(post: Posterior) -> None:
    """Refuse a state passed for a posterior, or a stack of posteriors."""
    if not isinstance(post, Posterior):
        raise TypeError(f"expected blr.posterior(state), got a {type(post).__name__}")
    if post.centre.ndim != 1:
        raise ValueError("this posterior holds several heads; call the function under jax.vmap")


def predict(post: Posterior, features: ArrayLike) -> Prediction:
    """The predictive distribution of new rows.

    Args:
        post: From `posterior` or `condition`.
        features: (rows, in_features). Rows that are sharded over devices stay there.

    Returns:
        A `Prediction` whose arrays are (rows, out_features).
    """
    check_posterior(post)
    x = as_array(features)
    checks.feature_matrix(x, len(post.centre))
    if (mesh := mesh_of(x)) and len(x) % mesh.size == 0:
        return _predict_sharded(post, x, mesh)
    if is_traced(post.centre) or mesh_of(post.centre):
        return _predict(post, x)
    return padding.map_rows(partial(_predict, post), x)


@partial(jax.jit, static_argnums=2)
def _predict_sharded(post: Posterior, x: Array, mesh: Mesh) -> Prediction:
    return over_rows(_predict, mesh, PartitionSpec(mesh.axis_names), post, x)


@jax.jit
@highest_precision
def _predict(post: Posterior, x: Array) -> Prediction:
    def moments(x: Array, upper: bool) -> tuple[Array, Array]:
        centred = x.astype(post.centre.dtype) - post.centre
        variances = [head.epistemic_variance(xp, root, centred, upper=upper) for root in post.root]
        return head.predictive_mean(post, centred), jnp.stack(variances, axis=1)

    def in_tiles(upper: bool) -> tuple[Array, Array]:
        most = max(TILE_ROWS // 2, _PREDICT_TILE_CELLS // x.shape[1])
        return map_tiles(partial(moments, upper=upper), x, most=most)

    if len(x) <= TILE_ROWS:
        mean, epistemic = moments(x, upper=False)
    elif len(head.column_blocks(xp, post.root.shape[-1])) == 1:
        mean, epistemic = in_tiles(upper=False)
    else:  # `posterior` gives a triangular root, and `condition` a full one
        full = jnp.any(jnp.tril(post.root, -1) != 0)
        mean, epistemic = jax.lax.cond(full, partial(in_tiles, False), partial(in_tiles, True))
    return Prediction.from_parts(*jnp.broadcast_arrays(mean, epistemic, post.noise_variance))


def sample(key: Array, post: Posterior, n: int = 1) -> Array:
    """Draw weights from the posterior.

    Args:
        key: A JAX random key.
        post: From `posterior` or `condition`.
        n: The number of draws.

    Returns:
        (n, out_features, width), with the intercept last.
    """
    check_posterior(post)
    checks.count("n", n)
    return _sample(key, post, n)


@partial(jax.jit, static_argnums=2)
@highest_precision
def _sample(key: Array, post: Posterior, n: int) -> Array:
    normals = jax.random.normal(key, (n, *post.mean.shape), post.centre.dtype)
    return head.sample(post.mean, head.weight_root(xp, post), normals)
