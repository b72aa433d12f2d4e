"""One target's trained ensemble, and what it predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress._runtime import startup
from jaxregress._runtime.threads import map_on_cores
from jaxregress.core import Array, Namespace, sizes, xp_numpy
from jaxregress.predictive.calibration import Calibration
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shapes import Shape
from jaxregress.tables.table import Table
from jaxregress.tabular.model import network
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.network import Dense, Net, Waves
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.tabular.model.tracking import Rules

_PIECE_ROWS = 2**14  # at most this many rows are encoded at a time,
_PIECE_CELLS = 2**23  # and this many inputs
_COMPILED_ROWS = 4096  # on this many, JAX is worth compiling for, if it is running anyway
_TILE_ROWS = 80  # keeps all the nets' activations in the cache


class Moments(NamedTuple):
    """Predictions on the standardised scale, each (rows,)."""

    mean: np.ndarray
    epistemic: np.ndarray
    aleatoric: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The sum of the two parts."""
        return self.epistemic + self.aleatoric

    @classmethod
    def join(cls, parts: "list[Moments]") -> "Moments":
        """The rows of all the parts, in order."""
        return parts[0] if len(parts) == 1 else cls(*np.concatenate(parts, axis=1))


class Frozen(NamedTuple):
    """What the nets make of some rows, before any adaptation."""

    moments: Moments
    features: np.ndarray  # (rows, features), for the adaptive head; no columns unless asked for


@dataclass(frozen=True)
class Ensemble:
    """Nets, with all that turns a table into their inputs and their outputs into distributions."""

    encoder: Encoder
    target: TargetScale
    nets: Net  # stacked on a leading axis
    calibration: Calibration
    shape: Shape  # of the errors
    bias: float  # the mean of that shape, if it is to be taken off
    lowest_mean: float
    highest_mean: float
    projection: Dense  # from the first and the last net's hidden layers to adaptation's features
    rules: Rules  # by which it adapts

    def pieces(self, rows: int) -> list[slice]:
        """Slices of a table, each small enough for `forward`."""
        return sizes.chunks(rows, min(_PIECE_ROWS, _PIECE_CELLS // self.encoder.width))

    def forward(self, table: Table, *, with_features: bool) -> Frozen:
        """The frozen prediction of some rows, with the doubt about those unlike training's."""
        x, doubt = self.encoder.encode(table, float)
        moments, features = self.run_nets(x, with_features=with_features)
        mean = xp_numpy.clip(moments.mean, self.lowest_mean, self.highest_mean)
        if self.target.link is not None:
            mean = mean - doubt * self.target.scale / 2  # wider, about the same mean of y
        return Frozen(Moments(mean, moments.epistemic + doubt, moments.aleatoric), features)

    def run_nets(self, x: np.ndarray, *, with_features: bool) -> Frozen:
        """The nets' calibrated average, for encoded rows.

        They run in float64, so that a row's result does not depend on the rows beside it.
        """
        weights = self._in_float64, self.projection if with_features else None
        if len(x) >= _COMPILED_ROWS and startup.jax_is_running():
            from jaxregress.tabular.model import compiled

            means, log_vars, features = compiled.map_rows(_run_tile, *weights, rows=x)
        else:
            chunks = sizes.chunks(len(x), _TILE_ROWS)
            tiles = map_on_cores(lambda rows: _run_tile(xp_numpy, *weights, x[rows]), chunks)
            means, log_vars, features = map(np.concatenate, zip(*tiles, strict=True))
        variances = self.calibration.variances(means.T, log_vars.T)
        return Frozen(Moments(means.mean(axis=1), *variances), features)

    def marginal(self, moments: Moments, shape_weights: np.ndarray) -> Marginal:
        """The distribution in the target's units, with errors of this shape."""
        variance = moments.variance
        sd = np.sqrt(variance)
        return Marginal(
            location=self.target.centre + self.target.scale * (moments.mean - self.bias * sd),
            scale=self.target.scale * sd,
            epistemic_share=moments.epistemic / variance,
            shape=Shape(self.shape.family, shape_weights),
            link=self.target.link,
        )

    @cached_property
    def _in_float64(self) -> Net:
        layers = tuple(Dense(*map(_widened, layer)) for layer in self.nets.layers)
        return Net(layers, self.nets.waves and Waves(*map(_widened, self.nets.waves)))


def _run_tile(
    xp: Namespace, nets: Net, projection: Dense | None, x: Array
) -> tuple[Array, Array, Array]:
    """The means and the log-variances, (rows, nets), and the features if there is a projection."""
    means, log_vars, hidden = network.forward(xp, nets, x)
    if projection is None:
        return means.T, log_vars.T, x[:, :0]
    return means.T, log_vars.T, projection(xp.concat([hidden[0], hidden[-1]], axis=1))


def _widened(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, float)
