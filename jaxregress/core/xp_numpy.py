"""NumPy as an `EagerNamespace`: for prediction, and for jobs so small that calls take the time."""

from functools import partial
from typing import Any

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.core import eager

BLOCK_WIDTH = 128

amax = np.amax
astype = np.astype
concat = np.concat
cond = eager.cond
diag = np.diag
exp = np.exp
isfinite = np.isfinite
log = np.log
log1p = np.log1p
maximum = np.maximum
ones_like = np.ones_like
round = np.rint
scan = partial(eager.scan, np.array)
stack = np.stack
tile = np.tile
triu = np.triu
where = np.where
while_loop = eager.while_loop
zeros_like = np.zeros_like


def add_diagonal(matrices: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    np.einsum("...ii->...i", matrices)[...] += diagonals
    return matrices


def add_ratio(array: np.ndarray, numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return array + numerator / denominator


def cholesky_or_none(matrix: np.ndarray) -> np.ndarray | None:
    factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=1)
    return None if failed else factor.T


def clip(array: np.ndarray, low: Any, high: Any) -> np.ndarray:
    array = array if low is None else np.maximum(array, low)  # np.clip takes three times as long
    return array if high is None else np.minimum(array, high)


def divide_by_upper(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return scipy.linalg.blas.dtrsm(1.0, factor.T, rows.T, lower=1).T


def epsilon(array: np.ndarray) -> float:
    return float(np.finfo(array.dtype).eps)


def eye_like(array: np.ndarray, size: int) -> np.ndarray:
    return np.eye(size, dtype=array.dtype)


def lgamma(array: np.ndarray) -> np.ndarray:
    return scipy.special.gammaln(array)


def ones_matrix(like: np.ndarray, rows: int) -> np.ndarray:
    ones = np.empty((rows, like.shape[1]), like.dtype)
    ones.fill(1)
    return ones


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def positions(array: np.ndarray) -> np.ndarray:
    return np.arange(len(array))


@np.errstate(over="ignore")  # an infinite denominator gives the right limit, 0
def silu(array: np.ndarray) -> np.ndarray:
    denominator = np.negative(array)
    np.exp(denominator, out=denominator)
    denominator += 1
    return np.divide(array, denominator, out=array)


def squared_norm(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)


def stop_gradient(array: np.ndarray) -> np.ndarray:
    return array


def with_row(array: np.ndarray, index: np.ndarray, row: np.ndarray) -> np.ndarray:
    array = array.copy()
    array[index] = row
    return array
