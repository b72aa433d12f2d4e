"""Closed-form heads for adapting a network's last layer at test time."""

from torch_compat.adaptive import AdaptiveBayesianHead
from torch_compat.heads import BayesianLinearHead, BLRPredictiveAdapter, RecursiveBayesianHead
from torch_compat.prediction import SupportsPredictiveBatch

__all__ = [
    "AdaptiveBayesianHead",
    "BLRPredictiveAdapter",
    "BayesianLinearHead",
    "RecursiveBayesianHead",
    "SupportsPredictiveBatch",
]
