"""Closed-form heads for adapting a network's last layer at test time."""

from torch_compat.prediction import SupportsPredictiveBatch
from torch_compat.test_time.adaptive import AdaptiveBayesianHead
from torch_compat.test_time.bayes import (
    BayesianLinearHead,
    BLRPredictiveAdapter,
    RecursiveBayesianHead,
)

__all__ = [
    "AdaptiveBayesianHead",
    "BLRPredictiveAdapter",
    "BayesianLinearHead",
    "RecursiveBayesianHead",
    "SupportsPredictiveBatch",
]
