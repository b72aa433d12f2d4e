"""What was only inferred about a target gives way once its values stray from it.

That is its bounds, its steps, and a log scale that nobody asked for. Rows are counted from the end
of training, so that a stream may be cut anywhere.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxregress.predictive.support import Bound
from jaxregress.tabular.model.ensemble import Ensemble
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.tabular.model.tracking import Strays


class Kind(IntEnum):
    """What can give way. The first three are in the order of `Support.strays`."""

    LOW = 0
    HIGH = 1
    STEP = 2
    LOG = 3


class Stretch(NamedTuple):
    """Rows during which nothing gives way."""

    rows: slice
    after: Strays


def none() -> Strays:
    """The record of a model that has learnt no row."""
    never = np.full(len(Kind), np.inf)
    return Strays(0, 0, np.zeros(len(Kind)), np.zeros(len(Kind)), never, never)


def scale_after(ensemble: Ensemble, strays: Strays) -> TargetScale:
    """The scale and the support on which the model now adapts."""
    gone = strays.gone
    target = ensemble.target
    if not gone.any():
        return target
    support = target.support
    support = support._replace(
        low=Bound(-np.inf) if gone[Kind.LOW] else support.low,
        high=Bound(np.inf) if gone[Kind.HIGH] else support.high,
        step=0.0 if gone[Kind.STEP] else support.step,
    )
    return (target.without_link() if gone[Kind.LOG] else target)._replace(support=support)


def stretches(ensemble: Ensemble, strays: Strays, y: np.ndarray, delay: int) -> list[Stretch]:
    """Cut rows where something gives way.

    Args:
        ensemble: The trained model.
        strays: The record so far.
        y: The rows' targets; NaN where a row teaches nothing.
        delay: How many further rows are predicted before a target is known.
    """
    last = _pressed(ensemble, strays, y, delay)
    turns = np.unique(last.ends[(last.ends > strays.rows) & (last.ends <= strays.rows + len(y))])
    cuts = [*(turns - strays.rows).astype(int).tolist(), len(y)]
    return [
        Stretch(
            slice(start, end),
            last._replace(
                rows=strays.rows + end, known=strays.known + int(np.isfinite(y[:end]).sum())
            ),
        )
        for start, end in zip([0, *cuts], cuts, strict=False)
    ]


def _pressed(ensemble: Ensemble, strays: Strays, y: np.ndarray, delay: int) -> Strays:
    """Each stray adds to a pressure that leaks away. A code such as -999 counts only once."""
    rules = ensemble.rules
    if ensemble.target.support.is_plain and not rules.log_gives_way:
        return strays
    kinds = [*ensemble.target.support.strays(y), (y < 0, rules.log_gives_way)]
    pressure, at, values, ends = np.array(strays[2:])
    for kind, (outside, inferred) in enumerate(kinds):
        for position in np.flatnonzero(outside) if inferred and ends[kind] == np.inf else ():
            value = y[position]
            if value == values[kind] and not 0 <= value <= rules.highest_repeat:
                continue
            row = strays.rows + position
            pressure[kind] = 1 + pressure[kind] * rules.stray_memory ** (row - at[kind])
            at[kind] = row
            values[kind] = value
            if pressure[kind] >= rules.stray_limit:
                ends[kind] = row + 1 + delay
                break
    return strays._replace(pressure=pressure, at=at, values=values, ends=ends)


def draws(strays: Strays, y: np.ndarray) -> np.ndarray:
    """A uniform number for each known target, which depends only on how many came before it."""
    bits = (strays.known + np.isfinite(y).cumsum()).astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(32)) + 0.5) / 2**32
