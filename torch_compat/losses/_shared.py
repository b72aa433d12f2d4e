"""What the losses share: reading their arguments, each element's NLL, and reducing."""

import math
from typing import Any

import torch
from torch import Tensor

from jaxregress.core import checks
from jaxregress.core import losses as core
from torch_compat import _xp as xp

Prediction = Tensor | tuple[Tensor, Tensor] | dict[str, Tensor]

_LEAST_VARIANCE = 1e-30  # its logarithm is finite in float32
_squared_error = torch.ops.aten.mse_loss.default  # one fused step each way; 0 means no reduction


def element_deviance(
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
    mean = _at_least_float32(mean)
    s = _at_least_float32(s)
    if weights is not None:
        mean, s, target = core.drop_masked(xp, weights != 0, mean, s, target)
    if target.dtype != mean.dtype:
        dtype = torch.promote_types(mean.dtype, target.dtype)
        mean = mean.to(dtype)
        target = target.to(dtype)
    squared_error = _squared_error(mean, target, 0)
    if not is_log:
        s = s.clamp(min=max(min_variance, _LEAST_VARIANCE)).log()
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


def element_weights(mean: Tensor, mask: Any, weights: Any) -> Tensor | None:
    """The mask times the weights, in the mean's shape; None if there are neither."""
    if mask is None and weights is None:
        return None
    dtype = torch.promote_types(mean.dtype, torch.float32)
    weights = torch.as_tensor(1.0 if weights is None else weights, dtype=dtype, device=mean.device)
    given = weights
    weights = weights.reshape(weights.shape + (1,) * (mean.ndim - weights.ndim))
    if weights.ndim > mean.ndim or any(
        have != 1 and have != want for have, want in zip(weights.shape, mean.shape, strict=True)
    ):
        checks.same_shape("weights", given, mean)
    if mask is None:
        return weights.expand(mean.shape)
    mask = torch.as_tensor(mask, device=mean.device)
    checks.same_shape("mask", mask, mean)
    return torch.where(mask != 0, weights, 0.0)


def reduce(terms: Tensor, reduction: str, total_weight: Tensor | None) -> Tensor:
    """The terms, their sum, or their sum over the total weight (by default, their number)."""
    if reduction == "none":
        return terms
    if reduction == "sum":
        return terms.sum()
    if total_weight is None:
        return terms.mean()
    return terms.sum() / torch.where(total_weight > 0, total_weight, 1.0)


def check_reduction(reduction: str) -> None:
    """Refuse an unknown reduction."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")


def unpack(y_pred: Prediction, split_dim: int) -> tuple[Tensor, Tensor]:
    """The mean and the (log-)variance, from any of the forms that `y_pred` may take."""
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
