"""When a log scale gives way to negative targets, adaptation goes on on the plain scale.

The nets, and what they know, stay as they are.
"""

import numpy as np

from jaxregress.core import adaptive
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.support import Support
from jaxregress.tabular.model.ensemble import Ensemble


def plain_latent(ensemble: Ensemble, logged: Latent) -> Latent:
    """The same means, with about the same spread, on the plain scale."""
    plain = ensemble.target.without_link()
    opened = ensemble.target._replace(support=Support())
    mean = opened.marginal(logged, ensemble.shape, ensemble.bias).moments.mean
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
