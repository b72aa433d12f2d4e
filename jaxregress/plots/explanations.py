"""Figures of the reasons for a model's predictions."""

import numpy as np
from matplotlib.axes import Axes

from jaxregress.plots import canvas
from jaxregress.plots.canvas import BLUE, ORANGE
from jaxregress.tabular.model.reasons import Explanation

MOST_BARS = 12
_BAR = 0.4
_LONGEST_NAME = 24


def importances(why: Explanation, *, label: str = "", ax: Axes | None = None) -> Axes:
    """How far the leading columns move the mean and the spread, on average.

    Args:
        why: What `explain` returned, for one target.
        label: The target's name, for the axis.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    why = _of_one_target(why)
    names = list(why.importances)[:MOST_BARS]
    ax = canvas.axes(ax, f"mean change in {label or 'the target'}", "")
    places = np.arange(len(names))
    for shift, shares, colour, name in (
        (-_BAR / 2, why.importances, BLUE, "mean"),
        (_BAR / 2, why.spread_importances, ORANGE, "spread"),
    ):
        ax.barh(places + shift, [shares[each] for each in names], _BAR, color=colour, label=name)
    ax.set_yticks(places, [name[:_LONGEST_NAME] for name in names], parse_math=False)
    ax.invert_yaxis()
    canvas.legend(ax)
    return ax


def effect(
    why: Explanation, column: str, *, coverage: float = 0.9, label: str = "", ax: Axes | None = None
) -> Axes:
    """The prediction for typical rows as one column changes, with its interval.

    Args:
        why: What `explain` returned, for one target.
        column: The column's name.
        coverage: Of the interval: 0.9 means 90%.
        label: The target's name, for the axis.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    values, mean, lower, upper = _of_one_target(why).effect(column, coverage)
    ax = canvas.axes(ax, column, label)
    band = f"{100 * coverage:g}% interval"
    if values.dtype == object or len(values) <= 2:
        order = mean.argsort() if values.dtype == object else np.arange(len(values))
        places = np.arange(len(order))
        ax.vlines(places, lower[order], upper[order], color=BLUE, alpha=0.3, lw=8, label=band)
        ax.plot(places, mean[order], "o", color=BLUE, label="mean")
        names = [
            ("(missing)" if value is None else str(value))[:_LONGEST_NAME]
            for value in values[order]
        ]
        ax.set_xticks(
            places, names, parse_math=False, rotation=30, ha="right", rotation_mode="anchor"
        )
        ax.margins(x=0.15)
    else:
        ax.fill_between(values, lower, upper, color=BLUE, alpha=0.25, lw=0, label=band)
        ax.plot(values, mean, color=BLUE, label="mean")
        canvas.label_dates(ax, values)
    canvas.legend(ax)
    return ax


def _of_one_target(why: Explanation) -> Explanation:
    first, *others = why.by_target()
    if others:
        raise ValueError("a plot shows one target; take one of `by_target()`")
    return first
