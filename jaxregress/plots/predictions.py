"""Figures of predictions beside the actual values."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import special

from jaxregress import metrics
from jaxregress.core import sizes
from jaxregress.plots import canvas
from jaxregress.plots.canvas import BLUE, GREY, ORANGE

MAX_POINTS = 3000  # more would only blot the picture
_MOST_TRAVEL = 15.0  # of a line, up and down, in heights of its range
_Z95 = 1.96  # half the width of a standard normal's 95% interval
_WINDOWS = 10  # a moving window spans a tenth of the rows by default,
_MIN_WINDOW = 20  # but enough of them for a share to mean something


def bands(
    prediction: Any,
    y: ArrayLike,
    *,
    x: ArrayLike | None = None,
    coverage: float = 0.9,
    x_label: str = "",
    y_label: str = "",
    ax: Axes | None = None,
) -> Axes:
    """The mean and its interval along `x`, with the targets.

    Args:
        prediction: For one target: a `PredictiveDistribution`, a head's `Prediction`, a pair
            `(mean, std)`, or anything else with a `mean` and a `std`.
        y: The actual values, one for each row. Those that are NaN are left out.
        x: Each row's place on the horizontal axis; by default its rank by predicted mean.
        coverage: Of the intervals: 0.9 means 90%.
        x_label: The horizontal axis's name.
        y_label: The vertical axis's name.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    actual, mean, lower, upper = _columns(prediction, y, coverage)
    along = mean.argsort().argsort() if x is None else np.ravel(x)
    rows = along.argsort()[:: _stride(along)]
    ax = canvas.axes(ax, x_label, y_label)
    label = f"{100 * coverage:g}% interval"
    size = np.clip(60 / len(rows) ** 0.5, 1.2, 4)
    band = along[rows], lower[rows], upper[rows]
    # A line that zigzags would paint over the band, so each row then stands alone.
    jagged = abs(np.diff(mean[rows])).sum() > _MOST_TRAVEL * np.ptp(mean)
    if jagged:
        ax.vlines(*band, color=BLUE, alpha=0.3, lw=size, label=label)
    else:
        ax.fill_between(*band, color=BLUE, alpha=0.25, lw=0, label=label)
    ax.plot(along[rows], actual[rows], ".", color=GREY, ms=size, alpha=0.7, label="actual")
    ax.plot(along[rows], mean[rows], "." if jagged else "-", color=BLUE, ms=size / 2, label="mean")
    ax.set_ylim(canvas.limits(actual, lower, upper))
    canvas.label_dates(ax, along)
    canvas.legend(ax)
    return ax


