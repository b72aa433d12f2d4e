"""A model as two functions, `init(key, x)` and `apply(params, x)`. Its variables are the params."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jax import Array

from jaxregress.training.adapters.base import Adapter, Variables, call_options, first_rows, keywords


@dataclass(frozen=True)
class Pair(Adapter):
    """It keeps nothing but its parameters."""

    initialise: Callable[..., Any]
    forward: Callable[..., Any]

    def init(self, key: Array, x: Any) -> Variables:
        return self.initialise(key, first_rows(x, 1))

    def split(self, variables: Variables) -> tuple[Any, Any]:
        return variables, None

    def merge(self, params: Any, rest: Any) -> Variables:
        return params

    def apply(
        self, params: Any, rest: Any, x: Any, key: Array, *, training: bool
    ) -> tuple[Any, Any]:
        return self.forward(params, x, **call_options(self.forward, key, training=training)), None

    def module(self, variables: Variables) -> Callable[..., Any]:
        return partial(self.forward, variables)

    def fields(self) -> list[str]:
        return list(dict.fromkeys(keywords(self.initialise, 2) + keywords(self.forward, 2)))

    def with_fields(self, fields: dict[str, Any]) -> "Pair":
        def bound(function: Callable[..., Any]) -> Callable[..., Any]:
            return partial(
                function, **{k: v for k, v in fields.items() if k in keywords(function, 2)}
            )

        return Pair(bound(self.initialise), bound(self.forward))
