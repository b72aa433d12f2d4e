"""`jaxregress fit`: train the estimator on a table, and say how it was read."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from jaxregress.cli import datasets, output
from jaxregress.tables.names import level
from jaxregress.tables.table import Meaning, Table
from jaxregress.tabular.model import seen
from jaxregress.tabular.model.fitted import Model
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.storage import Commands

_EXPLAINED_ROWS = 200  # to name the leading columns; fewer of a wide table
_EXPLAINED_CELLS = 2000
_LEADING_COLUMNS = 4
_LEADING_SHARE = 0.05

_STYLES = {
    "comma": "number, decimal comma",
    "time": "time of day",
    "duration": "duration",
    "dmy": "date, day first",
    "mdy": "date, month first",
}
_FOLDS = {
    "random": "random folds",
    "blocks": "contiguous blocks",
    "groups": "folds that keep groups, or copies of a row, together",
}


def run(options: Namespace) -> None:
    """Run the command."""
    output.check_output(options.out, options.table)
    data = datasets.for_training(options, options.target, options.time, options.group)
    estimator = Regressor(
        likelihood="student_t" if options.robust else "gaussian",
        cv="blocks" if options.time and not options.group else None,
        time=data.time.name if data.time else "auto",
        random_state=options.seed,
        bounds=options.bounds or "auto",
        discrete=False if options.continuous else "auto",
    ).fit(data.features, data.targets, groups=data.extra)
    if data.times is not None:
        window = seen.of_training(estimator.model_.schema, data.features, data.targets, data.times)
        estimator.commands_ = Commands(time=data.time, window=window)
    with output.locked(options.out):
        estimator.save(options.out)

    model = estimator.model_
    columns = [_describe(model, *each) for each in enumerate(data.features.columns)]
    leading = _leading_columns(estimator, data.features)
    held_out: dict[str, dict[str, Any]] = {
        target.meaning.name: target.held_out._asdict()
        | {"log_scale": target.ensemble.target.is_logged, "support": support, "leading": names}
        for target, support, names in zip(model.targets, estimator.support_, leading, strict=True)
    }
    if options.json:
        return output.print_json(
            output.row_counts(data) | {"columns": columns, "held_out": held_out}
        )
    rows = [[c["name"], c["read_as"], f"{c['missing']:,}", c["note"]] for c in columns]
    output.print_table(["column", "read as", "missing", ""], rows)
    print()
    output.print_rows_used(output.row_counts(data))
    for name, scores in held_out.items():
        _print_target(name, scores)
    return print(f"\nSaved as {options.out}. Next: `jaxregress evaluate` tests it on new rows.")


def _leading_columns(estimator: Regressor, table: Table) -> list[list[str]]:
    """For each target, the few columns that move its predictions most."""
    count = np.clip(_EXPLAINED_CELLS // len(table.columns), 1, _EXPLAINED_ROWS)
    sample = table.take(np.random.default_rng(0).permutation(table.rows)[:count])
    leading = []
    for why in estimator.explain(sample).by_target():
        shares = why.importances
        least = _LEADING_SHARE * sum(shares.values())
        leading.append([name for name, share in shares.items() if share > least][:_LEADING_COLUMNS])
    return leading


def _print_target(name: str, scores: dict[str, Any]) -> None:
    scale = ", and is learnt on a log scale" if scores["log_scale"] else ""
    print(f"\n{name!r} is taken to be {scores['support']}{scale}.")
    if scores["leading"]:
        print(f"It depends most on {', '.join(map(repr, scores['leading']))}.")
    print(f"Tested on {scores['rows']:,} rows that were held out in {_FOLDS[scores['folds']]}:")
    print(f"  it is typically off by {scores['rmse']:.4g} (RMSE; the NLL is {scores['nll']:.3f});")
    print(
        f"  its 90% intervals are {scores['width']:.4g} wide on average, and hold "
        f"{scores['coverage']:.1%} of the actual values."
    )


def _describe(model: Model, position: int, values: np.ndarray) -> dict[str, Any]:
    meaning = model.schema.columns[position]
    if meaning.kind == "category":
        missing = sum(count for label, count in Counter(values).items() if not level(label))
    else:
        missing = int(np.isnan(values).sum())
    return {
        "name": meaning.name,
        "read_as": _STYLES.get(meaning.style or "", meaning.kind),
        "missing": missing,
        "note": _note(model, position, meaning),
    }


def _note(model: Model, position: int, meaning: Meaning) -> str:
    if meaning.left_out:
        return f"ignored: {meaning.left_out}"
    if categories := model.categories(position):
        return f"{sum(map(bool, categories[0].levels))} levels that repeat"
    if meaning.zone:
        return f"local time: {meaning.zone}"
    return f"in {meaning.unit}" if meaning.unit else ""
