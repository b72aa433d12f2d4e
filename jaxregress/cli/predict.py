"""`jaxregress predict`: add predictions to a table, batch by batch."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jaxregress.cli import output, tables
from jaxregress.cli.reading import open_sheet
from jaxregress.cli.writing import write_table
from jaxregress.core import checks
from jaxregress.tabular.names import fold
from jaxregress.tabular.regressor import Regressor
from jaxregress.tabular.table import Table

ADDED = "mean", "std", "lower", "upper"


def run(options: Namespace) -> None:
    checks.probability("--coverage", options.coverage)
    output.check_output(options.out, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(options.coverage):
        print(f"jaxregress: warning: {caution}", file=sys.stderr)
    sheet = open_sheet(options.table, model.schema_.names)
    inputs, reader = (
        tables.model_columns(sheet, model),
        tables.interpreter(sheet, options, model.notes_),
    )
    names = _added_names(model.target_names_, sheet.names)

    def predicted() -> Iterator[pa.Table]:
        for batch in sheet.batches:
            table = Table(model.schema_.names, [reader.read(batch, column) for column in inputs])
            reader.rows_before += len(batch)
            distribution = model.predict_distribution(table)
            parts = distribution.mean, distribution.std, *distribution.interval(options.coverage)
            added = np.stack(parts, axis=-1).reshape(len(batch), len(names)).T
            yield pa.table([*batch.columns, *added], names=[*sheet.names, *names])

    write_table(options.out, predicted())


def _added_names(targets: Sequence[str], taken: Sequence[str]) -> list[str]:
    prefixes = [""] if len(targets) == 1 else [f"{target}_" for target in targets]
    names = [prefix + name for prefix in prefixes for name in ADDED]
    while set(map(fold, names)) & set(map(fold, taken)):
        names = [f"predicted_{name}" for name in names]
    return names
