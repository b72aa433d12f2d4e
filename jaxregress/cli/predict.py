"""`jaxregress predict`: add predictions to a table, batch by batch."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jaxregress.cli import cache, datasets, output
from jaxregress.core import checks
from jaxregress.tables.names import fold
from jaxregress.tables.reading import open_sheet
from jaxregress.tables.table import Table
from jaxregress.tables.writing import write_table
from jaxregress.tabular.regressor import Regressor

ADDED = "mean", "std", "lower", "upper"
_LONG_JOB_ROWS = 200_000  # a table that has come this far is likely to repay starting JAX


def run(options: Namespace) -> None:
    checks.probability("--coverage", options.coverage)
    output.check_output(options.out, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(options.coverage):
        print(f"jaxregress: warning: {caution}", file=sys.stderr)
    sheet = open_sheet(options.table, model.model_.schema.names)
    inputs = datasets.model_columns(sheet, model)
    reader = datasets.interpreter(sheet, options, model.commands_)
    names = _added_names(model.target_names_, sheet.names)

    def predicted() -> Iterator[pa.Table]:
        for batch in sheet.batches:
            table = Table(
                model.model_.schema.names, [reader.read(batch, column) for column in inputs]
            )
            if reader.rows_before < _LONG_JOB_ROWS <= reader.rows_before + len(batch):
                cache.start_on_cpu()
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
