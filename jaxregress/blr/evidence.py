"""The marginal likelihood, and tuning the noise and the prior by it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.precision import highest_precision
from jaxregress.blr.inference import solve, split_columns
from jaxregress.blr.state import State
from jaxregress.blr.summary import Summary, combine, pooled_centre
from jaxregress.core import evidence
from jaxregress.core.evidence import Spectrum

_ROUNDING_ERRORS = 8  # a singular value within this many of 0, beside the largest, counts as 0


@jax.jit
@highest_precision
def log_evidence(state: State) -> Array:
    """The marginal likelihood of the data, under the state's prior and noise.

    Args:
        state: The head.

    Returns:
        log p(targets | features), summed over the outputs. A row of weight 3 counts three times.
        With `precision_weights` it counts once, and half the sum of the weights' logarithms is
        left out, which is a constant.
    """
    _, factor, _, misfit = solve(state)
    diagonal = jnp.diagonal(factor, axis1=1, axis2=2)
    log_det_ratio = 2 * jnp.log(abs(diagonal) / state.effective_prior_precision**0.5).sum(axis=1)
    terms = state.observations, state.noise_variance, log_det_ratio, misfit.reshape(-1)
    return evidence.log_evidence(xp, *terms).sum()


@partial(jax.jit, static_argnames=("prior", "shared_noise"))
@highest_precision
def tune(state: State, *, prior: bool = True, shared_noise: bool = False) -> State:
    """Set each output's noise variance and prior from its evidence.

    No change of units affects the result, and the noise does not collapse when rows are few.

    Args:
        state: The head. An output with too few rows keeps the values that it has.
        prior: Tune the prior too, and not only the noise. The weights' precisions keep their
            ratios, and the intercept is set free.
        shared_noise: Find one noise variance and one prior for all outputs, and not one for each.

    Returns:
        The state with the tuned values, which carry no gradient.
    """
    frozen = jax.lax.stop_gradient(state)
    inputs = state.in_features
    if prior:
        pattern = jnp.broadcast_to(frozen.prior_precision, state.prior_mean.shape)[:, :inputs]
        pattern = pattern / pattern.mean(axis=1, keepdims=True)
    else:
        pattern = frozen.effective_prior_precision
    spectrum = _spectrum(frozen, pattern, centred=prior and state.fit_intercept)
    if prior:
        noise, strength = evidence.tune_both(xp, spectrum, inputs, shared=shared_noise)
    else:
        noise = evidence.tune_noise(xp, spectrum, pattern.shape[1], shared=shared_noise)
    known = spectrum.informative.any() if shared_noise else spectrum.informative
    noise = jnp.where(known, noise, frozen.noise_variance)
    if prior:
        before = frozen.effective_prior_precision[:, :inputs]
        slopes = jnp.where(known[..., None], strength[:, None] * pattern, before)
        state = _with_prior(state, frozen, slopes, noise, shared_noise)
    one_number = (shared_noise or state.out_features == 1) and not jnp.ndim(state.noise_variance)
    return state._replace(noise_variance=noise[0] if one_number else noise)


def _spectrum(state: State, pattern: Array, centred: bool) -> Spectrum:
    """Each output's spectrum, under prior precisions in the ratios of `pattern`.

    With `centred`, the intercept is free: the rows are taken about their mean.
    """

    def decompose(data: Summary, prior_mean: Array, precision: Array) -> tuple[Array, ...]:
        # The first row of a triangular factor holds the ones, and so the mean.
        factor = data.factor[1:] if centred else data.factor_about(jnp.zeros_like(data.centre))
        design, targets = split_columns(state, factor)
        design = design[:, : len(precision)]
        directions, singular, _ = jnp.linalg.svd(design / precision**0.5)
        epsilon = xp.epsilon(singular)
        singular = jnp.where(singular > _ROUNDING_ERRORS * epsilon * singular[0], singular, 0)
        energy = (directions.T @ (targets - design @ prior_mean[:, : len(precision)].T)) ** 2
        reach = len(singular)  # the directions past these hold the residual, and are summed
        energy = jnp.concatenate([energy[:reach], energy[reach:].sum(axis=0, keepdims=True)])
        eigenvalues = xp.pad_rows(singular**2, reach + 1)
        rounding = (epsilon * data.centre[state.in_features :]) ** 2
        return jnp.broadcast_to(eigenvalues, energy.T.shape), energy.T, rounding

    def together() -> tuple[Array, ...]:
        return decompose(combine(state.settled, state.recent), state.prior_mean, pattern[0])

    def alone(output: Array) -> tuple[Array, ...]:
        data = combine(*state.parts_of(output))
        found = decompose(data, state.prior_mean[output][None], pattern[output])
        return tuple(array[0] for array in found)

    if state.out_features == 1:
        eigenvalues, energy, rounding = together()
    else:
        alike = ~state.has_gaps & (pattern == pattern[0]).all()
        apart = partial(jax.lax.map, alone, jnp.arange(state.out_features))
        eigenvalues, energy, rounding = jax.lax.cond(alike, together, apart)
    rows = state.observations
    mean_weight = state.output_weight / jnp.where(rows > 0, rows, 1)
    return Spectrum(eigenvalues.T, energy.T, jnp.maximum(rows - centred, 0), rounding * mean_weight)


def _with_prior(state: State, frozen: State, slopes: Array, noise: Array, shared: bool) -> State:
    """The state with these precisions for its slopes, and with its intercept set free."""
    inputs = state.in_features
    precision = slopes
    mean = state.prior_mean
    if state.fit_intercept:
        each_output = jnp.arange(state.out_features)
        centres = jax.vmap(lambda output: pooled_centre(*frozen.parts_of(output)))(each_output)
        level, vague = evidence.free_intercept(
            centres[:, :inputs], centres[:, -1], frozen.prior_mean[:, :inputs], slopes, noise
        )
        seen = frozen.output_weight > 0
        vague = jnp.where(seen, vague, frozen.effective_prior_precision[:, -1])
        vague = jnp.full_like(vague, vague.min()) if shared else vague
        precision = jnp.concatenate([slopes, vague[:, None]], axis=1)
        mean = mean.at[:, -1].set(jnp.where(seen, level, mean[:, -1]))
    # `prior_precision` keeps its shape, and becomes the inverse of the outputs' mean variance.
    given = jnp.broadcast_to(frozen.prior_precision, precision.shape)
    scale = 1 / (given[:, :inputs] / slopes).mean()
    factors = precision / (given * scale)
    return state._replace(
        prior_mean=mean,
        prior_precision=frozen.prior_precision * scale,
        prior_factors=factors[:1]
        if shared and jnp.size(state.prior_factors) <= mean.shape[1]
        else factors,
        prior_scale=jnp.ones_like(scale),
    )
