"""Choose one target's folds and scale, and train its members, all on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxregress.predictive.support import Support
from jaxregress.tabular.fitting import assembly, doubts, kernels, order, scales, stand_ins, styles
from jaxregress.tabular.fitting.committee import STAGES, Committee, Options, Scaled, Trainer
from jaxregress.tabular.fitting.folds import Folds, block_folds, random_folds
from jaxregress.tabular.fitting.inputs import fit_encoder
from jaxregress.tabular.fitting.styles import STIFF, SUPPLE
from jaxregress.tabular.model.adaptation import Labelled
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import Ensemble
from jaxregress.tabular.model.fitted import HeldOut
from jaxregress.tabular.model.targets import TargetScale

SIMPLER_BY = 0.01  # a scale must beat a simpler one's held-out score by this much

MOST_STAGES = 6 * STAGES  # two committees settle the folds, two the scale, and two the styles


class Trial(NamedTuple):
    """Both kinds of member on one scale: the kernel head, and a first committee of nets."""

    head: kernels.Fitted
    committee: Committee


class Opening(NamedTuple):
    """The first trial, and what all later ones share with it."""

    folds: Folds
    encoder: Encoder
    trainer: Trainer
    trial: Trial


def fit_ensemble(
    data: Labelled,
    support: Support,
    folds: Folds | None,
    options: Options,
    rng: np.random.Generator,
) -> tuple[Ensemble, HeldOut]:
    """Train one target's ensemble.

    On each scale the members are blended, and the scale whose blend scores best is completed.

    Args:
        data: Rows that all have a target and some weight.
        support: The values that the target can take.
        folds: The rows to hold out; None leaves that to the rows' order.
        options: The estimator's settings.
        rng: The source of all randomness.

    Returns:
        The ensemble, and its scores on the held-out rows.
    """
    *simpler, last = scales.candidates(data.y, support, options.transform)
    folds, encoder, trainer, best = settle_folds(data, folds, last, options, rng)
    if simpler:
        trials = [
            try_scale(trainer, encoder, folds, target, best.committee, rng) for target in simpler
        ]
        trials.append(best)
        scores = [assembly.score(trainer, *trial) for trial in trials]
        best = trials[np.argmin(scores + SIMPLER_BY * np.arange(len(scores)))]
    pair = styles.pair_with(trainer, folds, best.committee)
    assembled = assembly.assemble(trainer, folds, pair, best.head, rng)

    scaled = best.committee.scaled
    training = doubts.Training(data.table, trainer.x, scaled.values, folds.labels)
    ensemble = assembly.complete(assembled, encoder, trainer, training, rng)
    for_new_levels = tuple(
        stand_ins.train(encoder, trainer, grouping, [STIFF, STIFF], scaled, rng)
        for grouping in stand_ins.groupings(encoder, training)
    )
    return replace(ensemble, stand_ins=for_new_levels), assembled.scores


def try_scale(
    trainer: Trainer,
    encoder: Encoder,
    folds: Folds,
    target: TargetScale,
    rival: Committee | None,
    rng: np.random.Generator,
) -> Trial:
    """Fit the kernel head, and then nets to the values that it draws within the targets' cells."""
    cells = target.cells(trainer.y)
    splits = folds.partitions[0]
    # Along slow measures of time, a kernel would learn each passing swing, and repeat it later.
    unused = encoder.slow_measures() if folds.method == "blocks" else []
    head = kernels.fit(trainer.x, cells, trainer.weights, splits, unused, rng.spawn(1)[0])
    rival = None if cells.hidden.any() else rival  # drawn values differ from scale to scale
    return Trial(head, trainer.train(SUPPLE, Scaled(target, cells, head.values), splits, rival))


def settle_folds(
    data: Labelled,
    folds: Folds | None,
    target: TargetScale,
    options: Options,
    rng: np.random.Generator,
) -> Opening:
    """Make the first trial, on the given folds or else on those that suit the rows' order."""

    def opening(folds: Folds) -> Opening:
        encoder, x = fit_encoder(data.table, data.y, folds.labels, ordered=folds.method == "blocks")
        weights = data.weights / data.weights.mean()
        trainer = Trainer(x, data.y, weights, encoder.continuous, options, rng)
        return Opening(
            folds, encoder, trainer, try_scale(trainer, encoder, folds, target, None, rng)
        )

    if folds is not None:
        return opening(folds)
    if order.ordering_date(data.table) is None:
        copies = order.copies(data.table, data.y)
        at_random = opening(random_folds(len(data.y), rng, copies))
        first = at_random.trial.committee
        standard = target.standardise(target.support.middles(data.y))
        predicted = np.clip(first.mean, standard.min(), standard.max())
        alike = copies is None and order.neighbours_alike(standard, first.rows, predicted)
        if not alike or order.is_a_panel(data.table, standard):
            return at_random
        del at_random  # it holds a copy of the inputs
    return opening(block_folds(len(data.y), rng))
