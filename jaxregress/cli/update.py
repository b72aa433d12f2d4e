"""`jaxregress update`: score a model on new rows, then adapt it to them."""

import hashlib
from argparse import Namespace
from typing import Any

import numpy as np

from jaxregress.cli import cache, datasets, output
from jaxregress.cli.datasets import Dataset
from jaxregress.tables.names import level
from jaxregress.tabular.model import seen, service
from jaxregress.tabular.model.fitted import Model
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.scoring import scorer

_LONG_JOB_ROWS = 1000  # fewer are learnt sooner than JAX starts


def run(options: Namespace) -> None:
    """Run the command."""
    destination = options.out or options.model
    output.check_output(destination, options.table)
    options.model.stat()  # a missing model should leave no lock file behind
    with output.locked(destination):
        model = Regressor.load(options.model)
        data = datasets.for_model(options, model.model_, model.commands_.time)
        digest = _digest(data)
        if digest == model.commands_.last_update and not options.force:
            raise ValueError(
                f"{options.model} learnt these rows in its last update; pass --force to count "
                "them again"
            )
        data, window = _unseen(model, data, options.force)
        if data.features.rows * len(model.target_names_) > _LONG_JOB_ROWS:
            cache.start_on_cpu()
        scores = _scores(model, data)
        model.partial_fit(data.features, data.targets, delay=options.delay)
        model.commands_ = model.commands_._replace(last_update=digest, window=window)
        model.save(destination)

    if options.json:
        figures = {"before": scores, "rows_seen": model.rows_seen_, "delay": model.model_.delay}
        return output.print_json(output.row_counts(data) | figures)
    output.print_rows_used(output.row_counts(data))
    if scores:
        print()
        output.print_scores("before learning", list(scores.items()), 0.9)
    print(f"\nThe model has now adapted to {model.rows_seen_:,} rows.")
    return print(f"Its intervals suit {_suited(model.model_)}.")


def _suited(model: Model) -> str:
    """What the default horizon now follows."""
    if model.delay is not None:
        return f"a delay of {model.delay:,} rows; --delay changes that"
    if model.clock:
        return f"each row's time, by {model.schema.names[model.clock.position]!r}"
    rows = service.usual_horizon(model.targets[0])
    ahead = "the very next row" if rows == 1 else f"predictions up to {rows:,.0f} rows ahead"
    return f"{ahead}, going by the size of recent updates"


def _unseen(model: Regressor, data: Dataset, force: bool) -> tuple[Dataset, seen.Window]:
    """The rows that the model has not learnt, as far as their times tell; and its next window."""
    window = model.commands_.window
    if data.times is None:
        return data, window
    rows = seen.identify(model.model_.schema, data.features, data.targets, data.times)
    old = window.is_old(rows)
    learnt = window.holds(rows)
    new = ~(old | learnt)
    window = window.extended(seen.Rows(rows.times[new], rows.hashes[new]))
    if force:
        return data, window
    data.left_out.add("already learnt", data.lines[learnt])
    data.left_out.add("older than the rows that the model remembers", data.lines[old])
    return data.take(new), window


def _scores(model: Regressor, data: Dataset) -> dict[str, dict[str, Any]]:
    predictions = model.predict_distribution(data.features).by_target()
    targets = zip(model.target_names_, predictions, data.targets.columns, strict=True)
    return {name: scorer(predicted, y)() for name, predicted, y in targets if not np.isnan(y).all()}


def _digest(data: Dataset) -> str:
    """Of the values, so that the same rows count as a repeat in any file or spelling."""
    digest = hashlib.sha256()
    for column in (*data.features.columns, *data.targets.columns):
        if column.dtype == object:
            digest.update("\0".join(map(level, column)).encode())
        else:
            digest.update(np.isnan(column).tobytes() + column[~np.isnan(column)].tobytes())
    return digest.hexdigest()
