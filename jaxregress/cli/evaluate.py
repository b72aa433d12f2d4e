"""`jaxregress evaluate`: score a model, over all rows and in parts, and judge it."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxregress.cli import datasets, output, verdict
from jaxregress.core import checks
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.tables.names import level
from jaxregress.tables.raw import spell
from jaxregress.tabular.model.fitted import Model
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.scoring import details, scorer

MAX_GROUPS = 30  # more lines than fit on a screen would not be read
BINS = 8
PARTS = 4  # by predicted size, and over time


def run(options: Namespace) -> None:
    """Run the command."""
    checks.probability("--coverage", options.coverage)
    output.check_plot(options.plot, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(options.coverage):
        output.warn(caution)
    data = datasets.for_model(options, model.model_, model.commands_.time, options.by)
    predictions = model.predict_distribution(data.features, options.horizon).by_target()
    blamed = Counter(model.unfamiliar(data.features).column)
    output.warn_unfamiliar(blamed)
    times = _times(model.model_, data)
    groups = {} if data.extra is None else _groups(data.extra)
    targets = [
        (name, predicted, y)
        for name, predicted, y in zip(
            model.target_names_, predictions, data.targets.columns, strict=True
        )
        if not np.isnan(y).all()
    ]
    report = {}
    for name, predicted, y in targets:
        scores = _scores(predicted, y, options.coverage, groups, times)
        unfamiliar = 1 - blamed[None] / len(y)
        judged = verdict.judge(scores, options.coverage, unfamiliar, ordered=times is not None)
        report[name] = scores | judged._asdict()
    if options.json:
        output.print_json(
            output.row_counts(data) | {"stated_coverage": options.coverage, "scores": report}
        )
    else:
        output.print_rows_used(output.row_counts(data))
        for name, scores in report.items():
            _print(name, scores, options.coverage)
    if options.plot:
        with output.figure(options.plot, 11, 7 * len(targets)) as figure:
            panels = figure.subfigures(len(targets), squeeze=False)[:, 0]
            for panel, target in zip(panels, targets, strict=True):
                _draw(panel, data, times, options.coverage, *target)


def _times(model: Model, data: datasets.Dataset) -> np.ndarray | None:
    """Each row's time or, for a model of rows in order, its number; else None."""
    if model.clock and not np.isnan(times := data.features.columns[model.clock.position]).any():
        return times
    in_order = data.time or model.rows_seen or model.targets[0].held_out.folds == "blocks"
    return np.arange(1, data.features.rows + 1) if in_order else None


def _scores(
    predicted: PredictiveDistribution,
    y: np.ndarray,
    coverage: float,
    groups: dict[str, np.ndarray],
    times: np.ndarray | None,
) -> dict[str, Any]:
    score = scorer(predicted, y, coverage)

    def each(masks: dict[str, np.ndarray]) -> dict[str, Any]:
        with_targets = {label: rows for label, rows in masks.items() if (rows & ~np.isnan(y)).any()}
        return {
            label: verdict.marked(score(rows), coverage) for label, rows in with_targets.items()
        }

    enough = len(y) >= PARTS * verdict.LEAST_ROWS
    by_size = _ranges(predicted.mean, PARTS, "predicted ", "{:.3g}".format) if enough else {}
    prefix = "rows " if times is not None and times.dtype.kind == "i" else ""
    over_time = _ranges(times, PARTS, prefix) if enough and times is not None else {}
    parts = {"groups": each(groups), "by_size": each(by_size), "over_time": each(over_time)}
    return verdict.marked(score(), coverage) | details(predicted, y, coverage) | parts


def _print(name: str, scores: dict[str, Any], coverage: float) -> None:
    parts = [item for part in ("groups", "by_size", "over_time") for item in scores[part].items()]
    print()
    output.print_scores(name, [("all rows", scores), *parts], coverage)
    side = "high" if scores["bias"] > 0 else "low"
    gain = f"{abs(scores['gain']):.0%} {'better' if scores['gain'] >= 0 else 'worse'}"
    print(f"\nBias: on average the predictions are {abs(scores['bias']):.4g} too {side}.")
    print(
        f"Misses: {scores['below']:.1%} below the interval and {scores['above']:.1%} above it; "
        f"each should be about {(1 - coverage) / 2:.1%}."
    )
    print(f"CRPS: {scores['crps']:.4g}, which is {gain} than predicting without any inputs.")
    print(f"\n{scores['summary']}\nNext: {scores['next_step']}")


def _groups(column: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of rows: each common label, each of a few values, or ranges of about equal size."""
    if column.dtype == object:
        keys = np.array([level(value) for value in column], object)
        common = [key for key, _ in Counter(keys).most_common(MAX_GROUPS) if key]
        groups = {key: keys == key for key in sorted(common)}
        missing = keys == ""
        groups["(others)"] = ~np.any([missing, *groups.values()], axis=0)
        return groups | {"(missing)": missing}
    missing = np.isnan(column)
    parts = BINS if len(np.unique(column[~missing])) > MAX_GROUPS else None
    return _ranges(column, parts) | {"(missing)": missing}


def _ranges(
    column: np.ndarray, parts: int | None, prefix: str = "", spelt: Callable[[Any], Any] = spell
) -> dict[str, np.ndarray]:
    """Masks of about so many equal ranges of a column; with None, of each of its values."""
    present = np.sort(column[~np.isnan(column)])
    starts = np.unique(
        present if parts is None else present[np.arange(parts) * len(present) // parts]
    )
    bins = np.searchsorted(starts, column, side="right") - 1
    ranges: dict[str, np.ndarray] = {}
    for number in range(len(starts)):
        rows = (bins == number) & ~np.isnan(column)
        ends = np.unique([column[rows].min(), column[rows].max()])
        label = prefix + " to ".join(str(spelt(end)) for end in ends.tolist())
        ranges[label] = rows | ranges.get(label, False)
    return ranges


def _draw(
    panel: Any,
    data: datasets.Dataset,
    times: np.ndarray | None,
    coverage: float,
    name: str,
    predicted: PredictiveDistribution,
    y: np.ndarray,
) -> None:
    from jaxregress import plots

    axes = panel.subplots(2, 2).ravel()
    features = data.features
    x, x_label = None, "rows, by predicted mean"
    if features.schema.kinds in (("number",), ("date",)):
        x, x_label = features.columns[0], features.schema.names[0]
    elif times is not None and times.dtype.kind == "M":
        x, x_label = times, ""
    plots.bands(predicted, y, x=x, coverage=coverage, x_label=x_label, y_label=name, ax=axes[0])
    plots.predicted_against_actual(predicted, y, coverage=coverage, label=name, ax=axes[1])
    plots.calibration(predicted, y, ax=axes[2])
    if times is None:
        plots.along_stream(
            predicted,
            y,
            x=predicted.mean,
            x_label=f"predicted {name}",
            coverage=coverage,
            ax=axes[3],
        )
    else:
        plots.along_stream(
            predicted,
            y,
            x=times,
            x_label="" if times.dtype.kind == "M" else "row",
            coverage=coverage,
            ax=axes[3],
        )
