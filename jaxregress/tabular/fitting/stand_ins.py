"""Train nets for the new levels of a category that groups the rows: a shop, a person, a school.

The main nets know a group by its level, and often by its other columns too. Only nets that never
saw a group show how well a new one can be predicted, so these hold whole levels out.
"""

from typing import NamedTuple

import numpy as np

from jaxregress.tabular.fitting import assembly, inputs, levels
from jaxregress.tabular.fitting.committee import Scaled, Trainer
from jaxregress.tabular.fitting.doubts import Training
from jaxregress.tabular.fitting.folds import random_folds
from jaxregress.tabular.fitting.trainable import Style
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import StandIn

MOST_STAND_INS = 2  # each takes about as long as the main nets did
LEAST_LEVELS = 10  # fewer cannot both train and calibrate nets
LEAST_SHARE = 0.03  # of what the numbers leave must lie between the levels
_MOSTLY = 0.5


class Grouping(NamedTuple):
    """A category whose levels differ."""

    share: float  # of the variance, between its levels
    units: tuple[int, ...]  # its own, then those of the categories within it
    groups: np.ndarray  # each row's


def groupings(encoder: Encoder, rows: Training) -> list[Grouping]:
    """The categories that need a stand-in, the weightiest first."""
    codes = {
        unit: placed.category.codes(rows.table.columns[placed.category.position])
        for unit, placed in enumerate(encoder.layout, encoder.measures)
        if len(placed.category.levels) >= LEAST_LEVELS
    }
    if not codes:
        return []
    residuals = inputs.linear_residuals(rows.x[:, : encoder.measures], rows.standard)
    found = []
    for unit, own in codes.items():
        category = encoder.layout[unit - encoder.measures].category
        known = own < len(category.levels)
        share = levels.share_between(own[known], residuals[known])
        if (
            share > LEAST_SHARE
            and levels.shared_between_folds(own[known], rows.folds[known]) > _MOSTLY
        ):
            groups = np.where(known, own, len(category.levels) + np.arange(len(own)))
            within = [
                u
                for u in codes
                if u != unit and levels.shared_between_folds(codes[u], groups) < _MOSTLY
            ]
            found.append(Grouping(share, (unit, *within), groups))
    # A new school has new classes too, so the outer category must come first.
    found.sort(key=lambda each: (-len(each.units), -each.share))
    return found[:MOST_STAND_INS]


def train(
    encoder: Encoder,
    trainer: Trainer,
    grouping: Grouping,
    styles: list[Style],
    scaled: Scaled,
    rng: np.random.Generator,
) -> StandIn:
    """Two committees, on inputs of the main nets' width, so that they share their compilation."""
    blind = trainer.on(encoder.as_new(trainer.x, grouping.units))
    folds = random_folds(len(trainer.y), rng, grouping.groups)
    pair = [
        blind.train(style, scaled, splits)
        for style, splits in zip(styles, folds.partitions, strict=True)
    ]
    return StandIn(grouping.units, assembly.calibrated(blind, folds, pair).members)
