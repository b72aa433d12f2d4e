"""Train the nets: two committees, in the styles that the held-out rows prefer."""

import numpy as np

from jaxregress.tabular.fitting.committee import SMALL_ROWS, STAGES, Committee, Trainer
from jaxregress.tabular.fitting.folds import Folds
from jaxregress.tabular.fitting.trainable import Style

STIFF = Style(frequency=0.5, amplitude=0.1, learning_rate=1e-2, weight_decay=0.5)
SUPPLE = Style(frequency=0.5, amplitude=1.0, learning_rate=5e-3, weight_decay=0.05)
FINE = Style(frequency=2.0, amplitude=0.3, learning_rate=5e-3, weight_decay=0.05)

CLOSE = 0.03  # styles this close in held-out NLL are both kept, since they average well


def pair_with(trainer: Trainer, folds: Folds, first: Committee) -> list[Committee]:
    """A committee for each partition, starting from the first one's."""
    pair = retrain_the_loser(trainer, folds, [first, challenge_style(trainer, folds, first)])
    if not all(np.isfinite(committee.loss) for committee in pair):
        raise ValueError("training diverged; try a beta between 0 and 1, and less extreme weights")
    return pair


def challenge_style(trainer: Trainer, folds: Folds, first: Committee) -> Committee:
    """A committee of another style, on the second partition.

    A net that soon overfits needs more restraint; one that never does can take more detail.
    """
    overfits = np.argmin(first.losses) < STAGES // 2 or len(trainer.y) < SMALL_ROWS
    style = STIFF if overfits else FINE
    return trainer.train(style, first.scaled, folds.partitions[1], rival=first)


def retrain_the_loser(trainer: Trainer, folds: Folds, pair: list[Committee]) -> list[Committee]:
    """If one committee is clearly worse, try the other's style on its partition."""
    winner, loser = np.argsort([committee.loss for committee in pair])
    if not pair[loser].loss - pair[winner].loss > CLOSE:
        return pair
    again = trainer.train(pair[winner].style, pair[winner].scaled, folds.partitions[loser])
    kept = pair.copy()
    kept[loser] = min(pair[loser], again, key=lambda committee: committee.loss)
    return kept
