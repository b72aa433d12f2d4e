"""The array namespace that runs `jaxregress.core` on torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import (
    Tensor,
    add,
    addmm,
    clip,
    concat,
    diag,
    exp,
    log,
    maximum,
    ones_like,
    stack,
    where,
)
from torch.linalg import eigh, solve_triangular

__all__ = [
    "add",
    "addmm",
    "clip",
    "concat",
    "diag",
    "eigh",
    "exp",
    "log",
    "maximum",
    "ones_like",
    "solve_triangular",
    "stack",
    "where",
]


def stop_gradient(array: Tensor) -> Tensor:
    return array.detach()


def astype(array: Tensor, dtype: torch.dtype) -> Tensor:
    return array if array.dtype == dtype else array.to(dtype)


def eye_like(array: Tensor, size: int) -> Tensor:
    return torch.eye(size, dtype=array.dtype, device=array.device)


def append_ones(rows: Tensor) -> Tensor:
    return torch.constant_pad_nd(rows, (0, 1), 1.0)


def pad_rows(array: Tensor, rows: int) -> Tensor:
    return torch.cat([array, array.new_zeros(rows - len(array), *array.shape[1:])])


def squared_norm(rows: Tensor) -> Tensor:
    return torch.linalg.vecdot(rows, rows)


def cholesky_or_none(matrix: Tensor) -> Tensor | None:
    """The upper factor."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return None if failed else factor.T


def while_loop(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    while unfinished(carry):
        carry = step(carry)
    return carry
