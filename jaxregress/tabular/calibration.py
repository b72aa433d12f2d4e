"""Fit the predictive variance to the errors that the nets make on held-out rows."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxregress.core import Array

DF = 6.0
"""Variances are judged under Student's t, so that a few outliers do not decide them."""

_T_CONSTANT = special.betaln(0.5, DF / 2) + 0.5 * np.log(DF)
MIN_VARIANCE = 1e-13  # of a standardised target; float32 resolves no less
# Of (log level, power, log trust); it matters only for the smallest tables.
_PRIOR_MEAN, _PRIOR_SD = np.array([0, 0.9, -0.5]), np.array([1.0, 0.3, 0.7])


def _t_loss(squared_errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return _T_CONSTANT + 0.5 * (
        np.log(variance) + (DF + 1) * np.log1p(squared_errors / variance / DF)
    )


def _best_scale(ratios: np.ndarray, weights: np.ndarray) -> float:
    """The factor on the variances that suits these squared standardised errors best, by EM."""
    scale = np.median(ratios) / 0.5 + 1e-12
    for _ in range(12):
        scale = weights @ (ratios * (DF + 1) / (DF + ratios / scale)) / weights.sum() + 1e-12
    return float(scale)


def rescaled_loss(
    errors: np.ndarray, log_var: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The NLL after rescaling the variances, as calibration will, and the factor that it took."""
    variance = np.exp(np.clip(log_var, -30, 30))
    scale = _best_scale(errors**2 / variance, weights)
    loss = np.average(_t_loss(errors**2, variance * scale + MIN_VARIANCE), weights=weights)
    return float(loss) if np.isfinite(loss) else np.inf, scale


class Calibration(NamedTuple):
    """variance = level * (noise / typical) ** power + trust * disagreement.

    `noise` is the nets' mean predicted variance, and `disagreement` the variance of their means.
    """

    level: float
    typical: float
    power: float
    trust: float
    low: float  # limits on the nets' log-variances: far from the data they are arbitrary
    high: float

    def split(self, noise: Array, disagreement: Array) -> tuple[Array, Array]:
        """The (epistemic, aleatoric) variances."""
        aleatoric = self.level * (noise / self.typical) ** self.power + MIN_VARIANCE
        return self.trust * disagreement, aleatoric


def calibrate(
    y: np.ndarray, means: np.ndarray, log_vars: np.ndarray, weights: np.ndarray, members: int
) -> tuple[Calibration, np.ndarray]:
    """Fit to two nets' predictions of each row, (2, rows). Also return their mean's variances."""
    squared_errors = (y - means.mean(axis=0)) ** 2
    log_vars = np.clip(log_vars, -30, 30)
    noise, disagreement = np.exp(log_vars).mean(axis=0), means.var(axis=0, ddof=1)
    typical = float(np.exp(np.log(noise).mean()))
    start = typical * _best_scale(squared_errors / noise, weights)
    limits = float(log_vars.min() - 1), float(log_vars.max() + 2)

    def candidate(theta: np.ndarray) -> Calibration:
        return Calibration(start * np.exp(theta[0]), typical, theta[1], np.exp(theta[2]), *limits)

    def penalised_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        epistemic, aleatoric = candidate(theta).split(noise, disagreement)
        variance, pull = epistemic + aleatoric, (theta - _PRIOR_MEAN) / _PRIOR_SD**2
        slope = weights * (0.5 - (DF + 1) / 2 * squared_errors / (DF * variance + squared_errors))
        parts = np.stack([aleatoric, aleatoric * np.log(noise / typical), epistemic]) / variance
        loss = weights @ _t_loss(squared_errors, variance) + 0.5 * pull @ (theta - _PRIOR_MEAN)
        return loss / len(y), (parts @ slope + pull) / len(y)

    bounds = [(-5, 5), (0, 2), (-5, 3)]
    found = optimize.minimize(penalised_loss, _PRIOR_MEAN, jac=True, bounds=bounds)
    level, _, power, trust, *_ = map(float, candidate(found.x))
    variance = sum(candidate(found.x).split(noise, disagreement))

    # Each net's own error has variance `disagreement`. Two nets halve it; all of them do better.
    share = np.mean(disagreement / variance) / np.clip(squared_errors / variance, 1e-9, 16).mean()
    gain = float(np.clip(1 - (1 / 2 - 1 / members) * share, 0.5, 1))
    return Calibration(level * gain, typical, power, trust * gain, *limits), np.asarray(variance)
