"""One target's distribution for each row: a shape of errors, moved, scaled, linked and closed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from jaxregress.core import sizes
from jaxregress.predictive.latent import Link
from jaxregress.predictive.shapes import CHUNK_ROWS, Family, Shape
from jaxregress.predictive.support import Support

_LOG_STRAY_CHANCE = -14.0  # about a millionth: of a value that only an inference has ruled out
_LEAST_MASS = 1e-300
_CRPS_NODES = 1001  # within about a thousandth, even for whole numbers
_CRPS_ROWS = 64


class MeanAndVariance(NamedTuple):
    """Of each row."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Marginal:
    """t = location + scale * error. The link takes t to the open scale of the support."""

    location: np.ndarray  # (rows,)
    scale: np.ndarray
    epistemic_share: np.ndarray  # of the variance
    shape: Shape
    link: Link | None
    support: Support = field(default_factory=Support)

    def __len__(self) -> int:
        return len(self.location)

    def take(self, rows: slice | np.ndarray) -> Self:
        """Some of the rows."""
        return replace(
            self,
            location=self.location[rows],
            scale=self.scale[rows],
            epistemic_share=self.epistemic_share[rows],
            shape=self.shape.take(rows),
        )

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        """The log-probability of a pile or a step, else the log-density. The last axis is rows."""
        support = self.support
        if support.is_plain:
            return self._log_density(y)
        nearest = np.clip(support.rounded(y), support.low.value, support.high.value)
        low, high = support.cells(nearest)
        result = 0.0 if support.step else self._log_density(low) - support.log_squeeze(nearest)
        if support.is_discrete:
            mass = self.shape.mass(self._to_error(low)[0], self._to_error(high)[0])
            result = np.where(high > low, np.log(np.maximum(mass, _LEAST_MASS)), result)
        for strays, inferred in support.strays(y):
            result = np.where(strays, result + _LOG_STRAY_CHANCE if inferred else -np.inf, result)
        return np.where(np.isnan(y), np.nan, result)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """The probability of y or less."""
        support = self.support
        if support.is_plain:
            return self.shape.cdf(self._to_error(y)[0])
        y = support.floored(y)
        below = self.shape.cdf(self._to_error(support.cells(y).high)[0])
        return np.where(self._is_below(y), 0.0, np.where(y >= support.high.value, 1.0, below))

    def sf(self, y: np.ndarray) -> np.ndarray:
        """The probability of more than y, which keeps its precision far into the tail."""
        support = self.support
        y = support.floored(y)
        z, _ = self._to_error(support.cells(y).high)
        above = np.minimum(self.shape.mass(z, np.full_like(z, np.inf)), 1)
        return np.where(self._is_below(y), 1.0, np.where(y >= support.high.value, 0.0, above))

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|Y - y| - E|Y - Y'| / 2, summed over a fine grid of errors."""
        means, sds, nodes, *_ = self.shape.family
        grid = np.sinh(np.linspace(np.arcsinh(nodes[0]), np.arcsinh(nodes[-1]), _CRPS_NODES))
        fine = replace(self, shape=self.shape._replace(family=Family.of(means, sds, grid)))
        y = y + np.zeros(len(self))
        scores = []
        for rows in sizes.chunks(len(self), _CRPS_ROWS):
            some = fine.take(rows)
            masses = some.shape.node_masses
            levels = masses.cumsum(axis=-1) - masses / 2
            misses = y[..., rows, None] - some.at_error(grid[:, None]).T
            scores.append(2 * np.vecdot(misses * (levels - (misses < 0)), masses))
        return np.concatenate(scores, axis=-1)

    def chance_of(self, y: np.ndarray) -> np.ndarray:
        """The probability of exactly y: 0, but for a step, a pile, or a bound without a margin."""
        if self.support.is_plain:
            return np.zeros(np.broadcast_shapes(y.shape, self.location.shape))
        if self.support.step:
            return np.exp(self.log_prob(y))
        low, high = self.support.cells(y)
        at_bound = (y == self.support.low.value) | (y == self.support.high.value)
        jump = self.cdf(y) - self.cdf(np.nextafter(y, -np.inf))
        return np.where((high > low) | at_bound, jump, 0.0)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """The least value whose `cdf` reaches q."""
        return self.at_error(self.shape.quantile(q))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, (n, rows)."""
        return self.at_error(self.shape.sample((n, len(self)), rng))

    def at_error(self, z: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""
        opened = self._from_error(z)
        return opened if self.support.is_plain else self.support.close(opened)

    @cached_property
    def moments(self) -> MeanAndVariance:
        """In closed form or, through a link or a support, by quadrature."""
        if self.link is None and self.support.is_plain:
            mean = self.location + self.scale * self.shape.mean
            return MeanAndVariance(mean, self.scale**2 * self.shape.variance)
        parts = [self.take(rows)._integrated() for rows in sizes.chunks(len(self), CHUNK_ROWS)]
        return MeanAndVariance(*np.concatenate(parts, axis=1))

    def _integrated(self) -> MeanAndVariance:
        masses = self.shape.node_masses
        y = self.support.unrounded(self._from_error(self.shape.family.nodes[:, None]).T)
        within: np.ndarray | float = 0.0
        if self.support.step:
            y, within = self.support.rounded_on_average(y, np.gradient(y, axis=1))
        mean = np.vecdot(y, masses)
        variance = np.vecdot((y - mean[:, None]) ** 2 + within, masses)
        return MeanAndVariance(
            np.clip(mean, self.support.low.value, self.support.high.value), variance
        )

    def _is_below(self, y: np.ndarray) -> np.ndarray:
        low = self.support.low
        return y <= low.value if low.margin else y < low.value

    def _log_density(self, opened: np.ndarray) -> np.ndarray:
        z, log_stretch = self._to_error(opened)
        return np.where(z == -np.inf, z, self.shape.log_density(z) - log_stretch)

    def _from_error(self, z: np.ndarray) -> np.ndarray:
        if self.link is None:
            return self.location + self.scale * z
        return self.link.from_error(z, self.location, self.scale)

    def _to_error(self, opened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error at a point of the open scale, and log(dopened / derror)."""
        if self.link is None:
            return (opened - self.location) / self.scale, np.log(self.scale)
        return self.link.to_error(opened, self.location, self.scale)


