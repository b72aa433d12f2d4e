"""The member for small, smooth tables: a conjugate head on linear and kernel features."""

from typing import NamedTuple

import numpy as np

from jaxregress._runtime.threads import map_on_cores
from jaxregress.core import radial, sizes, xp_numpy
from jaxregress.predictive.latent import Latent

_TILE_ROWS = 256  # keeps a tile's kernel values in the cache


class Kernel(NamedTuple):
    """k(a, b) = smooth * (1 + r) exp(-r) + linear * a . b + level, where r = |rates * (a - b)|.

    The first term is Matern's 3/2. It fades far from the training rows, where the linear term
    carries a trend on.
    """

    rates: np.ndarray  # (inputs,): inverse lengths
    smooth: float
    linear: float
    level: float

    def __call__(self, x: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """(rows, centres)."""
        distance = np.sqrt(radial.squared_distances(xp_numpy, x * self.rates, centres * self.rates))
        matrix = np.exp(-distance)
        distance += 1
        matrix *= self.smooth * distance
        matrix += self.linear * x @ centres.T + self.level
        return matrix

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """k(row, row) for each row."""
        return self.smooth + self.linear * np.vecdot(x, x) + self.level


class KernelHead(NamedTuple):
    """A fitted head. Its weights are folded into one for each centre."""

    kernel: Kernel
    centres: np.ndarray  # (centres, inputs): some of the training rows
    weights: np.ndarray  # (centres,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The mean of each row."""
        centres = np.asarray(self.centres, float)

        def tile(rows: slice) -> np.ndarray:
            return self.kernel(np.asarray(x[rows], float), centres) @ self.weights

        return np.concatenate(map_on_cores(tile, sizes.chunks(len(x), _TILE_ROWS)))


class Blend(NamedTuple):
    """How the kernel head and the nets make one prediction.

    mean = nets + share * (head - nets) + offset * sd, and
    variance = level * (the nets' variance / typical) ** power + trust * (head - nets) ** 2.
    """

    share: float
    level: float
    typical: float
    power: float
    trust: float
    offset: float = 0.0

    def __call__(self, nets: Latent, head: np.ndarray) -> Latent:
        gap = head - nets.mean
        own = self.level * (nets.variance / self.typical) ** self.power
        aleatoric = own * nets.aleatoric / nets.variance
        epistemic = own * nets.epistemic / nets.variance + self.trust * gap**2
        mean = nets.mean + self.share * gap + self.offset * np.sqrt(epistemic + aleatoric)
        return Latent(mean, epistemic, aleatoric)

    def scaled(self, factor: float) -> "Blend":
        """With all variances multiplied, for nets whose own have been."""
        return self._replace(
            level=factor * self.level, typical=factor * self.typical, trust=factor * self.trust
        )
