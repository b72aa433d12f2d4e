"""From a state to its posterior, and from there to predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
    def output_covariance(self) -> Array:
        """Each output's covariance of its weights, (outputs, width, width)."""
        root = head.weight_root(xp, self)
        shape = *self.weights.shape[:-1], *root.shape[-2:]
        return jnp.broadcast_to(root @ root.mT, shape)

    @property
    @highest_precision
    def covariance(self) -> Array:
        """(outputs, width, width) if each output has its own noise; else their mean."""
        root = head.weight_root(xp, self)
        return self._reported(root @ root.mT)

    @property
    @highest_precision
    def precision(self) -> Array:
        """The weights' precision, reported as `covariance` is."""
        width = self.root.shape[-1]
        factor = jnp.linalg.inv(self.root[..., :width, :])
        if width > self.centre.shape[-1]:  # move the factor from the centre back to the origin
            factor = factor.at[..., :-1].add(factor[..., -1:] * self.centre[..., None, None, :])
        return self._reported(factor.mT @ factor)

    def _reported(self, matrices: Array) -> Array:
        return matrices.mean(axis=-3) if self.noise_variance.shape[-1] == 1 else matrices


def once_if_alike(
    post: Posterior, function: Callable[[Posterior], Any], allowed: ArrayLike = True
) -> Any:
    """Call a function on the posterior, as one group if its outputs are alike so far.

    Outputs that share their noise and prior differ only once a row has lacked one of them.
    """
    if len(post.root) == len(post.noise_variance):
        return function(post)
    alike = (post.root == post.root[0]).all() & allowed
    as_one = post._replace(root=post.root[:1])
    return jax.lax.cond(alike, partial(function, as_one), partial(function, post))


class Solution(NamedTuple):
    """The posterior as a least-squares fit, for each group of outputs."""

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
    """Triangularise the data with the prior: once for all outputs if they are alike."""
    if state.prior_mean.ndim != 2:
        raise ValueError("this state holds several heads; call the function under jax.vmap")
    inputs = state.in_features
    outputs, width = state.prior_mean.shape
    centre = _centre(state) * state.fit_intercept
    noise = jnp.broadcast_to(jnp.asarray(state.noise_variance, centre.dtype), outputs)
    precision = state.effective_prior_precision

    def together() -> list[Array]:
        fit = partial(_fit_group, state, centre, state.prior_mean, precision[0], noise[0])
        both = partial(fit, state.settled, state.recent)
        if width < _BRANCH_WIDTH:
            return [*both()]
        # Without settled rows is the usual case, and a third less work.
        return [*jax.lax.cond(state.settled.weight > 0, both, partial(fit, state.recent))]

    def alone(output: Array) -> list[Array]:
        own_centre = jnp.append(centre[:inputs], centre[inputs + output])
        prior = state.prior_mean[output][None], precision[output]
        return [*_fit_group(state, own_centre, *prior, noise[output], *state.parts_of(output))]

    def repeated() -> list[Array]:
        factor, projected, misfit = together()
        return [jnp.tile(factor, (outputs, 1, 1)), projected.T[..., None], misfit[:, None]]

    if not state.separable:
        return Solution(centre, *(array[None] for array in together()))
    apart = partial(jax.lax.map, alone, jnp.arange(outputs))
    if _has_own_settings(state):
        return Solution(centre, *apart())
    alike = ~state.has_gaps & (precision == precision[0]).all()
    return Solution(centre, *jax.lax.cond(alike, repeated, apart))


def _has_own_settings(state: State) -> bool:
    return jnp.ndim(state.noise_variance) == 1 or jnp.ndim(state.prior_precision) == 2


def _centre(state: State) -> Array:
    """The mean of the features over all outputs' rows, then that of each output."""
    if not state.gaps:
        return pooled_centre(state.settled, state.recent)
    each_output = jnp.arange(state.out_features)
    centres = jax.vmap(lambda output: pooled_centre(*state.parts_of(output)))(each_output)
    weight = jax.lax.stop_gradient(state.output_weight)
    share = weight / jnp.where(weight.sum() > 0, weight.sum(), 1)
    features = centres[jnp.argmax(weight), :-1]  # about which a constant column stays exact
    return jnp.concatenate([features + share @ (centres[:, :-1] - features), centres[:, -1]])


def _fit_group(
    state: State, centre: Array, prior_mean: Array, precision: Array, noise: Array, *parts: Summary
) -> tuple[Array, Array, Array]:
    """Stack the prior's rows under the data's, and `_reduce` them."""
    inputs = state.in_features
    prior_design = jnp.eye(len(precision), dtype=centre.dtype)
    prior_targets = prior_mean.T
    if state.fit_intercept:  # the last unknown is the level at the centre, not the intercept
        prior_design = prior_design.at[-1, :-1].set(-centre[:inputs])
        prior_targets = prior_targets.at[-1].add(-centre[inputs:])
    data = jnp.concatenate([part.factor_about(centre) for part in parts]) * noise**-0.5
    design, targets = split_columns(state, data)
    root = jnp.sqrt(precision)[:, None]
    return _reduce(
        jnp.concatenate([design, prior_design * root]),
        jnp.concatenate([targets, prior_targets * root]),
    )


