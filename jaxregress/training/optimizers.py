"""How a run's optimiser is built from its hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import optax

from jaxregress.core import checks

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]

DEFAULT_LEARNING_RATE = 1e-3
_FLAT_PARAMETERS = 30_000  # XLA joins longer vectors slowly


class Rate(NamedTuple):
    """The hyperparameters of `train` and `sweep`."""

    learning_rate: Any


@dataclass(frozen=True)
class FromRate:
    """A user's optimiser: built already, or a function of the learning rate or its schedule."""

    optimizer: Optimizer
    schedule: optax.Schedule | None = None

    def __call__(self, hyperparameters: Rate) -> optax.GradientTransformation:
        if isinstance(self.optimizer, optax.GradientTransformation):
            return self.optimizer
        built = self.optimizer(self.schedule or hyperparameters.learning_rate)
        return flat_if_small(built) if self.optimizer is optax.adam else built


def flat_if_small(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Run an optimiser that treats all elements alike on one vector, in fewer operations."""

    def suited(tree: Any) -> optax.GradientTransformation:
        small = sum(leaf.size for leaf in jax.tree.leaves(tree)) <= _FLAT_PARAMETERS
        return optax.flatten(optimizer) if small else optimizer

    return optax.GradientTransformation(
        lambda params: suited(params).init(params),
        lambda updates, state, params=None: suited(updates).update(updates, state, params),
    )


def check_learning_rate(optimizer: Optimizer, learning_rate: object) -> None:
    """Refuse a rate that is not positive, or that a built optimiser would ignore."""
    checks.positive("learning_rate", learning_rate)
    if learning_rate is not None and isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(
            "a built optimizer has its own learning rate; leave the rate out, or pass a function "
            "of it, such as optimizer=optax.adamw"
        )
