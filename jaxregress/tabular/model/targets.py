"""The scale on which a target is learnt."""

from typing import NamedTuple

import numpy as np

from jaxregress.predictive.cells import Cells
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.links import LogLink, RankLink
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shapes import Shape
from jaxregress.predictive.support import Support


class TargetScale(NamedTuple):
    """standard = (t - centre) / scale, where t is the support's open scale, or a link's of that."""

    centre: float
    scale: float
    link: LogLink | RankLink | None = None
    support: Support = Support()

    @property
    def is_logged(self) -> bool:
        """Whether the link is a logarithm."""
        return isinstance(self.link, LogLink)

    @property
    def convexity(self) -> float:
        """c, where the target goes as exp(c * standard); 0 if it does not."""
        return self.scale if self.is_logged else 0.0

    def cells(self, y: np.ndarray) -> Cells:
        """What each target says of its place on the standardised scale."""
        return Cells(*map(self.standardise, self.support.cells(y)))

    def standardise(self, opened: np.ndarray) -> np.ndarray:
        """Points of the open scale, as the members see them."""
        t = opened if self.link is None else self.link.latent(opened)
        return (t - self.centre) / self.scale

    def restore(self, standard: np.ndarray) -> np.ndarray:
        """The inverse of `standardise`."""
        t = self.centre + self.scale * standard
        return t if self.link is None else self.link.target(t)

    def log_stretch(self, opened: np.ndarray) -> np.ndarray:
        """log(dopened / dstandard), which turns an NLL on this scale into one on the open scale."""
        bend = np.zeros_like(opened) if self.link is None else self.link.log_slope(opened)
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
            support=self.support,
        )

    def without_link(self) -> "TargetScale":
        """The plain scale whose unit is this one's at its centre."""
        centre = float(self.restore(np.zeros(())))
        return TargetScale(centre, float(np.exp(self.log_stretch(np.array(centre)))))
