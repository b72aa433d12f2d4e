"""Fit the predictive variance to the errors that nets make on held-out rows."""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.core import xp_numpy
from jaxregress.core.losses import MAX_LOG_VAR, student_t_deviance, student_t_pull
from jaxregress.predictive.cells import DF

# The held-out rows also chose when to stop, which nets to keep, and the calibration. That flatters
# their squared errors as fitting this many parameters to them would.
CHOICES = 4.0

MIN_VARIANCE = 1e-13  # of a standardised target; float32 resolves no less

# Far from the data a net's log-variance is arbitrary, so it is held this near the held-out range.
_LOG_VAR_BELOW = 1.0
_LOG_VAR_ABOVE = 2.0

_MEDIAN_SQUARED_Z = 0.5  # under that t, roughly
_SCALE_STEPS = 12
_LEAST_SCALE = 1e-12  # for a fit without any error

_SQUARED_Z_RANGE = 1e-9, 16.0  # in judging the ensemble's gain, so that outliers do not decide it
_LEAST_GAIN = 0.5  # averaging more nets is never credited with more than half the variance


class Calibration(NamedTuple):
    """variance = level * (noise / typical) ** power + floor + trust * disagreement.

    `noise` is the nets' mean predicted variance, and `disagreement` the variance of their means.
    """

    level: float
    typical: float
    power: float
    trust: float
    floor: float
    low: float  # limits on each net's log-variance
    high: float

    def variances(self, means: np.ndarray, log_vars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's (epistemic, aleatoric) variance, from predictions of shape (nets, rows)."""
        nets = len(means)  # for one row, np.mean and np.var would take longer than a net does
        noise = np.exp(xp_numpy.clip(log_vars, self.low, self.high)).sum(axis=0) / nets
        disagreement = ((means - means.sum(axis=0) / nets) ** 2).sum(axis=0) / (nets - 1)
        return self.split(noise, disagreement)

    def split(self, noise: np.ndarray, disagreement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (epistemic, aleatoric) variances."""
        aleatoric = self.level * (noise / self.typical) ** self.power + self.floor
        return self.trust * disagreement, aleatoric

    def scaled(self, factor: float) -> "Calibration":
        """With both variances multiplied."""
        return self._replace(level=factor * self.level, trust=factor * self.trust)


class _Parameters(NamedTuple):
    """What is searched for."""

    log_level: float  # beside the level that suits the nets' noise as it is
    power: float
    log_trust: float


# The prior matters only for the smallest tables: trust the nets' noise almost as it is.
_PRIOR_MEAN = _Parameters(log_level=0.0, power=0.9, log_trust=-0.5)
_PRIOR_SD = _Parameters(log_level=1.0, power=0.3, log_trust=0.7)
_LOWEST = _Parameters(log_level=-5.0, power=0.0, log_trust=-5.0)
_HIGHEST = _Parameters(log_level=5.0, power=2.0, log_trust=3.0)


class RescaledLoss(NamedTuple):
    """An NLL after the variances were multiplied by the factor that suits them best."""

    loss: float
    factor: float


def rescaled_loss(errors: np.ndarray, log_var: np.ndarray, weights: np.ndarray) -> RescaledLoss:
    """Score one net's errors as they will stand after calibration. Divergence scores infinity."""
    variance = np.exp(np.clip(log_var, -MAX_LOG_VAR, MAX_LOG_VAR))
    factor = _best_factor(errors**2 / variance, weights)
    loss = np.average(_nll(errors**2, variance * factor + MIN_VARIANCE), weights=weights)
    return RescaledLoss(float(loss) if np.isfinite(loss) else np.inf, factor)


def rescaled_variance(errors: np.ndarray, log_var: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One net's variances, times the factor that suits its errors best."""
    variance = np.exp(np.clip(log_var, -MAX_LOG_VAR, MAX_LOG_VAR))
    return variance * _best_factor(errors**2 / variance, weights) + MIN_VARIANCE


def calibrate(
    y: np.ndarray, means: np.ndarray, log_vars: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Fit the variance of the nets' average to its errors.

    Args:
        y: Held-out targets, (rows,).
        means: What two or more nets predicted for them, (nets, rows).
        log_vars: The nets' log-variances, (nets, rows).
        weights: (rows,), summing to the effective number of rows.
    """
    squared_errors = (y - means.mean(axis=0)) ** 2
    log_vars = np.clip(log_vars, -MAX_LOG_VAR, MAX_LOG_VAR)
    noise = np.exp(log_vars).mean(axis=0)
    disagreement = means.var(axis=0, ddof=1)
    typical = float(np.exp(np.log(noise).mean()))
    level = typical * _best_factor(squared_errors / noise, weights)

    def candidate(theta: np.ndarray) -> Calibration:
        parameters = _Parameters(*theta)
        return Calibration(
            level=float(level * np.exp(parameters.log_level)),
            typical=typical,
            power=float(parameters.power),
            trust=float(np.exp(parameters.log_trust)),
            floor=MIN_VARIANCE,
            low=float(log_vars.min() - _LOG_VAR_BELOW),
            high=float(log_vars.max() + _LOG_VAR_ABOVE),
        )

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        epistemic, aleatoric = candidate(theta).split(noise, disagreement)
        variance = epistemic + aleatoric
        prior_slope = (theta - _PRIOR_MEAN) / np.square(_PRIOR_SD)
        loss = weights @ _nll(squared_errors, variance) + prior_slope @ (theta - _PRIOR_MEAN) / 2
        by_log_variance = weights * (1 - student_t_pull(squared_errors / variance, DF)) / 2
        by_theta = np.stack([aleatoric, aleatoric * np.log(noise / typical), epistemic]) / variance
        return loss / len(y), (by_theta @ by_log_variance + prior_slope) / len(y)

    bounds = scipy.optimize.Bounds(_LOWEST, _HIGHEST)
    found = scipy.optimize.minimize(loss_and_gradient, _PRIOR_MEAN, jac=True, bounds=bounds)
    return candidate(found.x)


def for_ensemble(
    calibration: Calibration, y: np.ndarray, means: np.ndarray, log_vars: np.ndarray, members: int
) -> Calibration:
    """Narrow the variance that was fitted to a few nets' average, to suit that of `members` nets.

    Each net's own error has the variance of the nets' disagreement, and averaging divides it.
    """
    variance = sum(calibration.variances(means, log_vars))
    squared_z = np.clip((y - means.mean(axis=0)) ** 2 / variance, *_SQUARED_Z_RANGE)
    own_share = np.mean(means.var(axis=0, ddof=1) / variance) / squared_z.mean()
    gain = float(np.clip(1 - (1 / len(means) - 1 / members) * own_share, _LEAST_GAIN, 1))
    return calibration.scaled(gain)


def optimism(rows: float) -> float:
    """New rows' squared errors, over those of this many held-out rows."""
    return 1 + 2 * CHOICES / rows


def as_effective_rows(weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to sum to the number of equal rows that would tell as much."""
    return weights * weights.sum() / (weights @ weights)


def _nll(squared_errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
    squared_z = squared_errors / variance
    return student_t_deviance(xp_numpy, squared_z, np.log(variance), DF, full=True) / 2


def _best_factor(squared_z: np.ndarray, weights: np.ndarray) -> float:
    """The factor on the variances that suits these squared z-scores best, by EM."""
    factor = np.median(squared_z) / _MEDIAN_SQUARED_Z + _LEAST_SCALE
    for _ in range(_SCALE_STEPS):
        pull = student_t_pull(squared_z / factor, DF)
        factor = factor * (weights @ pull) / weights.sum() + _LEAST_SCALE
    return float(factor)
