"""The array namespace that runs `jaxregress.core` on torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import (
    Tensor,
    amax,
    clip,
    concat,
    diag,
    exp,
    log,
    log1p,
    maximum,
    ones_like,
    stack,
    triu,
    where,
)
from torch import addcdiv as add_ratio
from torch.linalg import eigh

__all__ = [
    "add_ratio",
    "amax",
    "clip",
    "concat",
    "diag",
    "eigh",
    "exp",
    "log",
    "log1p",
    "maximum",
    "ones_like",
    "stack",
    "triu",
    "where",
]

BLOCK_WIDTH = 64  # narrower matrix products lose more speed than skipping zeros gains


def stop_gradient(array: Tensor) -> Tensor:
    return array.detach()


def astype(array: Tensor, dtype: torch.dtype) -> Tensor:
    return array.to(dtype)


def eye_like(array: Tensor, size: int) -> Tensor:
    return torch.eye(size, dtype=array.dtype, device=array.device)


def ones_matrix(like: Tensor, rows: int) -> Tensor:
    return like.new_ones(rows, like.shape[1])


def divide_by_upper(rows: Tensor, factor: Tensor) -> Tensor:
    """rows @ inverse(factor)."""
    return torch.linalg.solve_triangular(factor, rows, upper=True, left=False)


def pad_rows(array: Tensor, rows: int) -> Tensor:
    return torch.cat([array, array.new_zeros(rows - len(array), *array.shape[1:])])


def squared_norm(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1).square_()


def cholesky_or_none(matrix: Tensor) -> Tensor | None:
    """The upper factor."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return None if failed else factor.T


def while_loop(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    while unfinished(carry):
        carry = step(carry)
    return carry


def epsilon(array: Tensor) -> float:
    return torch.finfo(array.dtype).eps


def add_diagonal(matrices: Tensor, diagonals: Tensor) -> Tensor:
    """In place."""
    matrices.diagonal(dim1=-2, dim2=-1).add_(diagonals)
    return matrices


def with_row(array: Tensor, index: Tensor, row: Tensor) -> Tensor:
    return array.index_put((index,), row)
