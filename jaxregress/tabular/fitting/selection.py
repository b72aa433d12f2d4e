"""Choose one target's folds, scale and styles of net, all on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxregress.tabular.fitting import assembly, doubts, order, scales, stand_ins
from jaxregress.tabular.fitting.committee import SMALL_ROWS, STAGES, Committee, Options, Trainer
from jaxregress.tabular.fitting.folds import Folds, block_folds, random_folds
from jaxregress.tabular.fitting.inputs import fit_encoder
from jaxregress.tabular.fitting.trainable import Style
from jaxregress.tabular.model.adaptation import Labelled
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import Ensemble
from jaxregress.tabular.model.fitted import HeldOut
from jaxregress.tabular.model.targets import TargetScale

STIFF = Style(frequency=0.5, amplitude=0.1, learning_rate=1e-2, weight_decay=0.5)
SUPPLE = Style(frequency=0.5, amplitude=1.0, learning_rate=5e-3, weight_decay=0.05)
FINE = Style(frequency=2.0, amplitude=0.3, learning_rate=5e-3, weight_decay=0.05)

LOG_MARGIN = 0.01  # the log scale must beat the plain one by this much held-out NLL
CLOSE = 0.03  # styles this close in held-out NLL are both kept, since they average well
MAX_BIAS = 0.07  # the share of the total that the log scale's means may miss it by,
BIAS_STANDARD_ERRORS = 3.0  # unless chance explains the miss

MOST_STAGES = 5 * STAGES  # two committees settle the folds, one the scale, and two the styles


class Opening(NamedTuple):
    """The first committee, and what all later ones share with it."""

    folds: Folds
    encoder: Encoder
    trainer: Trainer
    committee: Committee


def fit_ensemble(
    data: Labelled, folds: Folds | None, options: Options, rng: np.random.Generator
) -> tuple[Ensemble, HeldOut]:
    """Train one target's ensemble.

    Args:
        data: Rows that all have a target and some weight.
        folds: The rows to hold out; None leaves that to the rows' order.
        options: The estimator's settings.
        rng: The source of all randomness.

    Returns:
        The ensemble, and its scores on the held-out rows.
    """
    candidates = scales.candidates(data.y, options.transform)
    folds, encoder, trainer, first = settle_folds(data, folds, candidates[-1], options, rng)
    if len(candidates) > 1:
        first = choose_scale(trainer, folds, first, candidates[0])
    pair = retrain_the_loser(trainer, folds, [first, challenge_style(trainer, folds, first)])
    if not all(np.isfinite(committee.loss) for committee in pair):
        raise ValueError("training diverged; try a beta between 0 and 1, and less extreme weights")

    assembled = assembly.assemble(trainer, folds, pair)
    y = data.y[first.rows]
    weights = data.weights[first.rows]
    if len(candidates) > 1 and first.target.link and misses_the_total(assembled.means, y, weights):
        del trainer  # it holds a copy of the inputs
        return fit_ensemble(data, folds, options._replace(transform=None), rng)

    training = doubts.Training(
        data.table, trainer.x, first.target.standardise(data.y), folds.labels
    )
    ensemble = assembly.complete(assembled, encoder, trainer, training, rng)
    for_new_levels = tuple(
        stand_ins.train(encoder, trainer, grouping, [STIFF, STIFF], first.target, rng)
        for grouping in stand_ins.groupings(encoder, training)
    )
    return replace(ensemble, stand_ins=for_new_levels), assembled.scores


def settle_folds(
    data: Labelled,
    folds: Folds | None,
    target: TargetScale,
    options: Options,
    rng: np.random.Generator,
) -> Opening:
    """Train the first committee, on the given folds or else on those that suit the rows' order."""

    def opening(folds: Folds) -> Opening:
        encoder, x = fit_encoder(data.table, data.y, folds.labels, ordered=folds.method == "blocks")
        weights = data.weights / data.weights.mean()
        trainer = Trainer(x, data.y, weights, encoder.continuous, options, rng)
        return Opening(folds, encoder, trainer, trainer.train(SUPPLE, target, folds.partitions[0]))

    if folds is not None:
        return opening(folds)
    if order.ordering_date(data.table) is None:
        copies = order.copies(data.table, data.y)
        trial = opening(random_folds(len(data.y), rng, copies))
        first = trial.committee
        standard = target.standardise(data.y)
        alike = copies is None and order.neighbours_alike(standard, first.rows, first.mean)
        if not alike or order.is_a_panel(data.table, standard):
            return trial
        del trial  # it holds a copy of the inputs
    return opening(block_folds(len(data.y), rng))


def choose_scale(
    trainer: Trainer, folds: Folds, logged: Committee, plain_scale: TargetScale
) -> Committee:
    """The committee on the log scale, if it clearly beats one on the plain scale."""
    plain = trainer.train(logged.style, plain_scale, folds.partitions[0], rival=logged)
    return plain if plain.loss < logged.loss + LOG_MARGIN else logged


def challenge_style(trainer: Trainer, folds: Folds, first: Committee) -> Committee:
    """A committee of another style, on the second partition.

    A net that soon overfits needs more restraint; one that never does can take more detail.
    """
    overfits = np.argmin(first.losses) < STAGES // 2 or len(trainer.y) < SMALL_ROWS
    style = STIFF if overfits else FINE
    return trainer.train(style, first.target, folds.partitions[1], rival=first)


def retrain_the_loser(trainer: Trainer, folds: Folds, pair: list[Committee]) -> list[Committee]:
    """If one committee is clearly worse, try the other's style on its partition."""
    winner, loser = np.argsort([committee.loss for committee in pair])
    if not pair[loser].loss - pair[winner].loss > CLOSE:
        return pair
    again = trainer.train(pair[winner].style, pair[winner].target, folds.partitions[loser])
    kept = pair.copy()
    kept[loser] = min(pair[loser], again, key=lambda committee: committee.loss)
    return kept


def misses_the_total(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the means are biased, as on the log scale if zeros stand apart from the rest."""
    errors = weights * (mean - y)
    allowed = max(MAX_BIAS * weights @ y, BIAS_STANDARD_ERRORS * np.linalg.norm(errors))
    return bool(abs(errors.sum()) > allowed)
