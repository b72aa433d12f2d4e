"""How well predictive distributions describe the targets."""

import numpy as np

from jaxregress import metrics
from jaxregress.tabular.distribution import PredictiveDistribution


def scores(
    distribution: PredictiveDistribution,
    y: np.ndarray,
    coverage: float = 0.9,
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    """RMSE, NLL, and the coverage and mean width of the intervals, over the known targets."""
    weights = ~np.isnan(y) * (1.0 if weights is None else weights)
    lower, upper = distribution.interval(coverage)
    return {
        "rows": int(np.count_nonzero(weights)),
        "rmse": float(metrics.rmse(distribution.mean, y, weights=weights)),
        "nll": float(-metrics.average(distribution.log_prob(y), weights)),
        "coverage": float(metrics.coverage(lower, upper, y, weights=weights)),
        "width": float(metrics.interval_width(lower, upper, weights=weights)),
    }
