"""Let code that copies one module's buffers into another's carry a head's state along.

`AveragedModel` and moving averages do that. A head's state cannot be buffers: it stays float64,
changes its shapes, and has no meaningful average. So a head has one empty buffer that knows its
head, and writing one such buffer into another hands over the newer state whole.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Tether(Tensor):
    """An empty tensor that remembers which heads it came from."""

    heads: tuple["weakref.ref[Any]", ...] = ()

    @classmethod
    def to_head(cls, tensor: Tensor, head: nn.Module) -> "Tether":
        """The tensor, tied to this head."""
        tether = tensor.as_subclass(cls)
        tether.heads = (weakref.ref(head),)
        return tether

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name.startswith("_foreach_"):  # the same operation on several lists
            lists = [each for each in args if isinstance(each, list | tuple)]
            calls = list(zip(*lists, strict=True))
        else:
            calls = [args]
        if name.endswith("_") and not name.endswith("__"):  # in place
            for written, *read in calls:
                _hand_over(_heads([written]), _heads(read))
        elif type(result) is Tensor and not result.numel():
            result = result.as_subclass(cls)
            result.heads = _heads(args)
        return result


def untied(tensor: Tensor) -> Tensor:
    """A plain empty tensor of the same dtype, on the same device."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device)


def _heads(arguments: Any) -> tuple["weakref.ref[Any]", ...]:
    return tuple(head for each in arguments if isinstance(each, Tether) for head in each.heads)


def _hand_over(written: Any, read: Any) -> None:
    for target in filter(None, (head() for head in written[:1])):
        for source in filter(None, (head() for head in read)):
            if source is not target:
                target._import(target._at_home(source._export()))
