"""A Flax Linen module. Its variables are its dict of collections."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from jaxregress.training.adapters.base import Adapter, Variables, call_options, first_rows


@dataclass(frozen=True)
class Linen(Adapter):
    """Linen draws any random stream that it is not given from "params"."""

    model: nn.Module

    def __hash__(self) -> int:
        return hash(type(self.model))  # a module that holds a list has no hash

    def init(self, key: Array, x: Any) -> Variables:
        rngs = {"params": key, "dropout": key}
        return dict(self.model.init(rngs, first_rows(x, 1), **self._options(training=False)))

    def split(self, variables: Variables) -> tuple[Any, Any]:
        rest = dict(variables)
        return rest.pop("params"), rest

    def merge(self, params: Any, rest: Any) -> Variables:
        return {**rest, "params": params}

    def apply(
        self, params: Any, rest: Any, x: Any, key: Array, *, training: bool
    ) -> tuple[Any, Any]:
        output, changed = self.model.apply(
            self.merge(params, rest),
            x,
            rngs={"dropout": key, "params": jax.random.fold_in(key, 1)},
            mutable=list(rest),
            **self._options(training=training),
        )
        return output, dict(changed)

    def module(self, variables: Variables) -> nn.Module:
        return self.model.bind(variables)

    def fields(self) -> list[str]:
        return [each.name for each in fields(self.model) if each.name not in ("parent", "name")]

    def with_fields(self, fields: dict[str, Any]) -> "Linen":
        return Linen(self.model.clone(**fields))

    def lasting(self, variables: Variables, x: Any) -> Variables:
        """What `sow` collects changes its shape from call to call, and is left out."""
        params, rest = self.split(variables)
        if not rest:
            return variables
        apply = partial(self.apply, training=True)
        _, after = jax.eval_shape(apply, params, rest, first_rows(x, 2), jax.random.key(0))
        kept = {
            name: rest[name] for name in rest if _shapes(rest[name]) == _shapes(after.get(name))
        }
        return self.merge(params, kept)

    def _options(self, *, training: bool) -> dict[str, Any]:
        inner = getattr(self.model, "nnx_class", None)  # of `nnx.bridge.to_linen`
        if inner is None:
            return call_options(self.model.__call__, None, training=training)

        def in_its_mode(module: Any, x: Any) -> Any:
            (module.train if training else module.eval)()
            return module(x, **call_options(module.__call__, None, training=training))

        return {"nnx_method": in_its_mode}


def _shapes(tree: Any) -> list[tuple[int, ...]]:
    return [jax.numpy.shape(leaf) for leaf in jax.tree.leaves(tree)]
