"""One target's trained ensemble, and what it predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress._runtime import startup
from jaxregress._runtime.threads import map_on_cores
from jaxregress.core import Array, Namespace, sizes, xp_numpy
from jaxregress.predictive.calibration import Calibration
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.shapes import Shape
from jaxregress.predictive.sharing import Memory
from jaxregress.predictive.tilts import Tilt
from jaxregress.tables.table import Table
from jaxregress.tabular.model import doubt, network
from jaxregress.tabular.model.doubt import Doubt
from jaxregress.tabular.model.encoding import Encoded, Encoder
from jaxregress.tabular.model.kernel import Blend, KernelHead
from jaxregress.tabular.model.network import Dense, Net, Waves
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.tabular.model.tracking import Rules

_PIECE_ROWS = 2**14  # at most this many rows are encoded at a time,
_PIECE_CELLS = 2**23  # and this many inputs
_COMPILED_ROWS = 4096  # on this many, JAX is worth compiling for, if it is running anyway
_TILE_ROWS = 80  # keeps all the nets' activations in the cache


class Frozen(NamedTuple):
    """What the nets make of some rows, before any adaptation."""

    latent: Latent  # on the standardised scale
    features: np.ndarray  # (rows, features), for the adaptive head; no columns unless asked for
    doubt_share: np.ndarray  # (rows,): of the variance, for what training never saw
    late: np.ndarray  # (rows,): variance still to add for a trend, unless the model has adapted
    tilts: np.ndarray | None  # (rows, components): of the shape's weights, if rows have their own
    leanings: np.ndarray  # (rows, nets): each net's mean
    sources: np.ndarray  # (rows,): equal for rows that have the same new levels


class Outputs(NamedTuple):
    """Of the members, for some rows."""

    latent: Latent  # their calibrated blend
    features: np.ndarray  # any projection of the hidden layers
    leanings: np.ndarray  # (rows, nets): each net's mean


@dataclass(frozen=True)
class Members:
    """Nets, with the calibration of their average; and a kernel head, if that improves on them."""

    nets: Net  # stacked on a leading axis
    calibration: Calibration
    head: KernelHead | None = None
    blend: Blend | None = None

    @property
    def level(self) -> float:
        """A typical variance."""
        return (self.blend or self.calibration).level

    def run(self, x: np.ndarray, projection: Dense | None = None) -> Outputs:
        """What the members make of encoded rows.

        The nets run in float64, so that a row's result does not depend on the rows beside it.
        """
        weights = self._in_float64, projection
        if len(x) >= _COMPILED_ROWS and startup.jax_is_running():
            from jaxregress.tabular.model import compiled

            means, log_vars, features = compiled.map_rows(_run_tile, *weights, rows=x)
        else:
            chunks = sizes.chunks(len(x), _TILE_ROWS)
            tiles = map_on_cores(lambda rows: _run_tile(xp_numpy, *weights, x[rows]), chunks)
            means, log_vars, features = map(np.concatenate, zip(*tiles, strict=True))
        variances = self.calibration.variances(means.T, log_vars.T)
        latent = Latent(means.mean(axis=1), *variances)
        if self.head and self.blend:
            latent = self.blend(latent, self.head(x))
        return Outputs(latent, features, means)

    @cached_property
    def _in_float64(self) -> Net:
        layers = tuple(Dense(*map(_widened, layer)) for layer in self.nets.layers)
        return Net(layers, self.nets.waves and Waves(*map(_widened, self.nets.waves)))


class StandIn(NamedTuple):
    """Nets for the new levels of a category. They never saw it, and held its levels out whole."""

    units: tuple[int, ...]  # that category, then any whose levels lie within its own
    members: Members


@dataclass(frozen=True)
class Ensemble:
    """Nets, with all that turns a table into their inputs and their outputs into distributions."""

    encoder: Encoder
    target: TargetScale
    members: Members
    shape: Shape  # of the errors
    tilt: Tilt | None  # which gives each row its own shape
    bias: float  # the mean of that shape, if it is to be taken off
    lowest_mean: float
    highest_mean: float
    projection: Dense  # from the first and the last net's hidden layers to adaptation's features
    rules: Rules  # by which it adapts
    doubt: Doubt
    memory: Memory  # of its errors along the rows
    stand_ins: tuple[StandIn, ...]  # a row with several new levels takes the first

    def pieces(self, rows: int) -> list[slice]:
        """Slices of a table, each small enough for `forward`."""
        return sizes.chunks(rows, min(_PIECE_ROWS, _PIECE_CELLS // self.encoder.width))

    def forward(self, table: Table, *, with_features: bool) -> Frozen:
        """The frozen prediction of some rows, with the doubt about those unlike training's."""
        rows = self.encoder.examine(table)
        sources = self.encoder.new_levels(table, rows)
        latent, features, leanings = self.members.run(
            rows.x, self.projection if with_features else None
        )
        tilts = self.tilt and self.tilt(rows.x)
        moved: np.ndarray | float = 0.0
        if rows.beyond.any():
            latent, moved = self._from_the_edge(latent, rows)
        familiar = latent.variance
        if self.stand_ins and rows.unknown.any():
            latent, rows = self._stand_in(latent, rows)
        mean = xp_numpy.clip(latent.mean, self.lowest_mean, self.highest_mean)
        unknown, far, late = doubt.added(self.doubt, self.encoder.scaling, rows)
        more = unknown + doubt.past_allowance(self.doubt, far + moved, latent.variance)
        convexity = self.target.convexity
        more = doubt.bounded(self.doubt, more, convexity)
        latent = latent._replace(mean=mean).widened(more, convexity)
        return Frozen(
            latent,
            features,
            np.maximum(1 - familiar / latent.variance, 0),
            late,
            tilts,
            leanings,
            sources,
        )

    def _from_the_edge(self, latent: Latent, rows: Encoded) -> tuple[Latent, np.ndarray]:
        """Past the training range, variances stay as they were at its edge.

        Returns:
            Those predictions, and the doubt for all that the nets changed beyond the edge.
        """
        far = np.flatnonzero((rows.beyond * ~self.encoder.scaling.clock).any(axis=1))
        x = rows.x[far]
        x[:, : self.encoder.measures] = rows.inside[far]
        edge = np.array(latent)
        edge[:, far] = self.members.run(x).latent
        held = Latent(*edge)
        moved = (latent.mean - held.mean) ** 2 + np.maximum(latent.variance - held.variance, 0)
        return held._replace(mean=latent.mean), moved

    def _stand_in(self, latent: Latent, rows: Encoded) -> tuple[Latent, Encoded]:
        """The stand-ins' predictions where they apply, and the rows without the levels so met."""
        mean, epistemic, aleatoric = np.array(latent)
        unknown = rows.unknown.copy()
        waiting = np.ones(len(mean), bool)
        for units, members in self.stand_ins:
            if len(new := np.flatnonzero(unknown[:, units[0]] & waiting)):
                own = members.run(self.encoder.as_new(rows.x[new], units)).latent
                mean[new] = own.mean
                aleatoric[new] = np.minimum(aleatoric[new], own.aleatoric)
                epistemic[new] = own.variance - aleatoric[new]
                unknown[new[:, None], units] = False
                waiting[new] = False
        return Latent(mean, epistemic, aleatoric), rows._replace(unknown=unknown)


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
