"""How a run's optimiser is built from its hyperparameters."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import optax

from jaxregress.core import checks

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]

DEFAULT_LEARNING_RATE = 1e-3
_FLAT_PARAMETERS = 30_000  # XLA joins longer vectors slowly


def build(optimizer: Optimizer, learning_rate: Any, **options: Any) -> optax.GradientTransformation:
    """A user's optimiser: built already, or a function of the learning rate or its schedule."""
    if isinstance(optimizer, optax.GradientTransformation):
        return optimizer
    built = optimizer(learning_rate, **options)
    return flat_if_small(built) if optimizer is optax.adam else built


def flat_if_small(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Run an optimiser that treats all elements alike on one vector, in fewer operations."""

    def suited(tree: Any) -> optax.GradientTransformation:
        leaves = jax.tree.leaves(tree)
        small = sum(leaf.size for leaf in leaves) <= _FLAT_PARAMETERS
        small &= len({leaf.dtype for leaf in leaves}) == 1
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
