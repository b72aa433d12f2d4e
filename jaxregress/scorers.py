"""Scorers for scikit-learn that judge the whole distribution. Greater is better, as it expects.

Pass one as `scoring=`. They see through a `Pipeline` and a fitted search, and leave out rows whose
target is NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxregress.core import checks
from jaxregress.predictive.distribution import PredictiveDistribution

__all__ = ["interval_scorer", "neg_crps", "neg_interval_score", "neg_nll", "predict_distribution"]


def predict_distribution(estimator: Any, X: Any) -> PredictiveDistribution:
    """Predict through any pipelines and searches, which have no such method themselves.

    Args:
        estimator: A fitted `HeteroscedasticRegressor`, or a pipeline or search that ends in one.
        X: Rows, as its `predict` takes them.

    Returns:
        Their `PredictiveDistribution`.
    """
    if hasattr(estimator, "predict_distribution"):
        return estimator.predict_distribution(X)
    if hasattr(estimator, "best_estimator_"):
        return predict_distribution(estimator.best_estimator_, X)
    if hasattr(estimator, "named_steps"):
        inputs = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return predict_distribution(estimator[-1], inputs)
    raise TypeError(
        f"a {type(estimator).__name__} has no distribution; give a HeteroscedasticRegressor, or a "
        "pipeline or a fitted search that ends in one"
    )


def neg_crps(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the continuous ranked probability score, in the target's units.

    Args:
        estimator: As for `predict_distribution`.
        X: Rows to score.
        y: Their targets.
        sample_weight: How much each row counts.

    Returns:
        The mean over the rows and the targets.
    """
    return -_mean(lambda each, actual: each.crps(actual), estimator, X, y, sample_weight)


def neg_nll(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The log-probability. It compares only between models that agree on `discrete`.

    Args:
        estimator: As for `predict_distribution`.
        X: Rows to score.
        y: Their targets.
        sample_weight: How much each row counts.

    Returns:
        The mean over the rows and the targets.
    """
    return _mean(lambda each, actual: each.log_prob(actual), estimator, X, y, sample_weight)


def neg_interval_score(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, coverage: float = 0.9
) -> float:
    """Minus the interval's width, and its misses times 2 / (1 - coverage) (Winkler 1972).

    Args:
        estimator: As for `predict_distribution`.
        X: Rows to score.
        y: Their targets.
        sample_weight: How much each row counts.
        coverage: Of the central interval: 0.9 means 90%.

    Returns:
        The mean over the rows and the targets.
    """

    def score(predicted: PredictiveDistribution, actual: np.ndarray) -> np.ndarray:
        lower, upper = predicted.interval(coverage)
        return upper - lower + 2 / (1 - coverage) * abs(actual - np.clip(actual, lower, upper))

    return -_mean(score, estimator, X, y, sample_weight)


def interval_scorer(coverage: float) -> Callable[..., float]:
    """`neg_interval_score` at another coverage.

    Args:
        coverage: Of the central interval: 0.95 means 95%.

    Returns:
        A scorer.
    """
    checks.probability("coverage", coverage)
    return partial(neg_interval_score, coverage=coverage)


def _mean(score: Callable[..., np.ndarray], estimator: Any, X: Any, y: Any, weights: Any) -> float:
    predicted = predict_distribution(estimator, X)
    means = []
    for each, actual in zip(predicted.by_target(), predicted.columns_of(y), strict=True):
        known = ~np.isnan(actual)
        own = None if weights is None else np.asarray(weights)[known]
        means.append(np.average(score(each[known], actual[known]), weights=own))
    return float(np.mean(means))
