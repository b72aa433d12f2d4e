"""The Gaussian NLL, with torchregress's interface."""

from typing import Any

import torch
from torch import Tensor, nn

from jaxregress.core import checks
from torch_compat.losses._shared import (
    Prediction,
    check_reduction,
    element_deviance,
    element_weights,
    reduce,
    unpack,
)

__all__ = ["GaussianNLLLoss"]


class GaussianNLLLoss(nn.Module):
    """(log(2 pi v) + (target - mean)^2 / v) / 2 for each element.

    Args:
        covariance_type: Only "diagonal".
        fixed_variance: Use this variance; `y_pred` is then the mean alone.
        min_variance: The floor of the variance.
        eps: Added to the variance.
        reduction: "mean", "sum" or "none".
        split_dim: The axis along which a single `y_pred` holds means, then log-variances.
        log_variance: Whether `y_pred` gives the log-variance, or else the variance.
        full: Include log(2 pi).
    """

    fixed_variance: Tensor | None

    def __init__(
        self,
        covariance_type: str = "diagonal",
        fixed_variance: float | Tensor | None = None,
        min_variance: float = 1e-6,
        eps: float = 1e-8,
        reduction: str = "mean",
        split_dim: int = -1,
        log_variance: bool = True,
        *,
        full: bool = True,
    ) -> None:
        super().__init__()
        if covariance_type != "diagonal":
            raise ValueError(f"covariance_type must be 'diagonal', got {covariance_type!r}")
        checks.non_negative("min_variance", min_variance)
        checks.non_negative("eps", eps)
        if fixed_variance is not None:
            fixed_variance = torch.as_tensor(fixed_variance, dtype=torch.float32).detach().clone()
            checks.positive("fixed_variance", fixed_variance.min().item())
        self.register_buffer("fixed_variance", fixed_variance)
        self.covariance_type = covariance_type
        self.min_variance = min_variance
        self.eps = eps
        self.reduction = reduction
        self.split_dim = split_dim
        self.log_variance = log_variance
        self.full = full

    @property
    def reduction(self) -> str:
        """ "mean", "sum" or "none"."""
        return self._reduction

    @reduction.setter
    def reduction(self, value: str) -> None:
        check_reduction(value)
        self._reduction = value

    def forward(
        self,
        y_pred: Prediction,
        target: Tensor,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss.

        Args:
            y_pred: `(mean, log_var)`, a dict with the keys "means" and "log_vars", or one tensor
                whose halves along `split_dim` are those two.
            target: In the mean's shape.
            mask: In the mean's shape. Where it is false, the value and gradients are 0, even for
                NaN.
            weights: Missing axes are appended, so (rows,) weights rows. A weight of 0 masks.

        Returns:
            A scalar or, with the reduction "none", a tensor in the mean's shape.
        """
        if (fixed := self._buffers["fixed_variance"]) is None:
            mean, s = unpack(y_pred, self.split_dim)
        else:
            mean = _mean_alone(y_pred)
            s = fixed.to(mean.device)
        is_log = self.log_variance and fixed is None
        weights = element_weights(mean, mask, weights)
        deviance, _ = element_deviance(
            mean, s, target, weights, is_log, self.min_variance, self.eps, self.full
        )
        if weights is None:
            return reduce(deviance, self._reduction, None) * 0.5
        return reduce(deviance * weights, self._reduction, weights.sum()) * 0.5


def _mean_alone(y_pred: Any) -> Tensor:
    mean = y_pred[0] if isinstance(y_pred, tuple | list) and y_pred else y_pred
    if not isinstance(mean, Tensor):
        raise TypeError(f"with fixed_variance, y_pred must be the mean; got {type(mean).__name__}")
    return mean
