"""Spread NumPy's work over the cores, without BLAS's own threads getting in the way."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_limiting = threading.Lock()


@cache
def cores() -> int:
    """How many cores this process may use, within its affinity and any container's quota."""
    import joblib  # slow to import, and a job of one tile never asks

    return joblib.cpu_count()


@cache
def _libraries(scipy_is_loaded: bool) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is repeated only once SciPy's BLAS has come."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to its caller's thread. Its idle threads would spin on cores that have work.

    The limit is the whole process's, so of users that overlap only the first sets and restores it.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


def map_on_cores(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Apply a NumPy function to each item, in order. No thread outlives the call."""
    if len(items) == 1:
        return [function(items[0])]
    with one_blas_thread(), ThreadPoolExecutor(min(cores(), len(items))) as pool:
        return list(pool.map(function, items))
