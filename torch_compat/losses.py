"""Gaussian and beta-NLL losses with torchregress's interface."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from jaxregress.core import checks
from jaxregress.core import losses as core
from torch_compat import xp

__all__ = ["BetaNLLLoss", "GaussianNLLLoss", "beta_nll_loss"]

Prediction = Tensor | tuple[Tensor, Tensor] | dict[str, Tensor]

_squared_error = torch.ops.aten.mse_loss.default  # one fused step each way; 0 means no reduction


class GaussianNLLLoss(nn.Module):
    """(log(2 pi v) + (target - mean)^2 / v) / 2 for each element, with `eps` added to v.

    Call it as `loss(y_pred, target, mask=None, weights=None)`. `y_pred` is `(mean, s)`, a dict with
    keys "means" and "log_vars", or one tensor whose halves along `split_dim` are those two. Missing
    axes of `weights` are appended, so (rows,) weights rows. An element that is masked or has weight
    0 adds nothing to the value or the gradients, even if it is NaN.

    Args:
        covariance_type: Only "diagonal".
        fixed_variance: Use this variance; `y_pred` is then the mean alone.
        min_variance: The floor of the variance.
        reduction: "mean", "sum" or "none".
        log_variance: Whether `s` is the log-variance or the variance.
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
        return self._reduction

    @reduction.setter
    def reduction(self, value: str) -> None:
        _check_reduction(value)
        self._reduction = value

    def forward(
        self,
        y_pred: Prediction,
        target: Tensor,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        if (fixed := self._buffers["fixed_variance"]) is None:
            mean, s = _unpack(y_pred, self.split_dim)
        else:
            mean = _mean_alone(y_pred)
            s = fixed.to(mean.device)
        is_log = self.log_variance and fixed is None
        weights = _element_weights(mean, mask, weights)
        deviance, _ = _deviance(
            mean, s, target, weights, is_log, self.min_variance, self.eps, self.full
        )
        if weights is None:
            return _reduce(deviance, self._reduction, None) * 0.5
        return _reduce(deviance * weights, self._reduction, weights.sum()) * 0.5


class BetaNLLLoss(GaussianNLLLoss):
    """The Gaussian NLL times stop_gradient(v ** beta), summed over the last axis.

    So its unit is the row: "none" gives a value for each row, and "mean" divides by the rows' total
    weight. A row's weight is the mean over the elements that it keeps.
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
    """`BetaNLLLoss` as a function."""
    checks.non_negative("beta", beta)
    _check_reduction(reduction)
    mean, s = _unpack(y_pred, split_dim)
    weights = _element_weights(mean, mask, weights)
    deviance, log_var = _deviance(mean, s, target, weights, True, min_variance, eps, full)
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
    return _reduce(terms, reduction, None if weights is None else weights.sum())


def _deviance(
    mean: Tensor,
    s: Tensor,
    target: Tensor,
    weights: Tensor | None,
    is_log: bool,
    min_variance: float,
    eps: float,
    full: bool,
) -> tuple[Tensor, Tensor]:
    """Twice the NLL of each element, and the clipped log-variance."""
    checks.same_shape("target", target, mean)
    checks.broadcasts("the log-variance" if is_log else "the variance", s, mean)
    if is_log and min_variance <= 0:
        raise ValueError(f"min_variance must be positive for a log-variance, got {min_variance}")
    mean, s = _at_least_float32(mean), _at_least_float32(s)
    if weights is not None:
        mean, s, target = core.drop_masked(xp, weights != 0, mean, s, target)
    if target.dtype != mean.dtype:
        dtype = torch.promote_types(mean.dtype, target.dtype)
        mean, target = mean.to(dtype), target.to(dtype)
    squared_error = _squared_error(mean, target, 0)
    if not is_log:
        s = s.clamp(min=max(min_variance, 1e-30)).log()
    elif not _known_within(s, low := math.log(min_variance), core.MAX_LOG_VAR):
        s = core.clip_log_var(xp, s, squared_error, low)
    return core.gaussian_deviance(xp, squared_error, s, full=full, eps=eps), s


def _known_within(values: Tensor, low: float, high: float) -> bool:
    """Whether clipping can be skipped. It looks only where that is free: eagerly, on the CPU."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if not values.is_cpu or type(values) is not Tensor:
        return False
    try:
        least, most = torch.aminmax(values.detach())
        return low <= least.item() and most.item() <= high
    except RuntimeError:  # empty, or under `vmap` or a tracer
        return False


def _at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def _element_weights(mean: Tensor, mask: Any, weights: Any) -> Tensor | None:
    """The mask times the weights, in the mean's shape; None if there are neither."""
    if mask is None and weights is None:
        return None
    dtype = torch.promote_types(mean.dtype, torch.float32)
    weights = torch.as_tensor(1.0 if weights is None else weights, dtype=dtype, device=mean.device)
    given, weights = weights, weights.reshape(weights.shape + (1,) * (mean.ndim - weights.ndim))
    if weights.ndim > mean.ndim or any(
        have != 1 and have != want for have, want in zip(weights.shape, mean.shape, strict=True)
    ):
        checks.same_shape("weights", given, mean)
    if mask is None:
        return weights.expand(mean.shape)
    mask = torch.as_tensor(mask, device=mean.device)
    checks.same_shape("mask", mask, mean)
    return torch.where(mask != 0, weights, 0.0)


def _reduce(terms: Tensor, reduction: str, total_weight: Tensor | None) -> Tensor:
    if reduction == "none":
        return terms
    if reduction == "sum":
        return terms.sum()
    if total_weight is None:
        return terms.mean()
    return terms.sum() / torch.where(total_weight > 0, total_weight, 1.0)


def _check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")


def _unpack(y_pred: Prediction, split_dim: int) -> tuple[Tensor, Tensor]:
    if isinstance(y_pred, tuple):
        if len(y_pred) != 2:
            raise ValueError(f"y_pred must be (mean, log_var), got {len(y_pred)} items")
        return y_pred
    if isinstance(y_pred, dict):
        if "means" not in y_pred or "log_vars" not in y_pred:
            raise ValueError(f"y_pred needs the keys 'means' and 'log_vars', got {list(y_pred)}")
        return y_pred["means"], y_pred["log_vars"]
    if not isinstance(y_pred, Tensor):
        raise TypeError(f"y_pred must be a tuple, a dict or a tensor, got {type(y_pred).__name__}")
    if y_pred.shape[split_dim] % 2:
        raise ValueError(
            f"y_pred holds means then log-variances, so its size along split_dim={split_dim} must "
            f"be even; got shape {tuple(y_pred.shape)}"
        )
    mean, s = y_pred.tensor_split(2, dim=split_dim)
    return mean, s


def _mean_alone(y_pred: Any) -> Tensor:
    mean = y_pred[0] if isinstance(y_pred, tuple | list) and y_pred else y_pred
    if not isinstance(mean, Tensor):
        raise TypeError(f"with fixed_variance, y_pred must be the mean; got {type(mean).__name__}")
    return mean
