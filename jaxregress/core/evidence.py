"""The head's marginal likelihood (Bishop 2006, section 3.5), and tuning by it.

With few rows the likelihood is flat, and its maximum often lies at no noise at all. So the noise
and the prior are averaged over what the likelihood allows, on a grid, and not maximised.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxregress.core import Array, Namespace
from jaxregress.core.losses import LOG_2PI

NOISE_FLOOR = 1e-12
"""The least noise variance, as a share of the targets' own: an exact fit stays finite."""

_GRID_POINTS = 64
_ZOOMS = 2  # each narrows the grid by up to 30 times, which resolves the peak of a billion rows
_PLAUSIBLE_NATS = 12.0  # a zoom keeps what lies within this of the peak
_LEAST_RIDGE = 1e-16  # of the largest eigenvalue: float64's rounding
_MOST_RIDGE = 1e4  # of the largest eigenvalue: the weights are then switched off
_MOST_NOISE = 1e2  # of the targets' mean square
_LEAST_ROWS = 0.5  # with fewer, the data tell nothing about the noise
_FAINT = 1e-10  # of the largest eigenvalue: rows that differ only here are the same row
_EXACT = 1e-8  # of the targets' squares: a smaller residual is rounding
_MOST_REPEATS = 4  # with more rows than this for each direction, an exact fit is believed
_VAGUE = 1e6  # a free intercept's prior variance, over what the slopes and noise could add to it
_TINY = 1e-30  # keeps a logarithm finite in float32


class Spectrum(NamedTuple):
    """The data along the singular directions of the weighted design.

    The design's columns are scaled so that the prior treats them alike. Directions that no weights
    can reach have eigenvalue exactly 0, and hold the least-squares residual.
    """

    eigenvalues: Array  # (directions, outputs), of Phi' W Phi
    energy: Array  # (directions, outputs): squared components of y - Phi prior_mean
    rows: Array  # (outputs,): how many, less one if the rows were centred
    rounding: Array  # (outputs,): the noise variance that the stored sums cannot tell from 0

    @property
    def informative(self) -> Array:
        """Which outputs have the rows to be tuned."""
        return self.rows >= _LEAST_ROWS


class Tuned(NamedTuple):
    """Each output's noise variance, and what its prior precision is multiplied by."""

    noise: Array
    strength: Array


class _Terms(NamedTuple):
    """What the evidence depends on, at each ridge of a grid. Each is (points, outputs).

    The ridge is the prior precision times the noise variance.
    """

    log_det_ratio: Array
    penalty: Array  # what the ridge adds to the least-squares residual
    fitted: Array  # the effective number of weights
    left: Array  # the number of reached directions, less `fitted`
    slope: Array  # how fast `fitted` falls with the ridge's logarithm


def log_evidence(
    xp: Namespace, weight: Array, noise_variance: Array, log_det_ratio: Array, misfit: Array
) -> Array:
    """log p(y) for each output.

    `log_det_ratio` is log det(posterior precision) - log det(prior precision), and `misfit` is
    |y - Phi m|^2 / noise_variance + prior_precision |m - prior_mean|^2 at the posterior mean m.
    """
    return -0.5 * (weight * (LOG_2PI + xp.log(noise_variance)) + log_det_ratio + misfit)


def tune_both(xp: Namespace, spectrum: Spectrum, width: int, *, shared: bool = False) -> Tuned:
    """Tune the prior and the noise, in a way that no change of units affects.

    The noise is integrated out under the prior 1 / variance. The ridge's prior density is
    proportional to the effective number of weights, over that number. The ridge returned gives the
    posterior mean of that number. The noise returned is its own posterior mean, so that predictions
    have the variance of the Student-t which doubt about the noise implies.

    Args:
        xp: The array library.
        spectrum: The data.
        width: The number of weights to be tuned.
        shared: Find one noise and one prior for all outputs.
    """
    spectrum = _without_repeats(xp, spectrum, width)
    pool = _pooling(shared)
    rows = pool(spectrum.rows)
    residual = pool(_residual(xp, spectrum))
    largest = pool(xp.amax(spectrum.eigenvalues, 0))
    largest = xp.where(largest > 0, largest, 1.0)

    def terms(log_ridge: Array) -> _Terms:
        return _Terms(*map(pool, _terms(xp, spectrum, largest * xp.exp(log_ridge))))

    def log_density(log_ridge: Array) -> Array:
        at = terms(log_ridge)
        prior = xp.log(at.fitted + _TINY) + xp.log(at.slope + _TINY)
        return prior - 0.5 * (at.log_det_ratio + rows * xp.log1p(at.penalty / residual))

    ones = xp.ones_like(largest)
    grid, mass = _posterior(xp, log_density, _LEAST_RIDGE * ones, _MOST_RIDGE * ones)
    left = terms(grid).left
    log_ridge = _where_it_reaches(xp, grid, left, (mass * left).sum(axis=0))
    squares = residual + terms(log_ridge[None]).penalty[0]
    noise = squares / xp.clip(rows - 2, _LEAST_ROWS, None)
    each = xp.ones_like(spectrum.rows)
    return Tuned(noise * each, largest * xp.exp(log_ridge) / noise * each)


