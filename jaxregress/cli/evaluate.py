"""`jaxregress evaluate`: score a model, over all rows and by group."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from jaxregress.cli import datasets, output
from jaxregress.core import checks
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.tables.names import level
from jaxregress.tables.raw import spell
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.scoring import scorer

MAX_GROUPS = 30  # more lines than fit on a screen would not be read
BINS = 8
_MATTERS = 0.2  # coverage is marked if it is off by this share of the stated misses,
_CHANCE = 0.005  # and chance would put it so far off this rarely


def run(options: Namespace) -> None:
    checks.probability("--coverage", options.coverage)
    output.check_plot(options.plot, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(options.coverage):
        output.warn(caution)
    data = datasets.for_model(options, model.model_, model.commands_.time, options.by)
    predictions = model.predict_distribution(data.features, options.horizon).by_target()
    output.warn_unfamiliar(Counter(model.unfamiliar(data.features).column))
    groups = {} if data.extra is None else _groups(data.extra)
    report = {}
    for name, predicted, y in zip(
        model.target_names_, predictions, data.targets.columns, strict=True
    ):
        score = scorer(predicted, y, options.coverage)
        by_group = {
            label: score(rows) for label, rows in groups.items() if (rows & ~np.isnan(y)).any()
        }
        by_group = {label: _judged(scores, options.coverage) for label, scores in by_group.items()}
        report[name] = _judged(score(), options.coverage) | {"groups": by_group}
    if options.json:
        output.print_json(
            output.row_counts(data) | {"stated_coverage": options.coverage, "scores": report}
        )
    else:
        output.print_rows_used(output.row_counts(data))
        for name, scores in report.items():
            print()
            output.print_scores(
                name, [("all rows", scores), *scores["groups"].items()], options.coverage
            )
    if options.plot:
        with output.figure(options.plot, 10, 6.4 * len(predictions)) as figure:
            panels = figure.subfigures(len(predictions), squeeze=False)[:, 0]
            for i, name in enumerate(report):
                y = data.targets.columns[i]
                _draw(panels[i], data, options.coverage, name, predictions[i], y)


def _judged(scores: dict[str, Any], stated: float) -> dict[str, Any]:
    """Mark coverage that is off by more than chance and by more than a fifth of the misses."""
    rows = scores["rows"]
    found = scores["coverage"]
    hits = round(rows * found)
    matters = abs(found - stated) > _MATTERS * (1 - stated)
    narrow = matters and special.bdtr(hits, rows, stated) < _CHANCE
    wide = matters and special.bdtrc(hits - 1, rows, stated) < _CHANCE
    return scores | {"verdict": "too narrow" if narrow else "too wide" if wide else ""}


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
    present = np.sort(column[~missing])
    starts = np.unique(present)
    if len(starts) > MAX_GROUPS:
        starts = np.unique(present[np.arange(BINS) * len(present) // BINS])
    bins = np.searchsorted(starts, column, side="right") - 1
    groups = {}
    for number in range(len(starts)):
        rows = (bins == number) & ~missing
        ends = np.unique([column[rows].min(), column[rows].max()])
        groups[" to ".join(str(spell(end)) for end in ends.tolist())] = rows
    return groups | {"(missing)": missing}


def _draw(
    panel: Any,
    data: datasets.Dataset,
    coverage: float,
    name: str,
    predicted: PredictiveDistribution,
    y: np.ndarray,
) -> None:
    from jaxregress import plots

    axes = panel.subplots(2, 2).ravel()
    features = data.features
    x = None
    x_label = "rows, by predicted mean"
    if features.schema.kinds in (("number",), ("date",)):
        x = features.columns[0]
        x_label = features.schema.names[0]
    plots.bands(predicted, y, x=x, coverage=coverage, x_label=x_label, y_label=name, ax=axes[0])
    plots.predicted_against_actual(predicted, y, coverage=coverage, label=name, ax=axes[1])
    plots.calibration(predicted, y, ax=axes[2])
    plots.along_stream(predicted, y, coverage=coverage, ax=axes[3])
