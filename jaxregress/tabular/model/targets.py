"""The scale on which a target is learnt."""

from typing import NamedTuple

import numpy as np

from jaxregress.predictive.latent import Latent
from jaxregress.predictive.links import LogLink
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shapes import Shape


class TargetScale(NamedTuple):
    """standard = (t - centre) / scale, where t is y itself unless there is a link."""

    centre: float
    scale: float
    link: LogLink | None = None

    @property
    def convexity(self) -> float:
        """c, where the target goes as exp(c * standard); 0 if it is linear."""
        return 0.0 if self.link is None else self.scale

    def standardise(self, y: np.ndarray) -> np.ndarray:
        """The targets as the nets see them."""
        t = y if self.link is None else self.link.latent(y)
        return (t - self.centre) / self.scale

    def restore(self, standard: np.ndarray) -> np.ndarray:
        """The inverse of `standardise`."""
        t = self.centre + self.scale * standard
        return t if self.link is None else self.link.target(t)

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dstandard), which turns an NLL on this scale into one in the target's units."""
        bend = np.zeros_like(y) if self.link is None else self.link.latent(y)
        return np.log(self.scale) + bend

    def marginal(self, latent: Latent, shape: Shape, bias: np.ndarray | float) -> Marginal:
        """The distribution in the target's units, with errors of this shape less their bias."""
        variance = latent.variance
        sd = np.sqrt(variance)
        return Marginal(
            location=self.centre + self.scale * (latent.mean - bias * sd),
            scale=self.scale * sd,
            epistemic_share=latent.epistemic / variance,
            shape=shape,
            link=self.link,
        )

    def without_link(self) -> "TargetScale":
        """The plain scale whose unit is this one's at its centre."""
        centre = float(self.restore(np.zeros(())))
        return TargetScale(centre, float(np.exp(self.log_stretch(np.array(centre)))))
