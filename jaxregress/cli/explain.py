"""`jaxregress explain`: which columns drive the predictions, and how."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from jaxregress.cli import datasets, output
from jaxregress.tabular.model.reasons import Explanation
from jaxregress.tabular.regressor import Regressor

SAMPLE_ROWS = 1000  # enough for importances and plots
SHOWN_ROWS = 3  # a table this short has each row's reasons printed
PLOTTED_COLUMNS = 5


def run(options: Namespace) -> None:
    """Run the command."""
    output.check_plot(options.plot, options.table, options.model)
    model = Regressor.load(options.model)
    with datasets.reading(options, model.model_) as reader:
        lines = reader.whole().lines
    table = reader.inputs(model.model_.schema)
    if not table.rows:
        raise ValueError(f"{options.table} has no row to explain")
    if not options.json and table.rows > SAMPLE_ROWS:
        table = table.take(np.random.default_rng(0).permutation(table.rows)[:SAMPLE_ROWS])
    output.warn_unfamiliar(Counter(model.unfamiliar(table).column))
    explanations = dict(zip(model.target_names_, model.explain(table).by_target(), strict=True))
    if options.json:
        reasons = {name: _as_json(why) for name, why in explanations.items()}
        output.print_json(
            {"lines": lines.tolist(), "columns": model.model_.schema.names, "targets": reasons}
        )
    else:
        print(f"{table.rows:,} of {len(lines):,} rows explained.")
        for name, why in explanations.items():
            _print(name, why, lines)
    if options.plot:
        with output.figure(options.plot, 12, 6.4 * len(explanations)) as figure:
            panels = figure.subfigures(len(explanations), squeeze=False)[:, 0]
            for panel, (name, why) in zip(panels, explanations.items(), strict=True):
                _draw(panel, name, why)


def _as_json(why: Explanation) -> dict[str, Any]:
    arrays = {
        name: getattr(why, name).tolist() for name in ("base", "mean", "base_spread", "spread")
    }
    return {"importances": why.importances, "spread_importances": why.spread_importances} | arrays


def _print(name: str, why: Explanation, lines: np.ndarray) -> None:
    print(f"\nFor typical rows, {name!r} is {why.base:.4g}, give or take {why.base_spread:.4g}.")
    print("On average, each column moves those by:\n")
    shown = lines if len(lines) <= SHOWN_ROWS else lines[:0]
    own = dict(zip(why.columns, why.mean[: len(shown)].T, strict=True))
    spreads = why.spread_importances
    rows = [
        [
            column,
            f"{share:.3g}",
            f"{spreads[column]:.3g}",
            *(f"{each:+.3g}" for each in own[column]),
        ]
        for column, share in why.importances.items()
    ]
    output.print_table(
        ["column", "prediction", "give or take", *(f"line {n}" for n in shown)], rows
    )


def _draw(panel: Any, name: str, why: Explanation) -> None:
    from jaxregress import plots

    first, *others = panel.subplots(2, 3).ravel()
    plots.importances(why, label=name, ax=first)
    leading = [column for column, share in why.importances.items() if share > 0][:PLOTTED_COLUMNS]
    for column, ax in zip(leading, others, strict=False):
        plots.effect(why, column, label=name, ax=ax)
    for ax in others[len(leading) :]:
        ax.remove()
