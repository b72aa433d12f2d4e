"""The array namespace for small jobs on the CPU: NumPy, on the tensors' own memory."""

from typing import Any

import numpy as np
from numpy import amax, astype, concat, diag, exp, log, log1p, maximum, ones_like, stack, where
from scipy.linalg import blas, lapack

__all__ = [
    "amax",
    "astype",
    "concat",
    "diag",
    "exp",
    "log",
    "log1p",
    "maximum",
    "ones_like",
    "stack",
    "where",
]

BLOCK_WIDTH = 128


def ones_matrix(like: np.ndarray, rows: int) -> np.ndarray:
    ones = np.empty((rows, like.shape[1]), like.dtype)
    ones.fill(1)
    return ones


def squared_norm(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)


def divide_by_upper(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """rows @ inverse(factor)."""
    return blas.dtrsm(1.0, factor.T, rows.T, lower=1).T


def cholesky_or_none(matrix: np.ndarray) -> np.ndarray | None:
    """The upper factor."""
    factor, failed = lapack.dpotrf(matrix.T, lower=1)
    return None if failed else factor.T


def clip(array: np.ndarray, low: Any, high: Any) -> np.ndarray:
    array = array if low is None else np.maximum(array, low)  # np.clip takes three times as long
    return array if high is None else np.minimum(array, high)


def epsilon(array: np.ndarray) -> float:
    return float(np.finfo(array.dtype).eps)


def add_diagonal(matrices: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """In place."""
    np.einsum("...ii->...i", matrices)[...] += diagonals
    return matrices


def with_row(array: np.ndarray, index: np.ndarray, row: np.ndarray) -> np.ndarray:
    array = array.copy()
    array[index] = row
    return array
