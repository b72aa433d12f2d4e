"""The scale on which a target is learnt."""

from typing import NamedTuple

import numpy as np

from jaxregress.predictive.marginal import LogLink


class TargetScale(NamedTuple):
    """standard = (t - centre) / scale, where t is y itself unless there is a link."""

    centre: float
    scale: float
    link: LogLink | None = None

    def standardise(self, y: np.ndarray) -> np.ndarray:
        """The targets as the nets see them."""
        t = y if self.link is None else self.link.log(y)
        return (t - self.centre) / self.scale

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """log(dy / dstandard), which turns an NLL on this scale into one in the target's units."""
        return np.log(self.scale) + (np.zeros_like(y) if self.link is None else self.link.log(y))
