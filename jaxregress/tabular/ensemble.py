"""One target's trained ensemble, and what it predicts."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxregress import padding
from jaxregress.step import Variables
from jaxregress.tabular.calibration import Calibration
from jaxregress.tabular.distribution import Marginal
from jaxregress.tabular.encoding import Encoder
from jaxregress.tabular.network import TabularNet
from jaxregress.tabular.table import Table
from jaxregress.tabular.targets import TargetScale

PIECE_ROWS = 4096
_TILE_ROWS = 128  # keeps all the members' activations in the cache


class Moments(NamedTuple):
    """Predictions on the standardised scale, each (rows,)."""

    mean: Any
    epistemic: Any
    aleatoric: Any


@dataclass(frozen=True)
class Ensemble:
    encoder: Encoder
    target: TargetScale
    hidden: tuple[int, ...]
    members: Variables  # stacked on a leading axis
    calibration: Calibration
    shape: np.ndarray  # of the errors: weights of the mixture in `shapes`
    bias: float  # the mean of that shape, if it is to be taken off
    limits: tuple[float, float]  # on the mean
    basis: np.ndarray  # from [hidden layers, 1] to the features that adaptation uses

    @cached_property
    def _on_device(self) -> Any:
        arrays = self.members, np.array(self.calibration), self.basis
        return jax.device_put(jax.tree.map(lambda array: array.astype(float), arrays))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def forward(self, table: Table, with_features: bool) -> tuple[Moments, np.ndarray]:
        """The frozen prediction of at most PIECE_ROWS rows, and their features for adaptation."""
        x, doubt = self.encoder.encode(table, float)
        out = self.run_nets(x, with_features)
        mean = np.minimum(np.maximum(out[:, 0], self.limits[0]), self.limits[1])
        if self.target.offset is not None:
            mean = mean - doubt * self.target.scale / 2  # wider, about the same mean of y
        return Moments(mean, out[:, 1] + doubt, out[:, 2]), out[:, 3:]

    def run_nets(self, x: np.ndarray, with_features: bool) -> np.ndarray:
        """Columns: mean, epistemic variance, aleatoric variance, and then any features.

        The nets run in float64, so that a row's result does not depend on the rows beside it.
        """
        net, padded = (self.hidden, self.encoder.continuous), padding.pad(x, padding.bucket(len(x)))
        with jax.enable_x64(True):
            return np.asarray(_forward(net, with_features, *self._on_device, padded))[: len(x)]

    def marginal(self, moments: Moments, shape: np.ndarray | None = None) -> Marginal:
        variance = moments.epistemic + moments.aleatoric
        sd, (centre, scale, offset) = np.sqrt(variance), self.target
        location = centre + scale * (moments.mean - self.bias * sd)
        shape = self.shape if shape is None else shape
        return Marginal(location, scale * sd, moments.epistemic / variance, shape, offset)


@partial(jax.jit, static_argnums=(0, 1))
def _forward(
    net: tuple[Any, ...],
    with_features: bool,
    members: Variables,
    numbers: Array,
    basis: Array,
    x: Array,
) -> Array:
    calibration = Calibration._make(numbers)

    def tile(x: Array) -> Array:
        apply: Any = partial(TabularNet(*net).apply, method="with_features")
        means, log_vars, hidden = jax.vmap(apply, (0, None))(members, x)
        noise = jnp.exp(jnp.clip(log_vars, calibration.low, calibration.high)).mean(axis=0)
        columns = [means.mean(axis=0), *calibration.split(noise, means.var(axis=0, ddof=1))]
        if with_features:  # of one net from each committee
            columns.append(jnp.concat([hidden[0], hidden[-1]], axis=1) @ basis[:-1] + basis[-1])
        return jnp.concat(columns, axis=1)

    if len(x) <= _TILE_ROWS:
        return tile(x)
    return jax.lax.map(tile, x.reshape(-1, _TILE_ROWS, x.shape[1])).reshape(len(x), -1)
