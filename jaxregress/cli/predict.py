"""`jaxregress predict`: add predictions to a table, batch by batch."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from jaxregress.cli import cache, datasets, output
from jaxregress.core import checks
from jaxregress.tables.files import writing
from jaxregress.tables.names import fold
from jaxregress.tables.table import Table
from jaxregress.tabular.regressor import Regressor

ADDED = "mean", "std", "lower", "upper"
_LONG_JOB_ROWS = 200_000  # a table that has come this far is likely to repay starting JAX


def run(options: Namespace) -> None:
    """Run the command."""
    checks.probability("--coverage", options.coverage)
    writing.check_format(options.out)
    output.check_output(options.out, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(options.coverage):
        output.warn(caution)
    blamed: Counter[str | None] = Counter()
    with datasets.reading(options, model.model_) as reader:
        batches = _predicted(model, reader, options, blamed)
        writing.write_table(options.out, batches, _amounts(model, reader))
    output.warn_unfamiliar(blamed)
    left_out = reader.sheet.left_out
    for reason, count in left_out.counts.items():
        output.warn(f"{count:,} left out ({reason}): {left_out.where(reason)}")


def _predicted(
    model: Regressor, reader: datasets.Reader, options: Namespace, blamed: Counter[str | None]
) -> Iterator[pa.Table]:
    """Each batch with its predictions, which are worked out while other batches are read.

    `blamed` counts the columns that make rows unfamiliar.
    """
    names = [*reader.sheet.columns, *_added_names(model.target_names_, reader.sheet.columns)]

    def predict(cells: pa.Table, inputs: Table) -> pa.Table:
        distribution = model.predict_distribution(inputs, options.horizon)
        blamed.update(model.unfamiliar(inputs).column)
        parts = distribution.mean, distribution.std, *distribution.interval(options.coverage)
        added = np.stack(parts, axis=-1).reshape(len(cells), len(names) - cells.num_columns)
        return pa.table([*cells.columns, *added.T], names=names)

    rows = 0
    pending = []
    with ThreadPoolExecutor(1) as worker:
        for cells, _ in reader.batches():
            if rows < _LONG_JOB_ROWS <= rows + len(cells):
                cache.start_on_cpu()
            rows += len(cells)
            pending.append(worker.submit(predict, cells, reader.inputs(model.model_.schema)))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield pending.pop().result()


def _added_names(targets: Sequence[str], taken: Sequence[str]) -> list[str]:
    prefixes = [""] if len(targets) == 1 else [f"{target}_" for target in targets]
    names = [prefix + name for prefix in prefixes for name in ADDED]
    while set(map(fold, names)) & set(map(fold, taken)):
        names = [f"predicted_{name}" for name in names]
    return names


def _amounts(model: Regressor, reader: datasets.Reader) -> list[int]:
    """The positions of the file's columns that surely hold numbers with decimal points."""
    if (reader.interpreter.decimal or reader.sheet.usual_mark) != "point":
        return []
    meanings = *model.model_.schema.columns, *model.model_.target_schema.columns
    numbers = {fold(m.name) for m in meanings if m.kind == "number" and m.style != "comma"}
    return [position for position, name in enumerate(reader.sheet.columns) if fold(name) in numbers]
