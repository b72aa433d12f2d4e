"""The estimator's net, with its loss and optimiser."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxregress import hashing
from jaxregress.loop import flat_if_small
from jaxregress.losses import beta_nll, student_t_nll
from jaxregress.models import dense

MAX_WAVES = 160


class Style(NamedTuple):
    """How freely a net may bend. These are traced, so all styles share one compilation."""

    frequency: float
    amplitude: float
    learning_rate: float
    weight_decay: float


def _wave(turns: Array) -> Array:
    """Two parabolas that pass for sin(2 pi turns), at a fraction of the cost."""
    t = turns - jnp.round(turns)
    return 8 * t * (1 - 2 * abs(t))


class TabularNet(nn.Module):
    """An MLP on the inputs and on learned periodic features of the first `continuous` of them.

    Waves let it resolve fine detail along one input (Gorishniy et al. 2022), and a learned gate
    on each input lets it drop the useless ones.
    """

    hidden: tuple[int, ...]
    continuous: int

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return self.with_features(x)[:2]

    @nn.compact
    def with_features(self, x: Array) -> tuple[Array, Array, Array]:
        """The mean, the log-variance and the last hidden layer."""

        def uniform(name: str, size: int, bound: float) -> Array:
            return self.param(name, lambda key: hashing.uniform(key, (size,), bound).astype("f4"))

        def fixed(name: str, *shape: int) -> Array:
            return self.variable("fixed", name, jnp.zeros, shape, "f4").value

        gate = 1 + 5 * self.param("gate", nn.initializers.zeros, x.shape[1:], "f4")
        h = dense(self.hidden[0], x.shape[1])(x * gate)
        if copies := self.continuous and min(8, MAX_WAVES // self.continuous):
            size, first = copies * self.continuous, slice(self.continuous)
            # Waves stop at the edge of the training range; beyond it they would be noise.
            inside = jnp.clip(x[:, first], *fixed("range", 2, self.continuous))
            rates = fixed("frequency") * uniform("rates", size, 1.7)
            waves = _wave(jnp.tile(inside, copies) * rates + uniform("phases", size, 0.5))
            waves *= fixed("amplitude") * jnp.tile(gate[first], copies)
            h += dense(self.hidden[0], size, use_bias=False)(waves)
        h = nn.silu(h)
        for width in self.hidden[1:]:
            h = nn.silu(dense(width, h.shape[1])(h))
        out = dense(2, h.shape[1])(h)
        return out[:, :1], out[:, 1:], h


@dataclass(frozen=True)
class BalancedLoss:
    """Beta-NLL with its weights scaled to a mean of 1, so that steps keep their size."""

    student_t: bool

    def __call__(self, mean: Array, log_var: Array, y: Array, beta: Array) -> Array:
        values = (student_t_nll if self.student_t else beta_nll)(mean, log_var, y, beta=beta)
        return values / jnp.exp(beta * jnp.clip(jax.lax.stop_gradient(log_var), -30, 30)).mean()


class Average(NamedTuple):
    """A running average of the weights: smoother than the last step's."""

    steps: Array
    weights: Any


def _averaging() -> optax.GradientTransformation:
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Average]:
        rate = jnp.maximum(10 / (state.steps + 10), 0.002)
        weights = jax.tree.map(lambda old, new: old + rate * (new - old), state.weights, params)
        return updates, Average(state.steps + 1, weights)

    return optax.GradientTransformation(lambda params: Average(jnp.zeros(()), params), update)


def optimizer(plan: tuple[Style, Array]) -> optax.GradientTransformation:
    """AdamW over this many steps, with a warm-up, cosine decay and clipped gradients."""
    style, steps = plan

    def rate(step: Any) -> Array:
        warm_up = jnp.minimum((step + 1) / (0.02 * steps), 1)
        return style.learning_rate * warm_up * 0.5 * (1 + jnp.cos(jnp.pi * step / steps))

    adamw = optax.adamw(rate, b2=0.98, weight_decay=style.weight_decay)
    return flat_if_small(optax.chain(optax.clip_by_global_norm(1.0), adamw, _averaging()))
