"""An Equinox module. Its variables are its arrays; with an `eqx.nn.State`, the pair of both."""

import inspect
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxregress.training.adapters.base import Adapter, Variables, call_options


@dataclass(frozen=True)
class Equinox(Adapter):
    """A stateful module is called as `module(x, state)`, and returns `(output, state)`."""

    tree: Any  # the module's structure,
    leaves: tuple[Any, ...]  # and its leaves that are no arrays
    stateful: bool

    def init(self, key: Array, x: Any) -> None:
        return None

    def split(self, variables: Variables) -> tuple[Any, Any]:
        arrays, state = variables if self.stateful else (variables, None)
        params, others = eqx.partition(arrays, eqx.is_inexact_array)
        return params, (others, state)

    def merge(self, params: Any, rest: Any) -> Variables:
        others, state = rest
        arrays = eqx.combine(params, others)
        return (arrays, state) if self.stateful else arrays

    def apply(
        self, params: Any, rest: Any, x: Any, key: Array, *, training: bool
    ) -> tuple[Any, Any]:
        others, state = rest
        module = self._built(eqx.combine(params, others), training=training)
        options = call_options(module.__call__, key, training=training)
        if not self.stateful:
            return module(x, **options), rest
        *output, state = module(x, state, **options)
        return output[0] if len(output) == 1 else output, (others, state)

    def module(self, variables: Variables) -> Any:
        variables = jax.tree.map(jnp.asarray, variables)
        if self.stateful:
            return self._built(variables[0], training=False), variables[1]
        return self._built(variables, training=False)

    def _built(self, arrays: Any, *, training: bool) -> Any:
        module = eqx.combine(arrays, jax.tree.unflatten(self.tree, self.leaves))
        return eqx.nn.inference_mode(module, not training)


def adapt(module: eqx.Module, state: eqx.nn.State | None = None) -> tuple[Equinox, Variables]:
    """The module's adapter and its variables."""
    if state is None and "state" in inspect.signature(module.__call__).parameters:  # type: ignore[operator]
        module, state = eqx.nn.make_with_state(lambda: module)()
    arrays, static = eqx.partition(module, eqx.is_array)
    leaves, tree = jax.tree.flatten(static)
    adapter = Equinox(tree, tuple(leaves), state is not None)
    return adapter, arrays if state is None else (arrays, state)
