"""The marginal likelihood, and the noise and prior that maximise it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.precision import highest_precision
from jaxregress.blr.inference import solve, split_columns
from jaxregress.blr.state import State
from jaxregress.blr.summary import combine
from jaxregress.core import evidence

_ROUNDING_ERRORS = 8  # a singular value within this many of 0, beside the largest, counts as 0


@jax.jit
@highest_precision
def log_evidence(state: State) -> Array:
    """The marginal likelihood of the data, under the state's prior and noise.

    Args:
        state: The head.

    Returns:
        log p(targets | features), summed over the outputs. A row of weight 3 counts three times.
    """
    _, factor, _, misfit = solve(state)
    diagonal = jnp.diagonal(factor, axis1=1, axis2=2)
    log_det_ratio = jnp.log(diagonal**2 / state.effective_prior_precision).sum(1, keepdims=True)
    noise = jnp.reshape(state.noise_variance, (-1, 1))
    return evidence.log_evidence(xp, state.total_weight, noise, log_det_ratio, misfit).sum()


@partial(jax.jit, static_argnames=("prior", "shared_noise"))
@highest_precision
def tune(state: State, *, prior: bool = True, shared_noise: bool = False) -> State:
    """Set the noise variance and the prior precision to maximise the evidence.

    Args:
        state: The head. Without data, it keeps the values that it has.
        prior: Tune the prior precision too, and not only the noise.
        shared_noise: Find one noise variance for all outputs, and not one for each.

    Returns:
        The state with the tuned values, which carry no gradient.
    """
    frozen = jax.lax.stop_gradient(state)
    data = combine(frozen.settled, frozen.recent)
    design, targets = split_columns(frozen, data.factor_about(jnp.zeros_like(data.centre)))
    directions, singular, _ = jnp.linalg.svd(design)
    rounding = _ROUNDING_ERRORS * xp.epsilon(singular) * singular[0]
    singular = jnp.where(singular > rounding, singular, 0)
    spectrum = evidence.Spectrum(
        eigenvalues=jnp.pad(singular**2, (0, len(design) - len(singular))),
        energy=(directions.T @ (targets - design @ frozen.prior_mean.T)) ** 2,
        weight=data.weight,
    )
    noise, precision = evidence.maximise(
        xp, spectrum, frozen.effective_prior_precision, tune_prior=prior, shared_noise=shared_noise
    )
    if shared_noise or state.out_features == 1:
        noise = jnp.full(jnp.shape(state.noise_variance), noise[0])
    tuned: dict[str, Any] = {"noise_variance": noise}
    if prior:
        tuned |= {"prior_precision": precision, "prior_scale": jnp.ones_like(precision)}
    return jax.tree.map(partial(jnp.where, data.weight > 0), state._replace(**tuned), state)
