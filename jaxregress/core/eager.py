"""The namespace's control flow in plain Python, which NumPy and torch share."""

from collections.abc import Callable
from typing import Any

from jaxregress.core.namespace import Array


def cond(flag: Array, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if flag else otherwise()


def scan(stack: Callable[..., Array], step: Callable[..., Any], carry: Any, length: int) -> Any:
    results = []
    for t in range(length):
        carry, arrays = step(carry, t)
        results.append(arrays)
    return carry, tuple(stack(column) for column in zip(*results, strict=True))


def while_loop(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    while unfinished(carry):
        carry = step(carry)
    return carry
