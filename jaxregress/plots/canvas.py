"""What all the figures share: colours, axes and legends."""

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#1f6fb2", "#d95f02", "#555555"

_USUAL = 0.01  # this share of the rows at each end may be cut off,
_FLATTENING = 0.5  # if they would stretch the axis by more than this share of its length
_MARGIN = 0.05


def axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    """These axes or new ones, labelled."""
    if ax is None:
        from matplotlib import pyplot  # it starts a backend, which a given `ax` does not need

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x_label, parse_math=False, usetex=False)  # names are text, never markup
    ax.set_ylabel(y_label, parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes) -> None:
    """In one line above the axes, where it hides no data."""
    ax.legend(
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        borderaxespad=0,
        fontsize="small",
    )


def label_dates(ax: Axes, x: np.ndarray) -> None:
    """If these are dates, give the horizontal axis few and short labels."""
    if x.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def limits(*values: np.ndarray) -> tuple[float, float] | None:
    """Limits without the few wild values that would flatten the rest; None if there are none."""
    known = [each[np.isfinite(each)] for each in values if np.isfinite(each).any()]
    ends = np.array([np.quantile(each, [_USUAL, 1 - _USUAL], method="nearest") for each in known])
    low, high = ends[:, 0].min(), ends[:, 1].max()
    least, most = min(map(np.min, known)), max(map(np.max, known))
    room = _FLATTENING * (high - low)
    if not room or (least >= low - room and most <= high + room):
        return None
    low, high = max(least, low - room), min(most, high + room)
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)
