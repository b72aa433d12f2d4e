"""A finished run: its figures and variables, and the model that predicts with them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from jaxregress._runtime import devices, padding
from jaxregress._runtime.files import PathLike
from jaxregress.training import adapters, evaluation, stored, trees
from jaxregress.training.adapters import Adapter, Variables
from jaxregress.training.rows import as_inputs, row_count


@dataclass(frozen=True)
class Attached:
    """The model that a run belongs to."""

    adapter: Adapter
    like: Variables | None = field(compare=False)  # shapes, if the model is built with variables

    @classmethod
    def of(cls, model: Any) -> "Attached":
        """From a model of any kind that `train` takes."""
        return cls.adapted(
            *adapters.adapt(model(jax.random.key(0)) if adapters.is_factory(model) else model)
        )

    @classmethod
    def adapted(cls, adapter: Adapter, own: Variables | None) -> "Attached":
        """From what `adapters.adapt` returns."""
        return cls(adapter, jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), own))


class _Fields(NamedTuple):
    variables: Variables
    history: dict[str, Array]
    epochs: Array
    best_epoch: Array
    diverged: Array


@jax.tree_util.register_pytree_with_keys_class
class Run(_Fields):
    """A finished training run. It is a pytree of its attributes.

    Attributes:
        variables: The trained variables: for `model.apply` (Linen), `nnx.update`, `eqx.combine`, or
            a pair's `apply`.
        history: "loss" and, with validation rows, "val_loss", "val_rmse" and, if the loss is one of
            ours, "val_nll". Each is (epochs,), and NaN after an early stop.
        epochs: How many were run.
        best_epoch: The epoch, counted from 0, that `variables` come from.
        diverged: Whether the run stopped being finite, or ended far worse than it began.
    """

    _attached: Attached | None = None

    def predict(self, x: Any) -> tuple[Array, Array]:
        """Run the trained model in evaluation mode.

        Args:
            x: Inputs, as in training.

        Returns:
            `(mean, log_var)`, each in the shape of the targets; (rows, 1) if those were (rows,).
        """
        inputs = as_inputs(x, None)
        row_count("x", inputs)
        leaves, tree = jax.tree.flatten(inputs)
        run = partial(_predict, self._model().adapter, tree, self.variables)
        most = 1 << evaluation.tile_rows(inputs).bit_length()
        with devices.own_mesh(None):
            return padding.map_rows(run, *leaves, most=most)

    def module(self) -> Any:
        """The trained model, in evaluation mode where it has modes.

        Returns:
            A new NNX module; an Equinox module, with its state if it has one; a bound Linen module;
            or a pair's `apply` with its parameters filled in.
        """
        return self._model().adapter.module(self.variables)

    def with_model(self, model: Any) -> Self:
        """Give a loaded or unpickled run its model again, since neither keeps any code.

        Args:
            model: What `train` was given, or one built like it.

        Returns:
            A run that can predict.
        """
        return attach(self, Attached.of(model))

    def save(self, path: PathLike) -> None:
        """Write the figures and the variables to one safetensors file, which holds no code.

        Args:
            path: The file to write or replace.
        """
        stored.save(path, "run", stored.write_tree(self._asdict()))

    @classmethod
    def load(cls, path: PathLike, model: Any = None) -> Self:
        """Read a file that `save` wrote.

        Args:
            path: The file.
            model: What `train` was given. It is needed only to predict.

        Returns:
            The run. Without a model, its variables are in plain dicts, lists and tuples.
        """
        fields = stored.read_tree(stored.load(path, "run"))
        run = cls(*(fields[name] for name in cls._fields))
        return run if model is None else run.with_model(model)

    def _model(self) -> Attached:
        if self._attached is None:
            raise ValueError(
                "this run has no model: load it with model=, or call with_model(model)"
            )
        return self._attached

    def _replace(self, **fields: Any) -> Self:
        return self.tree_unflatten(self._attached, super()._replace(**fields))

    def __getstate__(self) -> None:
        """A pickle leaves the model out: it may be a lambda, or a class that has since moved."""

    def __deepcopy__(self, memo: Any) -> Self:
        return jax.tree.map(lambda leaf: leaf.copy(), self)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Attached | None]:
        return [(jax.tree_util.GetAttrKey(k), v) for k, v in self._asdict().items()], self._attached

    @classmethod
    def tree_unflatten(cls, attached: Attached | None, fields: Any) -> Self:
        run = cls(*fields)
        run._attached = attached
        return run


def attach(run: Any, attached: Attached | None) -> Any:
    """The run with this model, and with its variables in that model's own structure."""
    like = attached and attached.like
    if like is not None and len({*map(jax.tree.structure, (like, run.variables))}) > 1:
        run = run._replace(variables=trees.adopt(run.variables, like, whole=True))
    return Run.tree_unflatten(attached, run)


@jax.jit(static_argnums=(0, 1))
def _predict(
    adapter: Adapter, tree: Any, variables: Variables, *leaves: Array
) -> tuple[Array, Array]:
    x = jax.tree.unflatten(tree, leaves)
    like = jax.eval_shape(lambda x: adapter.init(jax.random.key(0), x), x)
    if like is not None:  # a file keeps no classes, such as a pair's named tuples
        variables = trees.adopt(variables, jax.eval_shape(adapter.lasting, like, x), whole=True)
    return evaluation.predict(adapter, variables, x)