def tune_noise(xp: Namespace, spectrum: Spectrum, width: int, *, shared: bool = False) -> Array:
    """Each output's posterior mean noise variance, under the prior that scaled the spectrum.

    The noise's own prior is flat in its standard deviation. The arguments are `tune_both`'s.
    """
    spectrum = _without_repeats(xp, spectrum, width)
    pool = _pooling(shared)
    rows = pool(spectrum.rows)
    residual = pool(_residual(xp, spectrum))
    least = residual / xp.clip(rows, _LEAST_ROWS, None)
    most = least + pool(spectrum.energy.sum(axis=0)) / xp.clip(rows, _LEAST_ROWS, None)

    def log_density(log_ratio: Array) -> Array:
        noise = least * xp.exp(log_ratio)
        at = _Terms(*map(pool, _terms(xp, spectrum, noise)))
        misfit = (residual + at.penalty) / noise
        return _first_peak(xp, -0.5 * ((rows - 1) * log_ratio + at.log_det_ratio + misfit))

    lowest = xp.ones_like(least) / _MOST_NOISE
    grid, mass = _posterior(xp, log_density, lowest, _MOST_NOISE * (most / least))
    return least * (mass * xp.exp(grid)).sum(axis=0) * xp.ones_like(spectrum.rows)


def free_intercept(
    centre: Array, level: Array, slope_mean: Array, slope_precision: Array, noise: Array
) -> tuple[Array, Array]:
    """A prior so wide that it does not shrink the intercept, and that moves with the targets.

    Args:
        centre: The features' mean, (outputs, inputs).
        level: The targets' mean, (outputs,).
        slope_mean: The other weights' prior mean, (outputs, inputs).
        slope_precision: Their prior precision, in the same shape.
        noise: The noise variance, (outputs,).

    Returns:
        The intercept's prior mean and precision, each (outputs,).
    """
    spread = noise + (centre**2 / slope_precision).sum(axis=-1)
    return level - (centre * slope_mean).sum(axis=-1), 1 / spread / _VAGUE


def _pooling(shared: bool) -> Callable[[Array], Array]:
    return lambda values: values.sum(axis=-1, keepdims=True) if shared else values


def _residual(xp: Namespace, spectrum: Spectrum) -> Array:
    """The squares that no weights explain, and at least what rounding leaves."""
    unreached = xp.where(spectrum.eigenvalues > 0, 0.0, spectrum.energy).sum(axis=0)
    rounding = spectrum.rounding * xp.clip(spectrum.rows, 1.0, None)
    floor = xp.maximum(NOISE_FLOOR * spectrum.energy.sum(axis=0), rounding)
    return xp.maximum(unreached, xp.where(floor > 0, floor, NOISE_FLOOR))


def _without_repeats(xp: Namespace, spectrum: Spectrum, width: int) -> Spectrum:
    """Count a repeated row once, where its copies would pass for proof that there is no noise.

    With fewer rows than weights, any distinct rows can be fitted exactly. Rows that are then left
    over, and that are fitted exactly too, repeat the others.
    """
    eigenvalues, energy, rows, _ = spectrum
    clear = eigenvalues > _FAINT * xp.amax(eigenvalues, 0)
    rank = clear.sum(axis=0)
    exact = xp.where(clear, 0.0, energy).sum(axis=0) < _EXACT * energy.sum(axis=0)
    repeats = exact & (rows < width) & (rank < rows) & (rows < _MOST_REPEATS * rank)
    kept = clear | ~repeats
    return spectrum._replace(
        eigenvalues=eigenvalues * kept, energy=energy * kept, rows=xp.where(repeats, rank, rows)
    )


def _terms(xp: Namespace, spectrum: Spectrum, ridges: Array) -> _Terms:
    ratio = spectrum.eigenvalues / ridges[:, None]
    left = (spectrum.eigenvalues > 0) / (1 + ratio)
    fitted = ratio * left
    parts = xp.log1p(ratio), spectrum.energy * left, fitted, left, fitted * left
    return _Terms(*(part.sum(axis=1) for part in parts))


def _posterior(
    xp: Namespace, log_density: Callable[[Array], Array], least: Array, most: Array
) -> tuple[Array, Array]:
    """A grid of logarithms that spans a density's peak, and each point's share of it."""
    points = xp.positions(xp.tile(least[None], (_GRID_POINTS, 1)))[:, None]
    low = xp.log(least)
    high = xp.log(most)
    for _ in range(_ZOOMS + 1):
        step = (high - low) / (_GRID_POINTS - 1)
        grid = low + step * points
        height = log_density(grid)
        height = height - xp.amax(height, 0)
        plausible = height > -_PLAUSIBLE_NATS
        first = -xp.amax(xp.where(plausible, -grid, -high), 0)
        last = xp.amax(xp.where(plausible, grid, low), 0)
        low = xp.maximum(first - step, low)
        high = xp.clip(last + step, None, high)
    mass = xp.exp(height)
    return grid, mass / mass.sum(axis=0)


def _first_peak(xp: Namespace, height: Array) -> Array:
    """Rule out whatever rises again after the first peak along axis 0.

    Where a given prior is far too narrow for the targets, a second peak calls all of them noise.
    """
    rise = height - xp.concat([height[:1], height[:-1]])
    fallen = (rise < -1).cumsum(0) > 0  # by a nat, so that rounding makes no peak
    return xp.where((fallen & (rise > 1)).cumsum(0) > 0, -1 / _TINY, height)


def _where_it_reaches(xp: Namespace, grid: Array, rising: Array, value: Array) -> Array:
    """Invert a rising function on an even grid, by straight lines between its points."""
    gaps = xp.clip(rising[1:] - rising[:-1], _TINY, None)
    steps = xp.clip((value - rising[:-1]) / gaps, 0.0, 1.0).sum(axis=0)
    return grid[0] + steps * (grid[1] - grid[0])
