"""A log scale that the data only suggested gives way once the targets really go below 0.

Adaptation then goes on on the plain scale. The nets, and what they know, stay as they are.
"""

import numpy as np

from jaxregress.core import adaptive
from jaxregress.predictive.latent import Latent
from jaxregress.tabular.model.ensemble import Ensemble
from jaxregress.tabular.model.targets import TargetScale

_ROUNDING = 1e-9  # a target that has been standardised and restored differs by less, relatively


def has_crossed(ensemble: Ensemble, negatives: tuple[float, ...]) -> bool:
    """Whether these different negative targets have ended the log scale."""
    return 0 < ensemble.rules.crossings <= len(negatives)


def scale_after(ensemble: Ensemble, negatives: tuple[float, ...]) -> TargetScale:
    """The scale on which the model adapts, once it has learnt these negative targets."""
    return ensemble.target.without_link() if has_crossed(ensemble, negatives) else ensemble.target


def find(
    ensemble: Ensemble, negatives: tuple[float, ...], y: np.ndarray
) -> tuple[tuple[float, ...], int | None]:
    """Look through targets as they are learnt. A code such as -999 counts once, however often.

    Returns:
        The different negative targets so far, and the position of the one that ends the log scale.
    """
    for position in np.flatnonzero(y < 0):
        if not np.isclose(y[position], negatives, rtol=_ROUNDING, atol=0).any():
            negatives = (*negatives, float(y[position]))
        if has_crossed(ensemble, negatives):
            return negatives, int(position)
    return negatives, None


def plain_latent(ensemble: Ensemble, logged: Latent) -> Latent:
    """The same means, with about the same spread, on the plain scale."""
    plain = ensemble.target.without_link()
    mean = ensemble.target.marginal(logged, ensemble.shape, ensemble.bias).moments.mean
    stretch = np.exp(2 * ensemble.target.log_stretch(mean)) / plain.scale**2
    return Latent(plain.standardise(mean), stretch * logged.epistemic, stretch * logged.aleatoric)


def plain_head(ensemble: Ensemble, logged: adaptive.State, fresh: adaptive.State) -> adaptive.State:
    """A fresh head that takes over the other's corrections, and its rows that wait."""
    waiting = logged.waiting
    with np.errstate(all="ignore"):  # rows that teach nothing may hold anything
        variance = logged.constants.t_scale / waiting.precisions
        frozen = plain_latent(ensemble, Latent(waiting.offsets, 0 * variance, variance))
        waiting = waiting._replace(
            offsets=frozen.mean,
            targets=ensemble.target.without_link().standardise(
                ensemble.target.restore(waiting.targets)
            ),
            precisions=logged.constants.t_scale / frozen.variance,
        )
    level = ensemble.target.convexity * logged.weights[:, -2:-1]  # each filter's intercept
    shrink = np.divide(np.expm1(level), level, np.ones_like(level), where=level < 0)
    return fresh._replace(
        weights=shrink * logged.weights,
        record=0 * fresh.record,
        rows=logged.rows,
        pace=logged.pace,
        waiting=waiting,
    )
