"""`jaxregress predict`: add predictions to a table, batch by batch."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from jaxregress.cli import cache, datasets, output
from jaxregress.core import checks
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.tables.files import writing
from jaxregress.tables.names import fold, level
from jaxregress.tables.table import Table
from jaxregress.tabular.regressor import Regressor

_TO_THURSDAY = np.timedelta64(3, "D")  # from a Monday
_LONG_JOB_ROWS = 200_000  # a table that has come this far is likely to repay starting JAX


def run(options: Namespace) -> None:
    """Run the command."""
    _check(options)
    writing.check_format(options.out)
    output.check_output(options.out, options.table, options.model)
    model = Regressor.load(options.model)
    if caution := model.caution(max(options.coverage)):
        output.warn(caution)
    blamed: Counter[str | None] = Counter()
    with datasets.reading(options, model.model_) as reader:
        if options.total_by:
            writing.write_table(options.out, iter([_totals(model, reader, options, blamed)]), [])
        else:
            batches = _predicted(model, reader, options, blamed)
            writing.write_table(options.out, batches, _amounts(model, reader))
    output.warn_unfamiliar(blamed)
    left_out = reader.sheet.left_out
    for reason, count in left_out.counts.items():
        output.warn(f"{count:,} left out ({reason}): {left_out.where(reason)}")


def _check(options: Namespace) -> None:
    for name in ("coverage", "quantiles"):
        for value in getattr(options, name):
            checks.probability(f"--{name}", value)
    if options.per and not options.total_by:
        raise ValueError("--per needs --total-by, with a column of dates")


def _figures(predicted: PredictiveDistribution, options: Namespace) -> dict[str, np.ndarray]:
    """The columns to add for one target, by name."""
    figures = {"mean": predicted.mean, "std": predicted.std}
    for coverage in options.coverage:
        suffix = f"_{100 * coverage:g}" if len(options.coverage) > 1 else ""
        figures[f"lower{suffix}"], figures[f"upper{suffix}"] = predicted.interval(coverage)
    figures |= {f"quantile_{q:g}": predicted.quantile(q) for q in options.quantiles}
    return figures | {f"above_{value:.12g}": predicted.sf(value) for value in options.above}


def _extended(cells: pa.Table, predicted: PredictiveDistribution, options: Namespace) -> pa.Table:
    """The cells, with each target's figures beside them under names that are not taken."""
    prefixes = [""] if len(predicted.names) == 1 else [f"{name}_" for name in predicted.names]
    added = {
        prefix + name: values
        for prefix, each in zip(prefixes, predicted.by_target(), strict=True)
        for name, values in _figures(each, options).items()
    }
    names = list(added)
    while set(map(fold, names)) & set(map(fold, cells.column_names)):
        names = [f"predicted_{name}" for name in names]
    return pa.table([*cells.columns, *added.values()], names=[*cells.column_names, *names])


def _predicted(
    model: Regressor, reader: datasets.Reader, options: Namespace, blamed: Counter[str | None]
) -> Iterator[pa.Table]:
    """Each batch with its predictions, which are worked out while other batches are read.

    `blamed` counts the columns that make rows unfamiliar.
    """

    def predict(cells: pa.Table, inputs: Table) -> pa.Table:
        blamed.update(model.unfamiliar(inputs).column)
        named = cells.rename_columns(list(reader.sheet.columns))
        return _extended(named, model.predict_distribution(inputs, options.horizon), options)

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


def _totals(
    model: Regressor, reader: datasets.Reader, options: Namespace, blamed: Counter[str | None]
) -> pa.Table:
    """A row for each label of `--total-by`, in the order of their first rows."""
    reader.whole()
    inputs = reader.inputs(model.model_.schema)
    if not inputs.rows:
        raise ValueError(f"{options.table} has no row to add up")
    blamed.update(model.unfamiliar(inputs).column)
    name, keys, spellings = _labels(reader, inputs, options)
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    groups = first.argsort().argsort()[groups]
    totals = model.predict_distribution(inputs, options.horizon).total(groups)
    counted = "rows" if fold(name) != "rows" else "rows_added"
    cells = pa.table(
        [spellings[np.sort(first)].tolist(), np.bincount(groups)], names=[name, counted]
    )
    return _extended(cells, totals, options)


def _labels(
    reader: datasets.Reader, inputs: Table, options: Namespace
) -> tuple[str, np.ndarray, np.ndarray]:
    """The name of the column to add up by; each row's key; and how that is written."""
    cells = reader.named(options.total_by)
    if not options.per:
        _, labels = reader.interpreter.infer_one(cells._replace(declared=True))
        return cells.name, np.array([level(label) for label in labels]), labels
    dates = datasets.named_column(reader, inputs, options.total_by)
    if dates.dtype.kind != "M":
        raise ValueError(f"--per needs dates, but column {cells.name!r} has none")
    if options.per == "week":  # NumPy's own weeks start on a Thursday
        starts = (dates + _TO_THURSDAY).astype("datetime64[W]").astype(
            "datetime64[D]"
        ) - _TO_THURSDAY
    else:
        starts = dates.astype(f"datetime64[{options.per[0].upper()}]")
    labels = np.where(np.isnat(starts), "", starts.astype(str))
    return cells.name, labels, labels


def _amounts(model: Regressor, reader: datasets.Reader) -> list[int]:
    """The positions of the file's columns that surely hold numbers with decimal points."""
    if (reader.interpreter.decimal or reader.sheet.usual_mark) != "point":
        return []
    meanings = *model.model_.schema.columns, *model.model_.target_schema.columns
    numbers = {fold(m.name) for m in meanings if m.kind == "number" and m.style != "comma"}
    return [position for position, name in enumerate(reader.sheet.columns) if fold(name) in numbers]
