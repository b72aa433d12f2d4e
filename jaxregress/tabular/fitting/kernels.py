"""Fit the kernel member: its lengths by the evidence of some rows, its weights on many.

A row whose target is known only to lie in a cell is stood in for by a Gaussian observation, which
expectation propagation (Minka 2001) refines.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.core import radial, xp_numpy
from jaxregress.predictive.cells import Cells
from jaxregress.tabular.model.kernel import Kernel, KernelHead
from jaxregress.training.rows import Split

MOST_ROWS = 5000  # with more, the nets are the better member
TUNING_ROWS = 500  # tuning costs their cube
RETUNED_ROWS = 200  # up to here, each fold tunes a kernel of its own
CENTRES = 400  # with no more rows than this, the head is the exact Gaussian process
TUNING_STEPS = 25
CENSORED_ROUNDS = 3  # of tuning and then propagating, where a bound hides some targets
PROPAGATIONS = 3
FLATTERY = 2.0  # squared errors look smaller by this many rows' share for each rate that is tuned

_LEVEL = 1.0  # the intercept's prior variance, on a standardised target
_LEAST_NOISE = 1e-6
_JITTER = 1e-9  # of a row's own kernel value,
_DISTANCE_JITTER = 1e-12  # and of its squared length
_RATE_SPREAD = 1.0  # the prior sd of each log rate about their mean,
_MEAN_RATE_SPREAD = 2.0  # and of that mean
_FIRST_SIZES = 1.0, 0.1, 0.2  # the smooth part, the linear part and the noise
_LOG_LIMIT = 14.0
_MOST_LEVERAGE = 1 - 1e-9
_SURE = -6.0  # a prediction this many sd beyond a bound learns nothing from the bound
_VAGUE = 1e4  # the variance of a stand-in that tells nothing
_MAX_TARGET = 20.0  # standardised; a wilder one would decide the fit
_T_SCALE = 0.75  # the squared scale of the Student-t that passes for a Gaussian of variance 1
_FIRST_DEPTH = 0.5  # at which a hidden target is first put, beyond its bound


class Observations(NamedTuple):
    """Gaussian stand-ins for the targets, of variance (the noise's + their own) / weight."""

    values: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Observations":
        return Observations(*(array[rows] for array in self))


class Tuned(NamedTuple):
    """A kernel, and the noise beside it."""

    kernel: Kernel
    noise: float


class Fitted(NamedTuple):
    """A kernel head, and what it makes of the rows."""

    head: KernelHead
    held_out: np.ndarray  # the means of the held-out rows, in order, each without its own fold
    values: np.ndarray  # a value in each row's cell, for the nets to learn


class _Problem:
    """A linear head on the kernel's features of some rows, with a prior variance of 1."""

    def __init__(self, tuned: Tuned, x: np.ndarray) -> None:
        self.kernel = kernel = tuned.kernel
        self.centres = centres = x[:CENTRES]
        matrix = xp_numpy.add_diagonal(kernel(centres, centres), _rounding(kernel, centres))
        self.whiten = _inverse_root(matrix)
        self.phi = kernel(x, centres) @ self.whiten
        # What the centres do not span of a row counts as its noise.
        self.noise = tuned.noise + np.maximum(kernel.diagonal(x) - np.vecdot(self.phi, self.phi), 0)

    def head(self, seen: Observations, rows: np.ndarray | slice) -> KernelHead:
        """The head that has learnt these rows."""
        weights, _ = self._posterior(seen, rows)
        return KernelHead(self.kernel, self.centres.astype(np.float32), self.whiten @ weights)

    def left_out(self, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance that all the other rows predict of each one's target."""
        weights, root = self._posterior(seen, slice(None))
        own = (self.noise + seen.variances) / seen.weights
        leverage = np.minimum(xp_numpy.squared_norm(self.phi @ root) / own, _MOST_LEVERAGE)
        mean = seen.values - (seen.values - self.phi @ weights) / (1 - leverage)
        return mean, self.noise + own * leverage / (1 - leverage)

    def _posterior(
        self, seen: Observations, rows: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray]:
        scale = np.sqrt(seen.weights / (self.noise + seen.variances))[rows]
        scaled = self.phi[rows] * scale[:, None]
        root = _inverse_root(xp_numpy.add_diagonal(scaled.T @ scaled, np.ones(1)))
        return root @ (root.T @ (scaled.T @ (scale * seen.values[rows]))), root


def fit(
    x: np.ndarray,
    cells: Cells,
    weights: np.ndarray,
    splits: list[Split],
    unused: list[int],
    rng: np.random.Generator,
) -> Fitted:
    """Fit a kernel head.

    Args:
        x: The rows' inputs.
        cells: Their targets, standardised.
        weights: Their weights, of mean 1.
        splits: The folds.
        unused: Inputs that the head is to ignore.
        rng: Picks the rows for tuning and for centres, and the values within cells.
    """
    used = np.isin(np.arange(x.shape[1]), unused, invert=True)
    x = x * used if unused else x
    rows = rng.permutation(len(x))[:MOST_ROWS]
    own = cells.take(rows)
    problem, seen = _tuned_problem(x[rows].astype(float), own, weights[rows])
    head = problem.head(seen, slice(None))
    values = cells.low
    if (cells.high > cells.low).any():
        mean = head(x)
        variance = np.full(len(x), np.median(problem.noise))
        mean[rows], variance[rows] = problem.left_out(seen)
        values = cells.filled(mean, np.sqrt(_T_SCALE * variance), rng.random(len(x)))

    def without(split: Split) -> KernelHead:
        kept = np.isin(rows, split.training)
        if len(x) > RETUNED_ROWS:
            return problem.head(seen, kept)
        inputs = x[rows[kept]].astype(float)
        tuned = tune(inputs, seen.take(kept), None, TUNING_STEPS)
        return _Problem(tuned, inputs).head(seen.take(kept), slice(None))

    held_out = np.concatenate([split.held_out for split in splits])
    means = np.concatenate([without(split)(x[split.held_out]) for split in splits])
    if len(x) > RETUNED_ROWS:  # the rates saw these rows, which flatters them as weights would
        freedom = np.var(np.log(head.kernel.rates)) * x.shape[1] / _RATE_SPREAD**2
        flattery = np.sqrt(1 + FLATTERY * freedom / len(x))
        means = values[held_out] + flattery * (means - values[held_out])
    head = head._replace(kernel=head.kernel._replace(rates=head.kernel.rates * used))
    return Fitted(head, means[held_out.argsort(kind="stable")], values)


def _tuned_problem(
    x: np.ndarray, cells: Cells, weights: np.ndarray
) -> tuple[_Problem, Observations]:
    seen = _first_observations(cells, weights)
    few = slice(TUNING_ROWS)
    if not cells.hidden.any():
        return _Problem(tune(x[few], seen.take(few), None, TUNING_STEPS), x), seen
    tuned = None
    for _ in range(CENSORED_ROUNDS):
        tuned = tune(x[few], seen.take(few), tuned, TUNING_STEPS // CENSORED_ROUNDS + 1)
        problem = _Problem(tuned, x)
        for _ in range(PROPAGATIONS):
            seen = _propagated(cells, *problem.left_out(seen), seen)
    return problem, seen


def _first_observations(cells: Cells, weights: np.ndarray) -> Observations:
    """The middle of each cell; for one without an end, a vague guess."""
    low = np.where(np.isinf(cells.low), cells.high - 2 * _FIRST_DEPTH, cells.low)
    high = np.where(np.isinf(cells.high), cells.low + 2 * _FIRST_DEPTH, cells.high)
    variances = np.where(cells.hidden, 1.0, (high - low) ** 2 / 12)
    return Observations(np.clip((low + high) / 2, -_MAX_TARGET, _MAX_TARGET), variances, weights)


def tune(x: np.ndarray, seen: Observations, start: Tuned | None, steps: int) -> Tuned:
    """The most probable kernel and noise."""
    inputs = x.shape[1]
    usual_rate = -0.5 * np.log(inputs)
    if start is None:
        first = np.r_[np.full(inputs, usual_rate), np.log(_FIRST_SIZES) - [0, np.log(inputs), 0]]
    else:
        first = np.log(
            np.r_[start.kernel.rates, start.kernel.smooth, start.kernel.linear, start.noise]
        )
    products = x @ x.T

    def unpacked(logs: np.ndarray) -> Tuned:
        smooth, linear, noise = map(float, np.exp(logs[inputs:]))
        return Tuned(Kernel(np.exp(logs[:inputs]), smooth, linear, _LEVEL), noise + _LEAST_NOISE)

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, noise = unpacked(logs)
        scaled = x * kernel.rates
        distance = np.sqrt(radial.squared_distances(xp_numpy, scaled, scaled))
        decay = kernel.smooth * np.exp(-distance)
        smooth = decay * (1 + distance)
        matrix = smooth + kernel.linear * products + kernel.level
        xp_numpy.add_diagonal(matrix, _rounding(kernel, x))
        inverse, log_det = _inverted(
            xp_numpy.add_diagonal(matrix, (noise + seen.variances) / seen.weights)
        )
        dual = inverse @ seen.values
        by_matrix = (inverse - np.outer(dual, dual)) / 2
        pull = by_matrix * decay  # a log rate changes the matrix by -decay * (a - b)^2
        by_rates = 2 * (np.sum(scaled * (pull @ scaled), axis=0) - pull.sum(axis=1) @ scaled**2)
        by_sizes = [
            np.vdot(by_matrix, smooth),
            kernel.linear * np.vdot(by_matrix, products),
            noise * by_matrix.diagonal() @ (1 / seen.weights),
        ]
        mean = logs[:inputs].mean()
        apart = (logs[:inputs] - mean) / _RATE_SPREAD
        drift = (mean - usual_rate) / _MEAN_RATE_SPREAD
        loss = (dual @ seen.values + log_det + apart @ apart + drift**2) / 2
        by_rates += apart / _RATE_SPREAD + drift / _MEAN_RATE_SPREAD / inputs
        return loss / len(x), np.r_[by_rates, by_sizes] / len(x)

    limits = scipy.optimize.Bounds(-_LOG_LIMIT, _LOG_LIMIT / 2)
    found = scipy.optimize.minimize(
        loss_and_gradient, first, jac=True, bounds=limits, options={"maxfun": steps, "ftol": 1e-5}
    )
    return unpacked(found.x)


def _rounding(kernel: Kernel, x: np.ndarray) -> np.ndarray:
    """What keeps these rows' kernel matrix positive definite, though its distances are rounded."""
    lengths = xp_numpy.squared_norm(x * kernel.rates)
    return _JITTER * kernel.diagonal(x) + _DISTANCE_JITTER * kernel.smooth * lengths


def _inverted(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of a positive definite matrix, and the logarithm of its determinant."""
    factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_det = 2 * np.log(factor.diagonal()).sum()
    lower, _ = scipy.linalg.lapack.dpotri(factor, lower=1, overwrite_c=1)
    return xp_numpy.add_diagonal(lower + lower.T, -lower.diagonal()), log_det


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The inverse of the upper Cholesky factor."""
    return scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(matrix, check_finite=False))[0]


def _propagated(
    cells: Cells, mean: np.ndarray, variance: np.ndarray, seen: Observations
) -> Observations:
    """Stand-ins that move these predictions' moments as knowing a hidden target's side would."""
    sd = np.sqrt(variance)
    side = np.where(np.isinf(cells.low), -1, 1)
    edge = np.maximum(side * (np.where(side < 0, cells.high, cells.low) - mean) / sd, _SURE)
    hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(edge / np.sqrt(2))
    shrink = np.clip(hazard * (hazard - edge), 1 / _VAGUE, 1 - 1 / _VAGUE)
    return seen._replace(
        values=np.where(cells.hidden, mean + side * sd * hazard / shrink, seen.values),
        variances=np.where(cells.hidden, variance * (1 / shrink - 1), seen.variances),
    )
