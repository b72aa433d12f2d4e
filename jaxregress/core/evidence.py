"""The head's marginal likelihood and its maximisation (Bishop 2006, section 3.5)."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace
from jaxregress.core.losses import LOG_2PI

NOISE_FLOOR = 1e-12
"""The least noise variance, as a share of the mean squared target: an exact fit stays finite."""

_MIN_SPARE_ROWS = 0.5  # with fewer rows left over, the least-squares residual tells no noise
_FIRST_NOISE = 1e-2  # the search then starts from this share of the mean squared target
_FIRST_RIDGE = 1e-2  # and from a prior this much weaker than the least informed direction
_NEGLIGIBLE = 1e-6  # of effective parameters, or as a share of the rows
_MAX_STEPS = 500
_SETTLED = 1e-5  # a relative change that float32 can still reach


class _Search(NamedTuple):
    steps: Array
    change: Array
    noise: Array
    precision: Array


class Spectrum(NamedTuple):
    """The data along the singular directions of the weighted design.

    Directions that no weights can reach have eigenvalue exactly 0, and hold the least-squares
    residual.
    """

    eigenvalues: Array  # (directions,) of Phi' W Phi
    energy: Array  # (directions, outputs): squared components of y - Phi prior_mean
    weight: Array  # (): the rows' total weight


def log_evidence(
    xp: Namespace, weight: Array, noise_variance: Array, log_det_ratio: Array, misfit: Array
) -> Array:
    """log p(y) for each output.

    `log_det_ratio` is log det(posterior precision) - log det(prior precision), and `misfit` is
    |y - Phi m|^2 / noise_variance + prior_precision |m - prior_mean|^2 at the posterior mean m.
    """
    return -0.5 * (weight * (LOG_2PI + xp.log(noise_variance)) + log_det_ratio + misfit)


def maximise(
    xp: Namespace,
    spectrum: Spectrum,
    prior_precision: Array,
    *,
    tune_prior: bool,
    shared_noise: bool = False,
) -> tuple[Array, Array]:
    """Return the noise variances (outputs,) and prior precision that maximise the evidence.

    MacKay's fixed point, started at the least-squares fit. Where the prior is far too narrow for
    the targets, the evidence has a second maximum that calls all of them noise; this start finds
    the one that explains them.
    """
    eigenvalues = spectrum.eigenvalues[:, None]
    energy = spectrum.energy
    weight = spectrum.weight

    def pooled(values: Array) -> Array:
        return values.mean() + 0 * values if shared_noise else values

    reached = eigenvalues > 0
    mean_square = pooled(energy.sum(axis=0)) / weight
    floor = NOISE_FLOOR * xp.where(mean_square > 0, mean_square, 1.0)
    spare_rows = weight - reached.sum()
    residual = pooled(xp.where(reached, 0.0, energy).sum(axis=0))
    unbiased = residual / xp.clip(spare_rows, _MIN_SPARE_ROWS, None)
    noise = xp.where(spare_rows > _MIN_SPARE_ROWS, unbiased, _FIRST_NOISE * mean_square)
    noise = xp.maximum(noise, floor)
    precision = prior_precision
    if tune_prior:
        smallest = xp.where(reached, eigenvalues, eigenvalues.max()).min()
        precision = xp.where(smallest > 0, _FIRST_RIDGE * smallest / noise.max(), prior_precision)

    def step(noise: Array, precision: Array) -> tuple[Array, Array]:
        ridge = precision * noise
        fitted = eigenvalues / (eigenvalues + ridge)
        left = ridge / (eigenvalues + ridge)
        parameters = fitted.sum(axis=0)  # the effective number, for each output
        squared_error = (energy * left**2).sum(axis=0)
        noise = pooled(squared_error) / xp.maximum(
            weight - pooled(parameters), _NEGLIGIBLE * weight
        )
        if tune_prior:
            squared_weights = (energy * fitted / (eigenvalues + ridge)).sum()
            # With no signal the precision climbs for ever; stop once the weights are switched off.
            useful = (squared_weights > 0) & (parameters.sum() > _NEGLIGIBLE)
            precision = xp.where(useful, parameters.sum() / squared_weights, precision)
        return xp.maximum(noise, floor), precision

    def unsettled(search: _Search) -> Array:
        return (search.steps < _MAX_STEPS) & (search.change > _SETTLED)

    def iterate(search: _Search) -> _Search:
        noise, precision = step(search.noise, search.precision)
        change = abs(noise / search.noise - 1).max() + abs(precision / search.precision - 1)
        return _Search(search.steps + 1, change, noise, precision)

    found = xp.while_loop(unsettled, iterate, _Search(0, xp.ones_like(weight), noise, precision))
    return found.noise, found.precision
