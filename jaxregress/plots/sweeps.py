"""Figures of a sweep's runs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from jaxregress.plots import canvas
from jaxregress.plots.canvas import BLUE, GREY

if TYPE_CHECKING:
    from jaxregress.training.results import SweepResult


def paired_differences(
    runs: "SweepResult", metric: str | None = None, *, ax: Axes | None = None, **baseline: Any
) -> Axes:
    """Each run minus its pair in a baseline setting, with the mean and its 95% interval.

    Args:
        runs: What `sweep` returned.
        metric: One of the names in `runs.metrics`; by default "nll", or "loss" if there is none.
        ax: Where to draw; by default on a new figure.
        **baseline: The setting to compare with, as for `runs.paired`.

    Returns:
        The axes.
    """
    estimate = runs.paired(metric, **baseline)
    title, differences = runs.differences(metric, **baseline)
    name, _, rest = title.partition(",")
    ax = canvas.axes(ax, "", f"{name.upper()},{rest}")
    ax.axhline(0, color=GREY, lw=1)
    labels: list[str] = []
    for index in np.ndindex(estimate.mean.shape):
        points = differences[(..., *index, slice(None))].compressed()
        if (
            points.any() or not len(points) or estimate.mean.size == 1
        ):  # all but the baseline itself
            at = len(labels)
            ax.plot(at + np.linspace(-0.2, 0, len(points)), points, ".", color=GREY, alpha=0.6)
            half_width = estimate.upper[index] - estimate.mean[index]
            ax.errorbar(at + 0.1, estimate.mean[index], half_width, fmt="o", color=BLUE, capsize=4)
            axes = zip(estimate.labels, index, strict=True)
            labels.append(
                "\n".join(f"{name} {values[i]}" for (name, values), i in axes if len(values) > 1)
            )
    ax.set_xticks(range(len(labels)), labels, parse_math=False)
    ax.set_xlim(-0.6, len(labels) - 0.4)
    return ax
