"""The axes of a sweep: what each name belongs to, and what its values are called."""

import difflib
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import optax

from jaxregress.training.adapters import Adapter
from jaxregress.training.adapters.base import keywords
from jaxregress.training.plans import Name

TRAINS_OWN = (
    "beta",
    "learning_rate",
    "epochs",
    "batch_size",
    "patience",
    "optimizer",
    "loss",
    "model",
)
_RESERVED = "mask", "full"  # of the losses: neither is a setting to compare
CODE = "<code>"  # stands for a function or an object, which no file keeps


class Axis(NamedTuple):
    """One thing that a sweep varies."""

    name: str
    values: tuple[Any, ...]
    labels: tuple[Any, ...]  # each value if it is a plain one; else a name for it
    owner: str = "train"  # or "model", "optimizer" or "loss"

    def position(self, value: Any) -> int:
        """Where a value, or its label, is."""
        for position, (own, label) in enumerate(zip(self.values, self.labels, strict=True)):
            plain = is_plain(frozen(value))
            if value is own or (
                plain and frozen(value) in (label, own if is_plain(own) else label)
            ):
                return position
        raise ValueError(f"{self.name} {value!r} is not in the sweep, which has {self.labels}")

    def column(self) -> list[Any]:
        """The labels, all of one type, as a data frame needs them."""
        kinds = {type(label) for label in self.labels if label is not None}
        kind = None if len(kinds) < 2 else float if kinds == {int, float} else str
        return [label if kind is None or label is None else kind(label) for label in self.labels]

    def without_code(self) -> "Axis":
        """The axis as a file keeps it."""
        return self._replace(values=tuple(v if is_plain(v) else CODE for v in self.values))

    def restored(self, given: Any) -> "Axis":
        """The axis from a file, with any values that the user has given again."""
        if given is None:
            return self
        again = axis(self.name, given)
        values = dict(zip(again.labels, again.values, strict=True))
        return self._replace(values=tuple(map(values.get, self.labels, self.values)))


def axis(name: str, given: Any) -> Axis:
    """From a sequence of values, or a mapping from labels to values."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ValueError(f"{name} must be a sequence of one or more values, got {given!r}")
    values = tuple(map(frozen, given.values() if isinstance(given, Mapping) else given))
    if not values:
        raise ValueError(f"{name} must be a sequence of one or more values, got none")
    labels = tuple(map(frozen, given)) if isinstance(given, Mapping) else _labels(values)
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} repeats a value: {list(labels)}")
    return Axis(name, values, labels)


def is_plain(value: Any) -> bool:
    """Whether a file can hold a value."""
    if type(value) in (tuple, list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | Real)


def frozen(value: Any) -> Any:
    """Lists and arrays as tuples, and their numbers as Python's."""
    if not isinstance(value, type) and hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(frozen, value)) if type(value) in (tuple, list) else value


def _labels(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Functions and objects go by their names, with their positions if they share one."""
    names = [None if is_plain(value) else name_of(value) for value in values]
    labels = [f"{name} {at}" if names.count(name) > 1 else name for at, name in enumerate(names)]
    return tuple(v if is_plain(v) else label for v, label in zip(values, labels, strict=True))


def name_of(value: Any) -> str:
    """What to call a function, a class or an object."""
    if isinstance(value, partial):
        options = ", ".join(
            f"{k}={v if is_plain(v) else name_of(v)}" for k, v in value.keywords.items()
        )
        return f"{name_of(value.func)}({options})"
    return getattr(value, "__name__", type(value).__name__)


def resolve(name: str, models: list[Any], optimizers: Iterable[Any], losses: Iterable[Any]) -> Name:
    """Whose argument a grid's name is. Every model, optimiser or loss in the sweep must take it."""

    def shared(each: Iterable[list[str]]) -> list[str]:
        first, *others = each
        return [argument for argument in first if all(argument in other for other in others)]

    owners = {
        "model": shared(m.fields() if isinstance(m, Adapter) else keywords(m, 1) for m in models),
        "optimizer": shared(
            [] if isinstance(o, optax.GradientTransformation) else keywords(o, 1)
            for o in optimizers
        ),
        "loss": [
            a for a in shared(keywords(loss, 3) for loss in losses) if a not in ("beta", *_RESERVED)
        ],
        "train": list(TRAINS_OWN),
    }
    known = [Name(owner, argument) for owner, arguments in owners.items() for argument in arguments]
    found = [each for each in known if name in (each.argument, ".".join(each))]
    if len(found) > 1:
        spellings = " or ".join(repr(".".join(each)) for each in found)
        raise ValueError(f"{name!r} in the grid is ambiguous; write {spellings}")
    if not found:
        near = difflib.get_close_matches(str(name), [each.argument for each in known], n=1)
        choices = "; ".join(
            f"{owner}: {', '.join(arguments) or 'none'}" for owner, arguments in owners.items()
        )
        hint = f"Did you mean {near[0]!r}? " if near else ""
        built = (
            ""
            if owners["model"]
            else ". To vary a built model, pass a function of a key and its fields"
        )
        raise ValueError(
            f"nothing takes {name!r} in the grid. {hint}The choices are {choices}{built}"
        )
    return found[0]


def settings(axes: Iterable[Axis]) -> list[tuple[int, ...]]:
    """The positions of every combination, with the last axis changing fastest."""
    return list(np.ndindex(*(len(each.values) for each in axes)))
