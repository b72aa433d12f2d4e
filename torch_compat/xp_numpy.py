"""The array namespace for small jobs on the CPU: NumPy, on the tensors' own memory."""

import numpy as np
from numpy import astype, concat, diag, stack
from scipy.linalg import blas, lapack

__all__ = ["astype", "concat", "diag", "stack"]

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
