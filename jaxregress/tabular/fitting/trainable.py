"""The estimator's net as it is trained: its parameters, its loss and its optimiser."""

from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxregress._runtime import random_bits, xp_jax
from jaxregress.core.losses import MAX_LOG_VAR, beta_weight
from jaxregress.losses import beta_nll, student_t_nll
from jaxregress.tabular.model import network
from jaxregress.tabular.model.network import Dense, Net, Waves
from jaxregress.training.optimizers import flat_if_small

WAVES_PER_INPUT = 8
MAX_WAVES = 160  # more would cost more than the rest of the net
GATE_SPEED = 5.0  # gates move this much faster than weights, so that a useless input is soon shut
AVERAGED_SHARE = 0.1  # the weights are averaged over about this share of the steps so far,
AVERAGED_STEPS = 500  # but over no more than these

_WAVE_HEIGHT = 16.0  # scales `network.Waves` to a peak of 1
_RATE_BOUND = 1.7  # a uniform start within this has a standard deviation of 1
_WARM_UP = 0.02  # of the steps
_SQUARED_GRADIENT_DECAY = 0.98  # Adam's usual 0.999 would remember most of a short run
_MAX_GRADIENT_NORM = 1.0


class Style(NamedTuple):
    """How freely a net may bend. These are traced, so all styles share one compilation."""

    frequency: float  # of the waves at first, in turns for each unit of an input
    amplitude: float  # of the waves
    learning_rate: float
    weight_decay: float


class Hyperparameters(NamedTuple):
    """What one net's optimiser is built from."""

    style: Style
    steps: float


class Parameters(NamedTuple):
    """What gradients change. Without waves, the last three have no rows."""

    gates: Array  # (inputs,): 0 lets an input through as it is
    layers: tuple[Dense, ...]
    rates: Array
    phases: Array
    wave_kernel: Array


class Fixed(NamedTuple):
    """What a net is given and keeps."""

    style: Style
    low: Array  # the range of the continuous inputs
    high: Array


def initial_parameters(
    key: Array, inputs: int, hidden: tuple[int, ...], continuous: int
) -> Parameters:
    """Layers start as torch's do, uniform within 1 / sqrt(fan_in)."""
    streams = count()

    def uniform(bound: float, *shape: int) -> Array:
        return random_bits.uniform(key, shape, bound, stream=next(streams))

    waves = continuous and continuous * min(WAVES_PER_INPUT, MAX_WAVES // continuous)
    layers = tuple(
        Dense(uniform(fan_in**-0.5, fan_in, fan_out), uniform(fan_in**-0.5, fan_out))
        for fan_in, fan_out in pairwise((inputs, *hidden, 2))
    )
    return Parameters(
        gates=jnp.zeros(inputs),
        layers=layers,
        rates=uniform(_RATE_BOUND, waves),
        phases=uniform(0.5, waves),
        wave_kernel=uniform(max(waves, 1) ** -0.5, waves, hidden[0]),
    )


def as_net(parameters: Parameters, fixed: Fixed) -> Net:
    """The plain net that these stand for: gates and the style are multiplied into its weights."""
    gates = 1 + GATE_SPEED * parameters.gates
    first, *others = parameters.layers
    layers = Dense(gates[:, None] * first.kernel, first.bias), *others
    if not len(parameters.rates):
        return Net(layers, None)
    continuous = len(fixed.low)
    wave_gates = jnp.tile(gates[:continuous], len(parameters.rates) // continuous)
    heights = _WAVE_HEIGHT * fixed.style.amplitude * wave_gates
    waves = Waves(
        low=fixed.low,
        high=fixed.high,
        rates=fixed.style.frequency * parameters.rates,
        phases=parameters.phases,
        kernel=heights[:, None] * parameters.wave_kernel,
    )
    return Net(layers, waves)


class TabularNet(nn.Module):
    """Presents the net to the training loop. Its collection "fixed" is the caller's to fill."""

    hidden: tuple[int, ...]
    continuous: int  # the first inputs, which get waves

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        parameters = self.param("net", initial_parameters, x.shape[1], self.hidden, self.continuous)
        no_range = jnp.zeros(self.continuous)
        fixed = self.variable("fixed", "net", Fixed, Style(0.0, 0.0, 0.0, 0.0), no_range, no_range)
        output = network.forward(xp_jax, as_net(parameters, fixed.value), x)
        return output.mean[:, None], output.log_var[:, None]


@dataclass(frozen=True)
class BalancedLoss:
    """Beta-NLL with its weights scaled to a mean of 1, so that steps keep their size."""

    student_t: bool

    def __call__(self, mean: Array, log_var: Array, y: Array, beta: Array) -> Array:
        values = (student_t_nll if self.student_t else beta_nll)(mean, log_var, y, beta=beta)
        weights = beta_weight(xp_jax, jnp.clip(log_var, -MAX_LOG_VAR, MAX_LOG_VAR), beta)
        return values / weights.mean()


class Average(NamedTuple):
    """A running average of the weights: smoother than the last step's."""

    steps: Array
    weights: Any


def optimizer(hyperparameters: Hyperparameters) -> optax.GradientTransformation:
    """AdamW with a warm-up, cosine decay and clipped gradients. Its last state is an `Average`."""
    style, steps = hyperparameters

    def rate(step: Any) -> Array:
        warm_up = jnp.minimum((step + 1) / (_WARM_UP * steps), 1)
        return style.learning_rate * warm_up * (1 + jnp.cos(jnp.pi * step / steps)) / 2

    adamw = optax.adamw(rate, b2=_SQUARED_GRADIENT_DECAY, weight_decay=style.weight_decay)
    clipping = optax.clip_by_global_norm(_MAX_GRADIENT_NORM)
    return flat_if_small(optax.chain(clipping, adamw, _averaging()))


def _averaging() -> optax.GradientTransformation:
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Average]:
        span = jnp.minimum(1 + AVERAGED_SHARE * state.steps, AVERAGED_STEPS)
        # Not `optax.incremental_update`, whose two shares miss 1 in float32, which adds up.
        weights = jax.tree.map(lambda old, new: old + (new - old) / span, state.weights, params)
        return updates, Average(state.steps + 1, weights)

    return optax.GradientTransformation(lambda params: Average(jnp.zeros(()), params), update)