@dataclass(frozen=True)
class Joined:
    """Rows of several forms, as from a stream in which a bound gave way, as one `Marginal`."""

    parts: tuple[Marginal, ...]
    owners: np.ndarray  # (rows,): the part that has each row. A part's rows keep their order

    @classmethod
    def of(cls, parts: list[Marginal]) -> "Marginal | Joined":
        """The rows of all the parts, in order."""
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return parts[0] if len(parts) == 1 else cls(tuple(parts), owners)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def epistemic_share(self) -> np.ndarray:
        return self._gathered([part.epistemic_share for part in self.parts])

    @property
    def moments(self) -> MeanAndVariance:
        return MeanAndVariance(*self._gathered([np.array(part.moments) for part in self.parts]))

    def take(self, rows: slice | np.ndarray) -> "Joined":
        owners = self.owners[rows]
        numbers = self._gathered([np.arange(len(part)) for part in self.parts])[rows]
        parts = (part.take(numbers[owners == at]) for at, part in enumerate(self.parts))
        return Joined(tuple(parts), owners)

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        return self._each(Marginal.log_prob, y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._each(Marginal.cdf, y)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return self._each(Marginal.sf, y)

    def crps(self, y: np.ndarray) -> np.ndarray:
        return self._each(Marginal.crps, y)

    def chance_of(self, y: np.ndarray) -> np.ndarray:
        return self._each(Marginal.chance_of, y)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self._each(Marginal.quantile, q)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._gathered([part.sample(n, rng) for part in self.parts])

    def _each(self, method: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        values = values + np.zeros(len(self))
        own = (values[..., self.owners == at] for at in range(len(self.parts)))
        return self._gathered(list(map(method, self.parts, own)))

    def _gathered(self, results: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(results, axis=-1)[..., self.owners.argsort(kind="stable").argsort()]
