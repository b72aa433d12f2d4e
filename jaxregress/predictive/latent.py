"""How any form of distribution is shifted and widened.

A form is a `Link`: a rising map from the target to a latent scale. On that scale a prediction is a
`Latent`, a centre and a spread. Adaptation and the doubt about unfamiliar rows change only that, so
the target's support, and the modes of a link, are kept.
"""

from typing import NamedTuple, Protocol

import numpy as np

_TAIL_FACTOR = 1.5  # the variance of the usual errors, over their squared scale


class Link(Protocol):
    """A form. Its arguments have the rows on their last axis."""

    def from_error(self, z: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The target at a standardised error."""

    def to_error(
        self, y: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `from_error`, -inf below the support; and log(dy / dz)."""


class Latent(NamedTuple):
    """Predictions on a latent scale, each (rows,). Variances are squared scales of the errors."""

    mean: np.ndarray
    epistemic: np.ndarray
    aleatoric: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The sum of the two parts."""
        return self.epistemic + self.aleatoric

    def shifted(self, by: np.ndarray) -> "Latent":
        """With the centre moved."""
        return self._replace(mean=self.mean + by)

    def widened(self, doubt: np.ndarray, convexity: float) -> "Latent":
        """With more epistemic variance. The `convexity` is c if the target goes as exp(c t)."""
        wider = self._replace(epistemic=self.epistemic + doubt)
        return wider.shifted(-rise(doubt, convexity)) if convexity else wider

    @classmethod
    def join(cls, parts: "list[Latent]") -> "Latent":
        """The rows of all the parts, in order."""
        return parts[0] if len(parts) == 1 else cls(*np.concatenate(parts, axis=1))


def rise(variance: np.ndarray, convexity: float) -> np.ndarray:
    """How far down to move a centre, so that more variance does not raise the target's mean.

    It grows only slowly once the variance is large, or the upper bound would fall with it.
    """
    return np.log1p(_TAIL_FACTOR * convexity**2 * variance) / (2 * convexity)
