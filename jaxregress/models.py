"""Networks that predict a mean and a log-variance."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxregress._runtime import random_bits
from jaxregress.core import checks

Initializer = Callable[..., Array]


def _dense(
    features: int, fan_in: int, kernel_init: Initializer | None = None, **options: Any
) -> nn.Dense:
    """A dense layer that starts as torch's does, uniform within 1 / sqrt(fan_in).

    Random biases spread the first layer's kinks over the input, which zeros would not.
    """

    def init(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        return random_bits.uniform(key, shape, fan_in**-0.5).astype(dtype)

    options.setdefault("bias_init", init)
    return nn.Dense(features, kernel_init=kernel_init or init, **options)


class HeteroscedasticMLP(nn.Module):
    """A multilayer perceptron that predicts a mean and a log-variance.

    Args:
        hidden: The width of each hidden layer.
        out_features: The number of targets.
        activation: The function after each hidden layer.
        kernel_init: A Flax initialiser for the weights; biases then start at 0. By default both
            start as torch's do.
        dtype: What the layers compute in, such as bfloat16. The weights stay at least float32.

    Example:
        >>> import jax
        >>> model, x = HeteroscedasticMLP(hidden=(16, 16)), jax.numpy.ones((5, 3))
        >>> mean, log_var = model.apply(model.init(jax.random.key(0), x), x)
        >>> mean.shape, log_var.shape
        ((5, 1), (5, 1))
    """

    hidden: Sequence[int] = (64, 64)
    out_features: int = 1
    activation: Callable[[Array], Array] = nn.relu
    kernel_init: Initializer | None = None
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise ValueError(f"hidden must list the widths, as in (64, 64); got {self.hidden!r}")
        if not callable(self.activation):
            raise ValueError(
                f"activation must be a function, such as jax.nn.tanh; got {self.activation!r}"
            )
        for width in self.hidden:
            checks.count("each width in hidden", width)
        checks.count("out_features", self.out_features)
        self.hidden = tuple(self.hidden)  # hashable, so the model can be a static argument
        super().__post_init__()

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Predict.

        Args:
            x: (rows, inputs).

        Returns:
            `(mean, log_var)`, each (rows, out_features).
        """
        _, out = self._layers(x)
        return out[..., : self.out_features], out[..., self.out_features :]

    def features(self, x: Array) -> Array:
        """The last hidden layer: `model.apply(variables, x, method="features")`.

        Args:
            x: (rows, inputs).

        Returns:
            (rows, the last width in `hidden`).
        """
        return self._layers(x)[0]

    @nn.compact
    def _layers(self, x: Array) -> tuple[Array, Array]:
        options: dict[str, Any] = {"bias_init": nn.initializers.zeros} if self.kernel_init else {}
        if self.dtype is not None:
            options |= {
                "dtype": self.dtype,
                "param_dtype": jnp.promote_types(self.dtype, "float32"),
            }
        for width in self.hidden:
            x = self.activation(_dense(width, x.shape[-1], self.kernel_init, **options)(x))
        return x, _dense(2 * self.out_features, x.shape[-1], self.kernel_init, **options)(x)
