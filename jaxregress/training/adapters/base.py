"""What the training loop asks of a model."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
from jax import Array

Variables: TypeAlias = Any
"""All of a model's arrays, as a pytree in its own library's form."""

# The argument names by which a model learns that it is training, and the value that says so.
_TRAINING_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "inference": False,
}
_KEY_NAMES = "key", "rng"


class Adapter(ABC):
    """A model without its arrays. Equal adapters share their compilations."""

    @abstractmethod
    def init(self, key: Array, x: Any) -> Variables | None:
        """Fresh variables for these inputs; None for a model that is built with its own."""

    @abstractmethod
    def split(self, variables: Variables) -> tuple[Any, Any]:
        """The parameters, which gradients change, and the rest."""

    @abstractmethod
    def merge(self, params: Any, rest: Any) -> Variables:
        """The inverse of `split`."""

    @abstractmethod
    def apply(
        self, params: Any, rest: Any, x: Any, key: Array, *, training: bool
    ) -> tuple[Any, Any]:
        """The model's output for a batch, and the rest of its variables after it."""

    @abstractmethod
    def module(self, variables: Variables) -> Any:
        """The user's own kind of model, with these variables."""

    def fields(self) -> list[str]:
        """The names that `with_fields` takes."""
        return []

    def with_fields(self, fields: dict[str, Any]) -> "Adapter":
        """The model with some of its `fields` changed."""
        raise NotImplementedError

    def lasting(self, variables: Variables, x: Any) -> Variables:
        """The variables without any that only report on one call."""
        return variables


def call_options(
    function: Callable[..., Any], key: Array | None, *, training: bool
) -> dict[str, Any]:
    """The keywords that tell a function whether it is training, and give it a key, if it asks."""
    names = inspect.signature(function).parameters
    flags = {name: on == training for name, on in _TRAINING_FLAGS.items() if name in names}
    return flags | {name: key for name in _KEY_NAMES if name in names and key is not None}


def keywords(function: Callable[..., Any], skip: int) -> list[str]:
    """The arguments that can be given by name, after the first few."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return [name for name in named if name not in (*_TRAINING_FLAGS, *_KEY_NAMES)]


def first_rows(x: Any, rows: int) -> Any:
    """The first rows of each array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[:rows], x)
