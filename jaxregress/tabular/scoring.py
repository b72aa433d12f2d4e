"""How well a predictive distribution describes one target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxregress import metrics
from jaxregress.predictive.distribution import PredictiveDistribution


def scorer(
    distribution: PredictiveDistribution, y: np.ndarray, coverage: float = 0.9
) -> Callable[..., dict[str, Any]]:
    """A function from row weights, or a mask, to the scores of the rows with a known target."""
    mean = distribution.mean
    log_prob = distribution.log_prob(y)
    lower, upper = distribution.interval(coverage)
    covered = distribution.covered(y, coverage)

    def score(weights: Any = 1.0) -> dict[str, Any]:
        weights = ~np.isnan(y) * np.asarray(weights, float)
        return {
            "rows": int(np.count_nonzero(weights)),
            "rmse": float(metrics.rmse(mean, y, weights=weights)),
            "nll": float(-metrics.average(log_prob, weights)),
            "coverage": float(metrics.average(covered, weights)),
            "width": float(metrics.interval_width(lower, upper, weights=weights)),
        }

    return score