@jax.jit
@highest_precision
def posterior(state: State) -> Posterior:
    """Factorise the state. This costs O(width^3), so keep the result while the state stands.

    Args:
        state: The head.

    Returns:
        The `Posterior`, for `predict`, `condition` and the functions that sample.
    """
    centre, factor, projected, _ = solve(state)
    inputs = state.in_features
    (outputs, width) = state.prior_mean.shape
    identity = jnp.broadcast_to(jnp.eye(width, dtype=factor.dtype), factor.shape)
    solved = solve_triangular(factor, jnp.concatenate([identity, projected], axis=-1))
    solved = jnp.pad(solved, ((0, 0), (0, inputs + 1 - width), (0, 0)))
    weights = solved[..., width:].mT.reshape(outputs, -1).at[:, -1].add(centre[inputs:])
    noise = jnp.asarray(state.noise_variance, centre.dtype)
    noise = jnp.broadcast_to(noise, outputs if _has_own_settings(state) else 1)
    return Posterior(centre[:inputs], weights, solved[..., :width], noise)


def check_posterior(post: Posterior) -> None:
    """Refuse a state passed for a posterior, or a stack of posteriors."""
    if not isinstance(post, Posterior):
        raise TypeError(f"expected blr.posterior(state), got a {type(post).__name__}")
    if post.centre.ndim != 1:
        raise ValueError("this posterior holds several heads; call the function under jax.vmap")


def predict(post: Posterior, features: ArrayLike, weights: ArrayLike | None = None) -> Prediction:
    """The predictive distribution of new rows.

    Args:
        post: From `posterior` or `condition`.
        features: (rows, in_features). Rows that are sharded over devices stay there.
        weights: (rows,): each row's noise variance is the head's over its weight. To `tune` a head
            that learns such weights, `init` it with `precision_weights=True`.

    Returns:
        A `Prediction` whose arrays are (rows, out_features).
    """
    check_posterior(post)
    x = as_array(features)
    checks.feature_matrix(x, len(post.centre))
    rows = [x] if weights is None else [x, checks.row_weights("weights", as_array(weights), len(x))]
    if (mesh := mesh_of(x)) and len(x) % mesh.size == 0:
        return _predict_sharded(mesh, post, *rows)
    if is_traced(post.centre) or mesh_of(post.centre):
        return _predict(post, *rows)
    return padding.map_rows(partial(_predict, post), *rows)


@partial(jax.jit, static_argnums=0)
def _predict_sharded(mesh: Mesh, post: Posterior, *rows: Array) -> Prediction:
    return over_rows(_predict, mesh, PartitionSpec(mesh.axis_names), post, *rows)


@jax.jit
@highest_precision
def _predict(post: Posterior, x: Array, w: Array | None = None) -> Prediction:
    mean, epistemic = once_if_alike(post, partial(_moments, x))
    noise = post.noise_variance if w is None else post.noise_variance / w[:, None]
    return Prediction.from_parts(*jnp.broadcast_arrays(mean, epistemic, noise.astype(mean.dtype)))


def _moments(x: Array, post: Posterior) -> tuple[Array, Array]:
    """The mean and the epistemic variance, each (rows, outputs)."""

    def of_rows(x: Array, upper: bool) -> tuple[Array, Array]:
        centred = x.astype(post.centre.dtype) - post.centre
        mean = head.predictive_mean(post, centred)
        of_group = partial(head.epistemic_variance, xp, centred=centred, upper=upper)
        each = (
            of_group(post.root[0])[None]
            if len(post.root) == 1
            else jax.lax.map(of_group, post.root)
        )
        return mean, jnp.broadcast_to(each.T, mean.shape)

    def in_tiles(upper: bool) -> tuple[Array, Array]:
        most = max(TILE_ROWS // 2, _PREDICT_TILE_CELLS // x.shape[1])
        return map_tiles(partial(of_rows, upper=upper), x, most=most)

    if len(x) <= TILE_ROWS:
        return of_rows(x, upper=False)
    if len(head.column_blocks(xp, post.root.shape[-1])) == 1:
        return in_tiles(upper=False)
    full = jnp.any(jnp.tril(post.root, -1) != 0)  # as `condition` leaves it, and `posterior` never
    return jax.lax.cond(full, partial(in_tiles, False), partial(in_tiles, True))
