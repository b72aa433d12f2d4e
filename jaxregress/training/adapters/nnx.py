"""A Flax NNX module. Its variables are its `nnx.State`, without its random streams."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxregress.training.adapters.base import Adapter, Variables, call_options

_LASTING = nnx.Not((nnx.RngState, nnx.Intermediate))


@dataclass(frozen=True)
class NNX(Adapter):
    """Each call rebuilds the module, with streams that are seeded from the step's key."""

    training: nnx.GraphDef[Any]
    evaluation: nnx.GraphDef[Any]
    streams: nnx.State[Any, Any] = field(compare=False)  # only their shapes

    def init(self, key: Array, x: Any) -> None:
        return None

    def split(self, variables: Variables) -> tuple[Any, Any]:
        params, rest = nnx.split_state(variables, nnx.Param, ...)
        return params, rest

    def merge(self, params: Any, rest: Any) -> Variables:
        return nnx.merge_state(params, rest)

    def apply(
        self, params: Any, rest: Any, x: Any, key: Array, *, training: bool
    ) -> tuple[Any, Any]:
        graph = self.training if training else self.evaluation
        module = nnx.merge(graph, params, rest, self._seeded(key), copy=True)
        options = call_options(module.__call__, key, training=training)
        if "rngs" in inspect.signature(module.__call__).parameters:
            options["rngs"] = nnx.Rngs(key)
        output = module(x, **options)
        return output, self.split(nnx.state(module, _LASTING))[1]

    def module(self, variables: Variables) -> nnx.Module:
        arrays = jax.tree.map(jnp.asarray, variables)
        return nnx.merge(self.evaluation, arrays, self._seeded(jax.random.key(0)))

    def _seeded(self, key: Array) -> Any:
        def fresh(number: int, like: jax.ShapeDtypeStruct) -> Array:
            if not jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
                return jnp.zeros(like.shape, like.dtype)  # a stream's count
            return jax.random.split(jax.random.fold_in(key, number + 1), like.shape)

        leaves, tree = jax.tree.flatten(self.streams)
        return jax.tree.unflatten(tree, [fresh(*each) for each in enumerate(leaves)])


def adapt(module: nnx.Module) -> tuple[NNX, Variables]:
    """The module's adapter and its variables. The module itself is not touched."""
    copy = nnx.clone(module)
    nnx.pop(copy, nnx.Intermediate)
    copy.train()
    streams, variables = nnx.state(copy, nnx.RngState, ...)
    training = nnx.graphdef(copy)
    copy.eval()
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype), streams)
    return NNX(training, nnx.graphdef(copy), shapes), variables
