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


def details(
    distribution: PredictiveDistribution, y: np.ndarray, coverage: float
) -> dict[str, float]:
    """Further scores of the rows with a known target. Shares allow for ties.

    "gain" is the share of the CRPS that the model saves, beside predicting these rows' own
    distribution for all of them.
    """
    known = ~np.isnan(y)
    predicted, y = distribution[known], y[known]
    top = predicted.cdf(y)
    chance = predicted.marginals[0].chance_of(y)

    def share_above(level: float) -> float:
        return float(np.clip((top - level) / np.maximum(chance, np.finfo(float).tiny), 0, 1).mean())

    crps = float(predicted.crps(y).mean())
    without_inputs = (
        np.sort(y) @ (2 * np.arange(len(y)) - len(y) + 1) / max(len(y) * (len(y) - 1), 1)
    )
    return {
        "bias": float(np.mean(predicted.mean - y)),
        "below": 1 - share_above((1 - coverage) / 2),
        "above": share_above((1 + coverage) / 2),
        "above_median": share_above(0.5),
        "crps": crps,
        "gain": 1 - crps / without_inputs if without_inputs > 0 else 0.0,
    }
