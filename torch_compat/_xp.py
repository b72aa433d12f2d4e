"""Torch as an `EagerNamespace` for `jaxregress.core`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from jaxregress.core import eager

BLOCK_WIDTH = 64

add_ratio = torch.addcdiv
amax = torch.amax
clip = torch.clip
cond = eager.cond
diag = torch.diag
exp = torch.exp
isfinite = torch.isfinite
lgamma = torch.lgamma
log = torch.log
log1p = torch.log1p
maximum = torch.maximum
ones_like = torch.ones_like
round = torch.round
scan = partial(eager.scan, torch.stack)
silu = torch.nn.functional.silu
tile = torch.tile
triu = torch.triu
where = torch.where
while_loop = eager.while_loop
zeros_like = torch.zeros_like


def add_diagonal(matrices: Tensor, diagonals: Tensor) -> Tensor:
    matrices.diagonal(dim1=-2, dim2=-1).add_(diagonals)
    return matrices


def as_tensor(values: Any) -> Tensor:
    """A tensor where the values already are, whatever the default device."""
    return values if isinstance(values, Tensor) else torch.as_tensor(values, device="cpu")


def astype(array: Tensor, dtype: torch.dtype) -> Tensor:
    return array.to(dtype)


def cholesky_or_none(matrix: Tensor) -> Tensor | None:
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return None if failed else factor.T


def concat(arrays: list[Tensor], *, axis: int = 0) -> Tensor:
    return torch.cat(arrays, axis)


def divide_by_upper(rows: Tensor, factor: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor, rows, upper=True, left=False)


def epsilon(array: Tensor) -> float:
    return torch.finfo(array.dtype).eps


def eye_like(array: Tensor, size: int) -> Tensor:
    return torch.eye(size, dtype=array.dtype, device=array.device)


def ones_matrix(like: Tensor, rows: int) -> Tensor:
    return like.new_ones(rows, like.shape[1])


def pad_rows(array: Tensor, rows: int) -> Tensor:
    return torch.cat([array, array.new_zeros(rows - len(array), *array.shape[1:])])


def positions(array: Tensor) -> Tensor:
    return torch.arange(len(array), device=array.device)


def squared_norm(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1).square_()


def stack(arrays: list[Tensor], *, axis: int = 0) -> Tensor:
    return torch.stack(arrays, axis)


def stop_gradient(array: Tensor) -> Tensor:
    return array.detach()


def with_row(array: Tensor, index: Tensor, row: Tensor) -> Tensor:
    return array.index_put((index,), row)
