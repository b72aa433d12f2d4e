"""`jaxregress update`: score a model on new rows, then adapt it to them."""

import hashlib
from argparse import Namespace

import numpy as np

from jaxregress.cli import datasets, output
from jaxregress.tables.names import level
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.scoring import scorer


def run(options: Namespace) -> None:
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
        before = model.predict_distribution(data.features).by_target()
        model.partial_fit(data.features, data.targets, delay=options.delay)
        model.commands_ = model.commands_._replace(last_update=digest)
        model.save(destination)

    targets = zip(model.target_names_, before, data.targets.columns, strict=True)
    scores = {
        name: scorer(predicted, y)() for name, predicted, y in targets if not np.isnan(y).all()
    }
    if options.json:
        return output.print_json(
            output.row_counts(data) | {"before": scores, "rows_seen": model.rows_seen_}
        )
    output.print_rows_used(output.row_counts(data))
    print()
    output.print_scores("before learning", list(scores.items()), 0.9)
    ahead = f"{options.delay + 1:,} rows ahead" if options.delay else "of the very next row"
    print(f"\nThe model has now adapted to {model.rows_seen_:,} rows.")
    return print(f"Its intervals suit predictions {ahead}; --delay changes that.")


def _digest(data: datasets.Dataset) -> str:
    """Of the values, so that the same rows count as a repeat in any file or spelling."""
    digest = hashlib.sha256()
    for column in (*data.features.columns, *data.targets.columns):
        if column.dtype == object:
            digest.update("\0".join(map(level, column)).encode())
        else:
            digest.update(np.isnan(column).tobytes() + column[~np.isnan(column)].tobytes())
    return digest.hexdigest()
