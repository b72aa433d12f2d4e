"""From the frozen prediction and the head's answer to each row's distribution."""

from typing import NamedTuple

import numpy as np

from jaxregress._runtime.threads import map_on_cores
from jaxregress.core import adaptive, sizes, xp_numpy
from jaxregress.core.adaptive import Questions
from jaxregress.core.head import Prediction
from jaxregress.predictive.latent import Latent, rise
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shapes import Shape
from jaxregress.predictive.sharing import Sharing
from jaxregress.predictive.tilts import tilted
from jaxregress.tabular.model import doubt, strays
from jaxregress.tabular.model.ensemble import Ensemble, Frozen
from jaxregress.tabular.model.tracking import Adaptation, Backtest

_BLENDS = 8  # shapes are blended in this many steps, so that rows share a few and their quantiles


class Corrected(NamedTuple):
    """Some rows' predictions, before their shapes are blended with that of doubt."""

    latent: Latent
    doubt_share: np.ndarray  # (rows,): of the variance
    shapes: np.ndarray  # (shapes, components)
    kinds: np.ndarray  # (rows,): which of those each row has
    leanings: np.ndarray
    sources: np.ndarray


def precisions(head: adaptive.State, frozen: Latent) -> np.ndarray:
    """The ensemble's variances are squared scales of Student's t; the head's are Gaussian."""
    return head.constants.t_scale / frozen.variance


def uncorrected(ensemble: Ensemble, frozen: Frozen) -> Corrected:
    """The prediction of a model that has learnt no row since training."""
    widened = _widened(
        ensemble, frozen.latent, frozen.doubt_share, frozen.late, ensemble.target.convexity
    )
    kinds = np.zeros(len(frozen.late), np.intp)
    return Corrected(
        *widened,
        *_shapes(frozen, ensemble.shape.weights[None], kinds),
        frozen.leanings,
        frozen.sources,
    )


def ask(ensemble: Ensemble, state: Adaptation, frozen: Frozen, horizons: np.ndarray) -> Corrected:
    """An adapted model's prediction, at these horizons."""
    head = state.head
    horizons = np.maximum(horizons, 1)
    asked = Questions(
        frozen.features, frozen.latent.mean, precisions(head, frozen.latent), horizons
    )

    def ask_tile(rows: slice) -> Prediction:
        return adaptive.predict(xp_numpy, head, Questions(*(array[rows] for array in asked)))

    tiles = map_on_cores(ask_tile, sizes.chunks(len(horizons), adaptive.TILE_ROWS))
    answer = tiles[0] if len(tiles) == 1 else Prediction(*np.concatenate(tiles, axis=1))
    rungs = adaptive.nearest_rung(head.constants, horizons)
    return Corrected(
        *_corrected(ensemble, state, frozen, answer, horizons),
        *_shapes(frozen, state.shape_weights, rungs),
        frozen.leanings,
        frozen.sources,
    )


def replay(
    ensemble: Ensemble, state: Adaptation, frozen: Frozen, backtest: Backtest, learnt_before: int
) -> Corrected:
    """What `ask` would have said of each row of a stream; `uncorrected`, until one is learnt."""
    rows = len(frozen.late)
    horizons = np.full(rows, state.head.delay + 1.0)
    latent, share = _corrected(ensemble, state, frozen, backtest.answer, horizons)
    if not learnt_before:
        adapted = backtest.learnt.cumsum() > backtest.learnt
        first = uncorrected(ensemble, frozen)
        latent = Latent(*np.where(adapted, latent, first.latent))
        share = np.where(adapted, share, first.doubt_share)
    return Corrected(
        latent,
        share,
        *_shapes(frozen, backtest.shape_weights, np.arange(rows)),
        frozen.leanings,
        frozen.sources,
    )


def marginal(ensemble: Ensemble, state: Adaptation, parts: list[Corrected]) -> Marginal:
    """The rows' distribution. The more of a row's variance is doubt, the more it has that shape."""
    shape = Shape.join([Shape(ensemble.shape.family, part.shapes, part.kinds) for part in parts])
    steps = np.rint(_BLENDS * np.concatenate([part.doubt_share for part in parts])).astype(np.intp)
    bias: np.ndarray | float = ensemble.bias
    if shape.kinds is not None and steps.any():
        pairs, kinds = np.unique(shape.kinds * (_BLENDS + 1) + steps, return_inverse=True)
        own, step = np.divmod(pairs, _BLENDS + 1)
        weights = shape.weights[own]
        weights += step[:, None] / _BLENDS * (ensemble.doubt.shape_weights - weights)
        shape = Shape(shape.family, weights, kinds)
        doubt_bias = ensemble.doubt.shape_weights @ shape.family.means if ensemble.bias else 0.0
        bias = ensemble.bias + steps / _BLENDS * (doubt_bias - ensemble.bias)
    latent = Latent.join([part.latent for part in parts])
    return strays.scale_after(ensemble, state.strays).marginal(latent, shape.compact(), bias)


def sharing(ensemble: Ensemble, parts: list[Corrected], horizons: np.ndarray) -> Sharing:
    """What the rows' errors have in common, if they are consecutive."""
    return Sharing(
        leanings=np.concatenate([part.leanings for part in parts]),
        doubt_share=np.concatenate([part.doubt_share for part in parts]),
        sources=np.concatenate([part.sources for part in parts]),
        places=np.arange(len(horizons), dtype=float),
        horizons=horizons,
        memory=ensemble.memory,
    )


def _shapes(frozen: Frozen, shapes: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These shapes and kinds, or each row's own if the model tilts them."""
    if frozen.tilts is None:
        return shapes, kinds
    return tilted(shapes[kinds], frozen.tilts), np.arange(len(kinds))


def _corrected(
    ensemble: Ensemble, state: Adaptation, frozen: Frozen, answer: Prediction, horizons: np.ndarray
) -> tuple[Latent, np.ndarray]:
    """The head's noise stands for all the frozen variance, so it keeps that variance's split."""
    epistemic = state.head.constants.t_scale * answer.epistemic_variance
    noise = state.head.constants.t_scale * answer.aleatoric_variance
    share = frozen.latent.epistemic / frozen.latent.variance
    latent = Latent(answer.mean, epistemic + share * noise, (1 - share) * noise)
    if convexity := strays.scale_after(ensemble, state.strays).convexity:
        wider = np.maximum(latent.variance - frozen.latent.variance, 0)
        latent = latent.shifted(-ensemble.rules.mean_keeping * rise(wider, convexity))
    trend = (ensemble.doubt.drift * (horizons - 1)) ** 2
    return _widened(ensemble, latent, frozen.doubt_share, trend, convexity)


def _widened(
    ensemble: Ensemble, latent: Latent, share: np.ndarray, more: np.ndarray, convexity: float
) -> tuple[Latent, np.ndarray]:
    """The prediction with more doubt, and the share of its variance that is then doubt."""
    if not more.any():
        return latent, share
    wider = latent.widened(doubt.bounded(ensemble.doubt, more, convexity), convexity)
    return wider, 1 - (1 - share) * latent.variance / wider.variance
