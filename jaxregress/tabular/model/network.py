"""The estimator's net. These lines run in NumPy to predict, and in JAX to train."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace


class Dense(NamedTuple):
    """An affine map. Here and below, arrays may have a leading axis of nets."""

    kernel: Array  # (inputs, outputs)
    bias: Array  # (outputs,)

    def __call__(self, x: Array) -> Array:
        out = x @ self.kernel
        out += self.bias[..., None, :]
        return out


class Waves(NamedTuple):
    """Periodic features, which resolve fine detail along one input (Gorishniy et al. 2022).

    Wave k follows input k modulo `continuous`. It stops at the edge of the training range, beyond
    which it would be noise.
    """

    low: Array  # (continuous,), the same for all nets
    high: Array
    rates: Array  # (waves,), in turns for each unit of the input
    phases: Array
    kernel: Array  # (waves, the first layer's width)

    def __call__(self, xp: Namespace, x: Array) -> Array:
        continuous = len(self.low)
        inside = xp.clip(x[:, :continuous], self.low, self.high)
        repeated = xp.tile(inside, (1, self.rates.shape[-1] // continuous))
        turns = repeated * self.rates[..., None, :]
        turns += self.phases[..., None, :]
        turns -= xp.round(turns)
        # Two parabolas pass for a sine, at a fraction of the cost.
        turns *= 0.5 - abs(turns)
        return turns @ self.kernel


class Net(NamedTuple):
    """A multilayer perceptron with SiLU activations, whose first layer also sees the waves."""

    layers: tuple[Dense, ...]  # the last gives the mean and the log-variance
    waves: Waves | None


class Output(NamedTuple):
    """What a net makes of some rows."""

    mean: Array  # (rows,)
    log_var: Array
    hidden: Array  # (rows, width): the last hidden layer


def forward(xp: Namespace, net: Net, x: Array) -> Output:
    """Run one net, or a stack of them, on inputs of shape (rows, inputs)."""
    first, *middle, last = net.layers
    hidden = first(x)
    if net.waves is not None:
        hidden += net.waves(xp, x)
    hidden = xp.silu(hidden)
    for layer in middle:
        hidden = xp.silu(layer(hidden))
    out = last(hidden)
    return Output(out[..., 0], out[..., 1], hidden)
