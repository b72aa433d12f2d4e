"""`jaxregress fit`: train the estimator on a table, and say how it was read."""

from argparse import Namespace
from typing import Any

import numpy as np

from jaxregress.cli import datasets, output
from jaxregress.tables.table import kind_of
from jaxregress.tabular.fitting.levels import fit_levels
from jaxregress.tabular.regressor import Regressor

_STYLES = {
    "comma": "number, decimal comma",
    "time": "time of day",
    "dmy": "date, day first",
    "mdy": "date, month first",
}
_FOLDS = {
    "random": "random folds",
    "blocks": "contiguous blocks",
    "groups": "folds that keep copies together",
}


def run(options: Namespace) -> None:
    output.check_output(options.out, options.table)
    data = datasets.for_training(options, options.target, options.time)
    model = Regressor(
        likelihood="student_t" if options.robust else "gaussian",
        cv="blocks" if options.time else None,
        random_state=options.seed,
    ).fit(data.features, data.targets)
    model.commands_ = data.commands
    with output.locked(options.out):
        model.save(options.out)

    styles = dict(data.commands.styles)
    used = set().union(*(target.ensemble.encoder.used() for target in model.model_.targets))
    columns = [
        _describe(name, data.features.columns[i], styles.get(name, ""), i in used)
        for i, name in enumerate(data.features.names)
    ]
    held_out: dict[str, dict[str, Any]] = {
        target.name: target.held_out._asdict() | {"log_scale": bool(target.ensemble.target.link)}
        for target in model.model_.targets
    }
    if options.json:
        sizes = {"rows": data.features.rows, "left_out": data.left_out}
        return output.print_json(sizes | {"columns": columns, "held_out": held_out})
    rows = [[c["name"], c["read_as"], f"{c['missing']:,}", c["note"]] for c in columns]
    output.print_table(["column", "read as", "missing", ""], rows)
    print()
    output.print_rows_used(data.features.rows, data.left_out)
    for name, scores in held_out.items():
        scale = " on a log scale" if scores["log_scale"] else ""
        print(f"{name!r} is learnt{scale}, with rows held out in {_FOLDS[scores['folds']]}.")
    print()
    return output.print_scores("held out", list(held_out.items()), 0.9)


def _describe(name: str, column: np.ndarray, style: str, used: bool) -> dict[str, Any]:
    kind = kind_of(column)
    missing = ~column.astype(bool) if kind == "category" else np.isnan(column)
    note = "" if used else "ignored: its values are all the same, or all different"
    if used and kind == "category":
        note = f"{len(fit_levels(0, column[~missing]).levels)} levels that repeat"
    return {
        "name": name,
        "read_as": _STYLES.get(style, kind),
        "missing": int(missing.sum()),
        "note": note,
    }
