"""Where an array lives: on the host, on a device, or only in a trace. JAX is not imported here."""

import enum
import sys
from typing import Any

import numpy as np

_SMALL_ROWS = 4096  # up to here, a trip from JAX through NumPy costs next to nothing
_PLAIN = np.ndarray, float  # quicker to rule out than to ask JAX about


class Place(enum.IntEnum):
    """From the easiest for Python to handle to the hardest."""

    HOST = enum.auto()  # NumPy arrays and plain values
    SMALL = enum.auto()  # short JAX arrays on one CPU, which are cheap to read as NumPy
    LARGE = enum.auto()  # long JAX arrays on one CPU
    DEVICE = enum.auto()  # on an accelerator, or spread over several devices
    TRACED = enum.auto()  # inside `jit`, `vmap`, `scan` or `grad`


def place(tree: Any) -> Place:
    """The hardest place among a pytree's arrays."""
    jax = sys.modules.get("jax")
    hardest = Place.HOST
    for leaf in jax.tree.leaves(tree) if jax else ():
        if jax and type(leaf) not in _PLAIN and isinstance(leaf, jax.Array):
            if isinstance(leaf, jax.core.Tracer):
                return Place.TRACED
            hardest = max(hardest, _concrete_place(leaf))
    return hardest


def _concrete_place(array: Any) -> Place:
    device, *others = array.sharding.device_set
    if others or device.platform != "cpu":
        return Place.DEVICE
    return Place.LARGE if array.ndim and len(array) > _SMALL_ROWS else Place.SMALL


def is_traced(tree: Any) -> bool:
    """Whether `place` would be TRACED; quicker, for states of many arrays."""
    jax = sys.modules.get("jax")
    return bool(jax and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)))


def as_array(value: Any) -> Any:
    """Leave JAX arrays where they are, and keep anything else on the host. None stays None."""
    jax = sys.modules.get("jax")
    if value is None or (jax and isinstance(value, jax.Array)):
        return value
    if jax and isinstance(value, list | tuple) and is_traced(value):
        return jax.numpy.asarray(value)
    return np.asarray(value)


def unlisted(value: Any) -> Any:
    """A list as an array, since `jit` would take it for a pytree of scalars."""
    return as_array(value) if isinstance(value, list) else value
