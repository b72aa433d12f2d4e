"""Draws and covariances: what a head says about several weights, rows or outputs together."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import as_array
from jaxregress._runtime.precision import highest_precision
from jaxregress.blr.inference import Posterior, check_posterior, posterior, split_columns
from jaxregress.blr.state import State
from jaxregress.core import checks, head, joint


def sample(key: Array, post: Posterior, n: int = 1) -> Array:
    """Draw weights from the posterior.

    Args:
        key: A JAX random key.
        post: From `posterior` or `condition`. That of a state without data is the prior.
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
    return head.sample(post.mean, head.weight_root(xp, post), _normals(key, post, n))


def _normals(key: Array, post: Posterior, n: int) -> Array:
    return jax.random.normal(key, (n, len(post.weights), post.root.shape[-1]), post.centre.dtype)


def sample_functions(key: Array, post: Posterior, features: ArrayLike, n: int = 1) -> Array:
    """Draw functions from the posterior, and give their values at these rows, without noise.

    Args:
        key: A JAX random key. The same key draws the same functions, whatever the rows.
        post: From `posterior` or `condition`. That of a state without data is the prior.
        features: (rows, in_features).
        n: The number of draws.

    Returns:
        (n, rows, out_features).
    """
    checks.count("n", n)
    return _sample_functions(key, post, _checked(post, features), n)


@partial(jax.jit, static_argnums=3)
@highest_precision
def _sample_functions(key: Array, post: Posterior, x: Array, n: int) -> Array:
    return joint.sample_functions(post, x.astype(post.centre.dtype), _normals(key, post, n))


def joint_covariance(post: Posterior, features: ArrayLike) -> Array:
    """The covariance of the function's values at these rows, without noise.

    Args:
        post: From `posterior` or `condition`.
        features: (rows, in_features).

    Returns:
        (out_features, rows, rows). Its diagonals are `predict`'s epistemic variances.
    """
    return _joint_covariance(post, _checked(post, features))


@jax.jit
@highest_precision
def _joint_covariance(post: Posterior, x: Array) -> Array:
    return joint.covariance(xp, post, x.astype(post.centre.dtype))


def _checked(post: Posterior, features: ArrayLike) -> Array:
    check_posterior(post)
    x = as_array(features)
    checks.feature_matrix(x, len(post.centre))
    return x


@jax.jit
@highest_precision
def noise_covariance(state: State) -> Array:
    """The noise's covariance between outputs.

    Args:
        state: The head. `tune` it first, unless its noise variances are known.

    Returns:
        (out_features, out_features). The diagonal is the state's noise variances, and the
        correlations are those of the residuals of the rows that had every output.
    """
    post = posterior(state)
    level = post.weights[:, -1]
    centre = jnp.concatenate([post.centre, level])
    rows = jnp.concatenate([part.factor_about(centre) for part in (state.settled, state.recent)])
    design, targets = split_columns(state, rows)
    residuals = targets - design[:, : state.in_features] @ post.weights[:, :-1].T
    noise = jnp.broadcast_to(post.noise_variance, level.shape)
    complete = state.settled.rows + state.recent.rows
    return joint.noise_covariance(xp, residuals.T @ residuals, complete, noise)
