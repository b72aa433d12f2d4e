"""Beta-NLL, with torchregress's interface."""

import math

from torch import Tensor

from jaxregress.core import checks
from jaxregress.core import losses as core
from torch_compat import _xp as xp
from torch_compat.losses._shared import (
    Prediction,
    check_reduction,
    element_deviance,
    element_weights,
    reduce,
    unpack,
)
from torch_compat.losses.gaussian import GaussianNLLLoss

__all__ = ["BetaNLLLoss", "beta_nll_loss"]


class BetaNLLLoss(GaussianNLLLoss):
    """The Gaussian NLL times stop_gradient(v ** beta), summed over the last axis.

    So its unit is the row: "none" gives a value for each row, and "mean" divides by the rows' total
    weight. A row's weight is the mean over the elements that it keeps.

    Args:
        beta: At 0 this is the NLL; at 1 the mean learns as under squared error.
        min_variance: The floor of the variance.
        eps: Added to the variance.
        reduction: "mean", "sum" or "none".
        split_dim: The axis along which a single `y_pred` holds means, then log-variances.
        full: Include log(2 pi).

    Example:
        >>> import torch
        >>> mean, log_var = torch.zeros(2, 32, 1)
        >>> BetaNLLLoss(beta=0.5)((mean, log_var), torch.ones(32, 1))
        tensor(1.4189)
    """

    def __init__(
        self,
        beta: float = 0.5,
        *,
        min_variance: float = 1e-6,
        eps: float = 1e-8,
        reduction: str = "mean",
        split_dim: int = -1,
        full: bool = True,
    ) -> None:
        super().__init__(
            min_variance=min_variance, eps=eps, reduction=reduction, split_dim=split_dim, full=full
        )
        checks.non_negative("beta", beta)
        self.beta = beta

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
            A scalar or, with the reduction "none", a value for each row.
        """
        return beta_nll_loss(
            y_pred,
            target,
            self.beta,
            min_variance=self.min_variance,
            eps=self.eps,
            reduction=self._reduction,
            split_dim=self.split_dim,
            mask=mask,
            weights=weights,
            full=self.full,
        )


def beta_nll_loss(
    y_pred: Prediction,
    target: Tensor,
    beta: float,
    *,
    min_variance: float = 1e-6,
    eps: float = 1e-8,
    reduction: str = "mean",
    split_dim: int = -1,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    full: bool = True,
) -> Tensor:
    """`BetaNLLLoss` as a function.

    Args:
        y_pred: `(mean, log_var)`, a dict with the keys "means" and "log_vars", or one tensor
            whose halves along `split_dim` are those two.
        target: In the mean's shape.
        beta: At 0 this is the NLL; at 1 the mean learns as under squared error.
        min_variance: The floor of the variance.
        eps: Added to the variance.
        reduction: "mean", "sum" or "none".
        split_dim: The axis along which a single `y_pred` holds means, then log-variances.
        mask: In the mean's shape. Where it is false, the value and gradients are 0, even for NaN.
        weights: Missing axes are appended, so (rows,) weights rows. A weight of 0 masks.
        full: Include log(2 pi).

    Returns:
        A scalar or, with the reduction "none", a value for each row.
    """
    checks.non_negative("beta", beta)
    check_reduction(reduction)
    mean, s = unpack(y_pred, split_dim)
    weights = element_weights(mean, mask, weights)
    deviance, log_var = element_deviance(mean, s, target, weights, True, min_variance, eps, full)
    if eps > min_variance:
        log_var = log_var.clamp(min=math.log(eps))
    scale = core.beta_weight(xp, log_var, beta)
    if weights is None and reduction == "mean":  # the usual call, in the fewest operations
        outputs = mean.shape[-1] if mean.ndim > 1 else 1
        return (deviance * scale.mul_(0.5 * outputs)).mean()
    terms = deviance * (0.5 * scale if weights is None else 0.5 * scale * weights)
    if mean.ndim > 1:
        terms = terms.sum(-1)
        if weights is not None:
            weights = weights.sum(-1) / (weights != 0).sum(-1).clamp(min=1)
    return reduce(terms, reduction, None if weights is None else weights.sum())
