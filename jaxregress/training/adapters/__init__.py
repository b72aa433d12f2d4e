"""Any kind of model behind one interface: Linen, Flax NNX, Equinox, or a pair of functions.

NNX and Equinox are imported only for a model of their kind.
"""

import sys
from typing import Any

import flax.linen as nn

from jaxregress.training.adapters.base import Adapter, Variables
from jaxregress.training.adapters.linen import Linen
from jaxregress.training.adapters.pair import Pair

__all__ = ["Adapter", "Variables", "adapt", "is_factory"]


def is_factory(model: Any) -> bool:
    """Whether this is a function from a key to a model."""
    return callable(model) and not isinstance(model, nn.Module) and _library(model) is None


def adapt(model: Any) -> tuple[Adapter, Variables | None]:
    """A model's adapter, and the variables that it holds, if it is of a kind that holds any."""
    if isinstance(model, nn.Module):
        return Linen(model), None
    if _library(model) == "flax.nnx":
        from jaxregress.training.adapters import nnx

        return nnx.adapt(model)
    parts = model if isinstance(model, tuple | list) and len(model) == 2 else None
    if _library(model) or (parts and _library(parts[0]) == "equinox"):
        from jaxregress.training.adapters import equinox

        return equinox.adapt(*parts or [model])
    if parts and all(map(callable, parts)):
        return Pair(*parts), None
    raise TypeError(
        "the model must be a Linen, NNX or Equinox module, a function from a key to one, or a pair "
        f"(init, apply); got {type(model).__name__}"
    )


def _library(model: Any) -> str | None:
    """A module's library has been imported already, so nothing need be imported to tell."""
    for name in ("flax.nnx", "equinox"):
        if isinstance(model, getattr(sys.modules.get(name), "Module", ())):
            return name
    return None