def predicted_against_actual(
    prediction: Any, y: ArrayLike, *, coverage: float = 0.9, label: str = "", ax: Axes | None = None
) -> Axes:
    """Each row's mean against its target, marking those outside their interval.

    Args:
        prediction: For one target: a `PredictiveDistribution`, a head's `Prediction`, a pair
            `(mean, std)`, or anything else with a `mean` and a `std`.
        y: The actual values, one for each row. Those that are NaN are left out.
        coverage: Of the intervals: 0.9 means 90%.
        label: The target's name, for the axes.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    columns = _columns(prediction, y, coverage)
    actual, mean, lower, upper = columns[:, :: _stride(columns[0])]
    missed = (actual < lower) | (actual > upper)
    ax = canvas.axes(ax, f"predicted {label}", f"actual {label}")
    ax.plot(
        mean[~missed], actual[~missed], ".", color=BLUE, ms=3, alpha=0.5, label="inside interval"
    )
    ax.plot(mean[missed], actual[missed], ".", color=ORANGE, ms=4, label="outside")
    ax.axline((mean[0], mean[0]), slope=1, color=GREY, lw=1)
    ax.set_xlim(canvas.limits(mean))
    ax.set_ylim(canvas.limits(actual))
    canvas.legend(ax)
    return ax


def calibration(prediction: Any, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The coverage found against the coverage stated, with the range that chance allows.

    Args:
        prediction: For one target: a `PredictiveDistribution`, a head's `Prediction`, a pair
            `(mean, std)`, or anything else with a `mean` and a `std`.
        y: The actual values, one for each row. Those that are NaN are left out.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    actual = _columns(prediction, y, 0.5)[0]
    known = ~np.isnan(actual)
    stated = np.linspace(0, 1, 51)
    found = _covered(prediction, actual, stated[:, None])[:, known].mean(axis=1)
    chance = _Z95 * np.sqrt(stated * (1 - stated) / known.sum())
    ax = canvas.axes(ax, "stated coverage", "found coverage")
    ax.fill_between(
        stated, stated - chance, stated + chance, color=GREY, alpha=0.25, lw=0.5, label="calibrated"
    )
    ax.plot(stated, found, color=BLUE, label="model")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    canvas.legend(ax)
    return ax


def along_stream(
    prediction: Any,
    y: ArrayLike,
    *,
    coverage: float = 0.9,
    window: int | None = None,
    x: ArrayLike | None = None,
    x_label: str = "row",
    ax: Axes | None = None,
) -> Axes:
    """Coverage and RMSE over a moving window of rows.

    Args:
        prediction: For one target: a `PredictiveDistribution`, a head's `Prediction`, a pair
            `(mean, std)`, or anything else with a `mean` and a `std`.
        y: The actual values, one for each row. Those that are NaN are left out.
        coverage: Of the intervals: 0.9 means 90%.
        window: The rows in the window; by default a tenth of them.
        x: Each row's place on the horizontal axis, such as its date; by default its number.
        x_label: That axis's name.
        ax: Where to draw; by default on a new figure.

    Returns:
        The axes.
    """
    columns = _columns(prediction, y, coverage)
    along = np.arange(columns.shape[1]) if x is None else np.ravel(x)
    rows = along.argsort(kind="stable")
    rows = rows[~np.isnan(columns[0, rows])]
    actual, mean, *_ = columns[:, rows]
    size = min(window or max(len(rows) // _WINDOWS, _MIN_WINDOW), len(rows))

    def moving(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = np.concatenate([[0], values.cumsum()])
        means = (sums[size:] - sums[:-size]) / size
        return along[rows[size // 2 :][: len(means) : _stride(rows)]], means[:: _stride(rows)]

    ax = canvas.axes(ax, x_label, f"coverage of {size:,} rows at a time")
    ax.axhline(coverage, color=BLUE, lw=1, ls=":")
    ax.plot(*moving(_covered(prediction, columns[0], coverage)[rows]), color=BLUE)
    ax.set_ylim(0, 1.02)
    ax.yaxis.label.set_color(BLUE)
    where, squared = moving((actual - mean) ** 2)
    errors = ax.twinx()
    errors.plot(where, np.sqrt(squared), color=ORANGE, lw=1)
    errors.set_ylim(0, 2 * np.sqrt(squared.max()) or 1)
    errors.set_ylabel("RMSE", color=ORANGE)
    canvas.label_dates(ax, along)
    errors.spines["top"].set_visible(False)
    return ax


def _named(prediction: Any) -> Any:
    """A pair `(mean, std)` as an object with those attributes; any other prediction as it is."""
    if hasattr(prediction, "mean"):
        return prediction
    mean, std = prediction
    return SimpleNamespace(mean=mean, std=std)


def _columns(prediction: Any, y: ArrayLike, coverage: float) -> np.ndarray:
    """The rows' targets, means, and lower and upper bounds."""
    prediction = _named(prediction)
    mean = np.asarray(prediction.mean)
    if not 0 < len(mean) == mean.size == np.size(y):
        raise ValueError(
            f"a plot shows one target of one or more rows; the prediction has shape {mean.shape} "
            f"and y has {np.shape(y)}"
        )
    if hasattr(prediction, "interval"):
        bounds = prediction.interval(coverage)
    else:
        bounds = metrics.interval(mean, np.asarray(prediction.std), coverage)
    return np.array([np.ravel(values) for values in (y, mean, *bounds)], float)


def _covered(prediction: Any, actual: np.ndarray, coverage: ArrayLike) -> np.ndarray:
    """How much of each target the central interval holds, allowing for ties."""
    prediction = _named(prediction)
    if hasattr(prediction, "covered"):
        return prediction.by_target()[0].covered(actual, coverage)
    if hasattr(prediction, "cdf"):
        ranks = np.ravel(prediction.cdf(actual.reshape(prediction.mean.shape)))
    else:
        ranks = special.ndtr((actual - np.ravel(prediction.mean)) / np.ravel(prediction.std))
    return abs(2 * ranks - 1) <= coverage


def _stride(values: np.ndarray) -> int:
    return sizes.divide_up(len(values), MAX_POINTS)
