"""Spread NumPy's work over the cores, without BLAS's own threads getting in the way."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _BlasLimit:
    """BLAS's thread count belongs to the process: the first user lowers it, the last restores."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: dict[LibController, int] = {}


@cache
def _blas_limit(process: int) -> _BlasLimit:
    """One for each process: a forked child must not wait for a lock that its parent held."""
    return _BlasLimit()


@cache
def _blas(scipy_is_loaded: bool) -> list[LibController]:
    """Finding the libraries takes milliseconds, so it is repeated only once SciPy's has come."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to its caller's thread. Its idle threads would spin on cores that have work."""
    limit = _blas_limit(os.getpid())
    with limit.lock:
        if not limit.users:
            limit.before = {lib: lib.num_threads for lib in _blas("scipy.linalg" in sys.modules)}
            for library in limit.before:
                library.set_num_threads(1)
        limit.users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.users -= 1
            if not limit.users:
                for library, threads in limit.before.items():
                    library.set_num_threads(threads)


def map_on_cores(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Apply a NumPy function to each item, in order. No thread outlives the call."""
    if len(items) == 1:
        return [function(items[0])]
    with one_blas_thread(), ThreadPoolExecutor(min(cores(), len(items))) as pool:
        return list(pool.map(function, items))
