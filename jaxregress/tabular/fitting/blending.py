"""Blend the kernel head with the nets, by the likelihood of the held-out rows."""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.predictive.calibration import MIN_VARIANCE
from jaxregress.predictive.cells import Cells
from jaxregress.predictive.latent import Latent
from jaxregress.tabular.model.kernel import Blend

LEAST_GAIN_PER_ROW = 0.003  # in log-likelihood: for less, the head is not worth its time


class _Parameters(NamedTuple):
    """What is searched for."""

    log_odds: float  # of the head's share
    log_level: float  # beside the better member's squared errors
    power: float
    log_trust: float


_PRIOR_MEAN = _Parameters(log_odds=0.0, log_level=0.0, power=0.8, log_trust=-0.5)
_PRIOR_SD = _Parameters(log_odds=2.0, log_level=3.0, power=0.3, log_trust=1.0)
_LOWEST = _Parameters(log_odds=-9.0, log_level=-9.0, power=0.0, log_trust=-5.0)
_HIGHEST = _Parameters(log_odds=9.0, log_level=5.0, power=1.5, log_trust=3.0)


def fit_blend(cells: Cells, nets: Latent, head: np.ndarray, weights: np.ndarray) -> Blend | None:
    """The best blend, or None if the nets do as well alone.

    Where a bound hides some targets there is always one, since the nets' own variance was fitted to
    values that only stood in for those.

    Args:
        cells: The held-out targets.
        nets: What the nets predicted for them.
        head: The kernel head's means.
        weights: The rows' weights, summing to their effective number.
    """
    typical = float(np.exp(np.log(nets.variance).mean()))
    misses = [np.mean((np.clip(mean, *cells) - mean) ** 2) for mean in (nets.mean, head)]
    level = typical * min(1, (misses[1] + MIN_VARIANCE) / (misses[0] + MIN_VARIANCE))

    def candidate(theta: np.ndarray) -> Blend:
        parameters = _Parameters(*theta)
        share = float(scipy.special.expit(parameters.log_odds))
        return Blend(
            share=share,
            level=max(float(level * np.exp(parameters.log_level)), MIN_VARIANCE),
            typical=typical,
            power=float(parameters.power),
            trust=float(np.exp(parameters.log_trust)) * share * (1 - share),
        )

    def nll(predicted: Latent) -> float:
        return float(weights @ cells.nll(predicted.mean, np.sqrt(predicted.variance)))

    def loss(theta: np.ndarray) -> float:
        away = (theta - _PRIOR_MEAN) / _PRIOR_SD
        return (nll(candidate(theta)(nets, head)) + away @ away / 2) / weights.sum()

    bounds = scipy.optimize.Bounds(_LOWEST, _HIGHEST)
    found = scipy.optimize.minimize(loss, _PRIOR_MEAN, bounds=bounds, tol=1e-6)
    helps = nll(nets) / weights.sum() - found.fun > LEAST_GAIN_PER_ROW
    return candidate(found.x) if helps or cells.hidden.any() else None
