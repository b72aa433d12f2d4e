"""The links. A target without one is its own latent scale."""

from typing import NamedTuple

import numpy as np

from jaxregress.predictive.latent import Link


class LogLink(NamedTuple):
    """t = log(y + offset), up to a knee, past which y grows linearly with t.

    Exponentiating a heavy tail would leave no useful mean. Mass below y = 0 sits at 0.
    """

    offset: float
    knee_scales: float  # the knee lies this many scales above the location,
    knee_limit: float  # but no further than this

    def latent(self, y: np.ndarray) -> np.ndarray:
        """t, were there no knee. Below 0 it goes on linearly, so that such a target stays known."""
        return np.log(np.maximum(y, 0) + self.offset) + np.minimum(y, 0) / self.offset

    def target(self, t: np.ndarray) -> np.ndarray:
        """The inverse of `latent`."""
        zero = np.log(self.offset)
        return np.exp(np.maximum(t, zero)) + self.offset * (np.minimum(t - zero, 0) - 1)

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""
        t = location + scale * z
        bent = np.minimum(t, self._knee(location, scale))
        with np.errstate(invalid="ignore"):  # the quantile 0 is -inf - -inf
            return np.fmax(np.exp(bent) * (1 + (t - bent)) - self.offset, 0)

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        logged = self.latent(np.maximum(y, 0))
        bent = np.minimum(logged, self._knee(location, scale))
        z = (bent + np.expm1(logged - bent) - location) / scale
        return np.where(y < 0, -np.inf, z), np.log(scale) + bent

    def take(self, rows: slice) -> "LogLink":
        """All rows have the same link."""
        return self

    def _knee(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return location + np.minimum(self.knee_scales * scale, self.knee_limit)


class PartlyLinked(NamedTuple):
    """A link for some of the rows; the others have none."""

    link: Link
    linked: np.ndarray  # (rows,)

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""
        through = self.link.from_error(z, *self._harmless(location, scale))
        return np.where(self.linked, through, location + scale * z)

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error at y, and log(dy / derror)."""
        z, log_stretch = self.link.to_error(y, *self._harmless(location, scale))
        plain = (y - location) / scale
        return np.where(self.linked, z, plain), np.where(self.linked, log_stretch, np.log(scale))

    def take(self, rows: slice) -> "PartlyLinked":
        """The link of some of the rows."""
        return PartlyLinked(self.link.take(rows), self.linked[rows])

    def _harmless(self, location: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The other rows' figures are in the target's units, and could overflow in the link."""
        return np.where(self.linked, location, 0), np.where(self.linked, scale, 1)
