"""A file's rows as the estimator takes them, for training or for a trained model."""

from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from jaxregress.tables.meaning import Column, Interpreter
from jaxregress.tables.names import find, fold
from jaxregress.tables.reading import Sheet, open_sheet
from jaxregress.tables.table import Table, finite, kind_of
from jaxregress.tabular.storage import Commands

if TYPE_CHECKING:
    from jaxregress.tabular.regressor import Regressor

_PANDAS_INDEX = "__index_level_"
_TOTALS = ("total", "totals", "grand total", "sum")


class Labelled(NamedTuple):
    """Rows with their targets, in time order if a column gives one."""

    features: Table
    targets: Table
    extra: np.ndarray | None  # one more column that was asked for
    left_out: dict[str, int]  # rows, by reason
    commands: Commands  # how to read later tables


def interpreter(sheet: Sheet, options: Namespace, commands: Commands) -> Interpreter:
    missing = [*commands.missing, *options.missing]
    return Interpreter(
        sheet.delimiter, options.decimal, options.dates, missing, dict(commands.styles)
    )


def model_columns(sheet: Sheet, model: "Regressor") -> list[Column]:
    """Where the model's inputs are. One fitted on a bare array takes the first columns."""
    names, kinds, named = model.model_.schema
    if not named and len(sheet.names) < len(names):
        raise ValueError(f"the model needs {len(names)} columns; the table has {len(sheet.names)}")
    positions = [find(name, sheet.names) for name in names] if named else range(len(names))
    return list(map(Column, positions, names, kinds))


def for_training(options: Namespace, targets: Sequence[str], time: str | None = None) -> Labelled:
    sheet = open_sheet(options.table, targets)
    wanted, dropped, labels = (
        [find(name, sheet.names) for name in names]
        for names in (targets, options.drop, options.category)
    )
    inputs = [
        Column(i, name.strip(), "category" if i in labels else None)
        for i, name in enumerate(sheet.names)
        if name.strip() and not name.startswith(_PANDAS_INDEX) and i not in wanted + dropped
    ]
    if not inputs:
        raise ValueError(f"{sheet.path} has no column left to predict from")
    names = [sheet.names[i].strip() for i in dict.fromkeys(wanted)]
    return _read(sheet, options, Commands(time), inputs, names, None)


def for_model(options: Namespace, model: "Regressor", extra: str | None = None) -> Labelled:
    sheet = open_sheet(options.table, model.model_.schema.names)
    return _read(
        sheet, options, model.commands_, model_columns(sheet, model), model.target_names_, extra
    )


def _read(
    sheet: Sheet,
    options: Namespace,
    commands: Commands,
    inputs: Sequence[Column],
    targets: Sequence[str],
    extra: str | None,
) -> Labelled:
    cells = pa.concat_tables(sheet.batches)
    reader = interpreter(sheet, options, commands)
    left_out = {"it is a total": int(_ends_with_total(cells))}
    cells = cells.slice(0, len(cells) - left_out["it is a total"])
    columns = [*inputs, *(Column(find(name, sheet.names), name, "number") for name in targets)]
    values = {each.position: reader.read(cells, each) for each in columns}

    def column(name: str) -> np.ndarray:
        i = find(name, sheet.names)
        return values[i] if i in values else reader.read(cells, Column(i, name, None))

    features = Table(
        tuple(each.name for each in inputs), [values[each.position] for each in inputs]
    )
    known = Table(tuple(targets), list(map(column, targets)))
    keep = ~np.isnan(finite(known).columns).all(axis=0)
    left_out["no target"] = int((~keep).sum())
    rows = np.flatnonzero(keep)
    if commands.time:
        time = column(commands.time)
        if kind_of(time) == "category":
            raise ValueError(f"--time needs numbers or dates, but column {commands.time!r} is text")
        left_out["no time"] = int(np.isnan(time[rows]).sum())
        rows = rows[~np.isnan(time[rows])]
        rows = rows[time[rows].argsort(kind="stable")]
    if not len(rows):
        raise ValueError(
            f"{sheet.path} has no row with a value for {', '.join(map(repr, targets))}"
        )
    return Labelled(
        finite(features).take(rows),
        known.take(rows),
        column(extra)[rows] if extra else None,
        {reason: count for reason, count in left_out.items() if count},
        Commands(commands.time, tuple(reader.missing), tuple(reader.styles.items())),
    )


def _ends_with_total(cells: pa.Table) -> bool:
    """Whether the last row starts with a word like Total, which no other row has there."""
    for column in cells.columns if len(cells) > 2 else ():
        if last := fold(str(column[-1].as_py() or "")):
            return (
                last.rstrip(":") in _TOTALS and column.index(column[-1]).as_py() == len(cells) - 1
            )
    return False
