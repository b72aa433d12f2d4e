"""From a user's arguments to what is compiled: a static plan, and the numbers that are traced."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from jaxregress._runtime.arrays import is_traced
from jaxregress.training import adapters, evaluation, loop, optimizers
from jaxregress.training.adapters import Variables
from jaxregress.training.adapters.pair import Pair
from jaxregress.training.loop import Recipe, Setting
from jaxregress.training.optimizers import Optimizer
from jaxregress.training.rows import Rows, Subset
from jaxregress.training.step import Loss, Objective, TrainState, start


class Name(NamedTuple):
    """An argument of the "model", the "optimizer" or the "loss"; or of "train" itself."""

    owner: str
    argument: str


BETA = Name("train", "beta")
LEARNING_RATE = Name("train", "learning_rate")
Numbers = dict[Name, Any]


class Start(NamedTuple):
    """Variables to start from; `step.start` says how each is used."""

    own: Variables | None
    given: Variables | None


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    """All that the runs of one compilation share."""

    model: Any  # an adapter, or a function from a key to a model
    loss: Loss
    optimizer: Optimizer
    epochs: int
    batch_size: int
    patience: int | None
    mesh: Mesh | None = None
    fixed: tuple[tuple[Name, Any], ...] = ()  # the arguments that are not traced
    reading: str = ""  # what the user's functions computed when the plan was made

    def __hash__(self) -> int:
        return hash((self.epochs, self.batch_size, self.reading))  # the rest may have no hash

    def arguments(self, owner: str, numbers: Numbers) -> dict[str, Any]:
        """One owner's arguments, traced or not."""
        return {
            n.argument: value for n, value in (*self.fixed, *numbers.items()) if n.owner == owner
        }

    def adapted(self, numbers: Numbers, key: Array) -> tuple[adapters.Adapter, Variables | None]:
        """A run's model, and any variables that a function from its key builds it with."""
        fields = self.arguments("model", numbers)
        if not isinstance(self.model, adapters.Adapter):
            return adapters.adapt(self.model(key, **fields))
        return self.model.with_fields(fields) if fields else self.model, None

    def cook(
        self, numbers: Numbers, key: Array, *folds: Subset | None
    ) -> tuple[Recipe, Setting, Variables | None]:
        """A run's recipe and setting, and any variables of its own."""
        model, own = self.adapted(numbers, key)
        options = self.arguments("loss", numbers)
        objective = Objective(model, partial(self.loss, **options) if options else self.loss)
        own_arguments = self.arguments("train", numbers)
        optimizer = partial(
            optimizers.build, self.optimizer, **self.arguments("optimizer", numbers)
        )
        beta = own_arguments.get("beta")
        schedule, beta = (beta, None) if callable(beta) else (None, beta)
        recipe = Recipe(
            objective, optimizer, self.epochs, self.batch_size, self.patience, schedule, self.mesh
        )
        return (
            recipe,
            Setting(
                key,
                beta,
                own_arguments.get("learning_rate", optimizers.DEFAULT_LEARNING_RATE),
                *folds,
            ),
            own,
        )


def begin(
    plan: Plan, rows: Rows, first: Start, numbers: Numbers, key: Array, *folds: Subset | None
) -> tuple[Recipe, Setting, TrainState]:
    """Inside `jit`: a run's recipe, its setting, and its state before the first step."""
    recipe, setting, own = plan.cook(numbers, key, *folds)
    return (
        recipe,
        setting,
        loop.begin(recipe, rows, setting, first.own if own is None else own, first.given),
    )


def could_trace(name: Name, value: Any) -> bool:
    """Whether a value is a number that may not need a compilation of its own."""
    if isinstance(value, bool | np.bool_):
        return False
    if name.owner == "model":  # its whole numbers are sizes
        return isinstance(value, Real) and not isinstance(value, Integral)
    return isinstance(value, Real | jax.Array | np.ndarray) and np.ndim(value) == 0  # type: ignore[arg-type]


def settle(
    plan: Plan, values: dict[Name, Any], rows: Rows, first: Start, *, thorough: bool = False
) -> tuple[Plan, list[Name]]:
    """The plan for runs like the one with these values, and the names that may differ among them.

    A number is traced unless the function that takes it needs its value. The plan also notes what
    the user's functions compute now, so that one which reads a changed variable compiles again.
    `thorough` does so for any model, and for the libraries' functions too.
    """

    def attempt(traced: list[Name]) -> tuple[Plan, list[Name]]:
        fixed = replace(plan, fixed=tuple(pair for pair in values.items() if pair[0] not in traced))
        numbers = {name: as_number(values[name]) for name in traced}
        if not thorough and _all_known(fixed):
            return fixed, traced
        return replace(fixed, reading=_read(fixed, numbers, rows, first, thorough)), traced

    def works(traced: list[Name]) -> bool:
        try:
            attempt(traced)
        except (TypeError, ValueError):  # JAX's errors about tracers are among these
            return False
        return True

    numeric = [name for name, value in values.items() if could_trace(name, value)]
    try:
        return attempt(numeric)
    except (TypeError, ValueError):
        forced = [name for name in numeric if is_traced(values[name])]
    return attempt([name for name in numeric if name in forced or works([*{*forced, name}])])


def as_number(value: Any) -> Any:
    """A value as it is traced. Whole numbers share the compilation of fractions."""
    return float(value) if isinstance(value, Real) else value


def _all_known(plan: Plan) -> bool:
    """Whether no function of the user's could refuse a tracer, or read a variable that changes."""
    built = isinstance(plan.optimizer, optax.GradientTransformation)
    return (
        (built or plan.optimizer in (optax.adam, optax.adamw, optax.sgd))
        and evaluation.family(plan.loss)[0] is not None
        and not isinstance(plan.model, Pair)
        and not any(callable(value) for _, value in plan.fixed)
    )


def _read(plan: Plan, numbers: Numbers, rows: Rows, first: Start, thorough: bool) -> str:
    """A hash of the programs that the functions trace to, and of the arrays that they hold."""

    def run(rows: Rows, first: Start, numbers: Numbers, key: Array) -> Any:
        recipe, setting, own = plan.cook(numbers, key)
        model = recipe.objective.model
        beta = recipe.beta_schedule(jnp.int32(0)) if recipe.beta_schedule else setting.beta
        results: list[Any] = [recipe.objective.losses(rows.y * 1.0, rows.y * 1.0, rows.y, beta)]
        optimizer = recipe.optimizer(setting.hyperparameters)
        if not thorough and _all_known(replace(plan, model=None)) and isinstance(model, Pair):
            optimizer = optax.identity()
        state = start(model, optimizer, rows.x, key, first.own if own is None else own, first.given)
        params, rest = model.split(state.variables)
        if thorough or isinstance(model, Pair):
            results.append(model.apply(params, rest, rows.x, key, training=True))
        update = optax.with_extra_args_support(optimizer).update
        total = partial(_any_value, results[0].dtype)
        return results, update(
            params, state.opt_state, params, value=total(params), grad=params, value_fn=total
        )

    two_rows = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape[1:]), leaf.dtype), rows
    )
    program = jax.make_jaxpr(run)(two_rows, first, numbers, jax.random.key(0))
    return digest(re.sub(r"0x[0-9a-f]+", "", str(program)), program.consts)


def _any_value(dtype: Any, params: Any) -> Array:
    """Stands in for the loss, which some optimisers ask for."""
    return jnp.zeros((), dtype)


def digest(text: str, arrays: Any) -> str:
    """A hash of some text and a pytree. A traced array counts by its identity."""
    hashed = hashlib.sha256(text.encode())
    for leaf in jax.tree.leaves(arrays):
        if is_traced(leaf):
            hashed.update(str(id(leaf)).encode())
        else:
            is_key = jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
            array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key else leaf)
            hashed.update(f"{array.dtype}{array.shape}".encode())
            hashed.update(array.reshape(-1).view(np.uint8).data)
    return hashed.hexdigest()
