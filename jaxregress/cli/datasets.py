"""A file's rows as the estimator takes them, for training or for a trained model."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxregress.cli import output
from jaxregress.tables import raw
from jaxregress.tables.files import Batch, LeftOut, Sheet, asides, open_sheet
from jaxregress.tables.interpreter import Advice, Interpreter
from jaxregress.tables.names import find, fold, level
from jaxregress.tables.raw import Raw
from jaxregress.tables.table import Meaning, Schema, Table
from jaxregress.tabular.model.encoding import microseconds
from jaxregress.tabular.model.fitted import Model

_ADVICE = Advice(
    ambiguous="pass {options}",
    stray="correct it, pass it to --missing, or fit with --category for this column",
)


class Dataset(NamedTuple):
    """Rows with their targets, in time order if a column gives one."""

    features: Table
    targets: Table
    time: Meaning | None
    left_out: LeftOut
    lines: np.ndarray  # where each row is in the file
    times: np.ndarray | None = None  # as numbers, if there is a column for them
    extra: np.ndarray | None = None  # one more column that was asked for

    def take(self, rows: np.ndarray) -> "Dataset":
        """Some of the rows."""
        return self._replace(
            features=self.features.take(rows),
            targets=self.targets.take(rows),
            lines=self.lines[rows],
            times=None if self.times is None else self.times[rows],
            extra=None if self.extra is None else self.extra[rows],
        )


class Reader:
    """One file, whose batches are read by one interpreter."""

    def __init__(self, sheet: Sheet, options: Namespace, model: Model | None) -> None:
        self.sheet = sheet
        self.missing = (*(model.schema.missing if model else ()), *options.missing)
        self.positions = _positions(sheet, model) if model else []
        self._model = model
        self._batch = Batch(pa.table({}), np.arange(0))
        self.interpreter = Interpreter(
            _ADVICE,
            self.missing,
            options.decimal,
            options.dates,
            sheet.usual_mark,
            neighbours=self._text,
            place=lambda row: f"{sheet.left_out.unit} {self._batch.lines[row]}",
        )

    def batches(self) -> Iterator[Batch]:
        """The rows, batch by batch. The other methods read the batch that was given last."""
        for batch in asides.rows_of(self.sheet, self._is_level):
            self._batch = batch
            yield batch

    def whole(self) -> Batch:
        """All the rows as one batch."""
        cells, lines = zip(*self.batches(), strict=True)
        self._batch = Batch(pa.concat_tables(cells), np.concatenate(lines))
        return self._batch

    def raw(self, position: int) -> Raw:
        """The cells of a column."""
        return raw.from_arrow(self.sheet.columns[position].strip(), self._batch.cells[position])

    def named(self, name: str) -> Raw:
        """The cells of the column with this name."""
        return self.raw(find(name, self.sheet.columns))

    def inputs(self, schema: Schema) -> Table:
        """The model's inputs."""
        rows = len(self._batch.lines)
        columns = [
            meaning.blank(rows)
            if at is None
            else self.interpreter.read(self.raw(at), meaning._replace(left_out=None))
            for at, meaning in zip(self.positions, schema.columns, strict=True)
        ]
        return Table(schema, columns)

    def _text(self) -> Iterator[pa.Array]:
        columns = self._batch.cells.columns
        return (self.raw(at).values for at, column in enumerate(columns) if raw.is_text(column))

    def _is_level(self, position: int, text: str) -> bool:
        if self._model is None or position not in self.positions:
            return False
        return self._model.has_level(self.positions.index(position), text)


@contextmanager
def reading(options: Namespace, model: Model) -> Iterator[Reader]:
    """Open a command's table for a trained model."""
    expected = model.schema.names if model.schema.named else model.target_schema.names
    with open_sheet(options.table, expected, options.sheet) as sheet:
        yield Reader(sheet, options, model)


def for_training(
    options: Namespace, targets: Sequence[str], time: str | None = None, group: str | None = None
) -> Dataset:
    """A command's table, with the meanings of its columns worked out; `extra` has any groups."""
    grouping = [group] if group else []
    expected = [*targets, *options.drop, *options.category, *filter(None, [time]), *grouping]
    with open_sheet(options.table, expected, options.sheet) as sheet:
        wanted, dropped, labels = (
            [find(name, sheet.columns) for name in names]
            for names in (targets, [*options.drop, *grouping], options.category)
        )
        reader = Reader(sheet, options, None)
        batch = reader.whole()

    positions = [i for i in range(len(sheet.columns)) if i not in wanted + dropped]
    if not positions:
        raise ValueError(f"{sheet.name} has no column left to predict from")
    raws = [
        reader.raw(i)._replace(declared=True) if i in labels else reader.raw(i) for i in positions
    ]
    inputs = reader.interpreter.infer(raws, typed=not sheet.typed_by_hand)
    for message in reader.interpreter.warnings:
        output.warn(message)
    outputs = [reader.interpreter.infer_target(reader.raw(i)) for i in dict.fromkeys(wanted)]
    clock, times = reader.interpreter.infer_one(reader.named(time)) if time else (None, np.empty(0))
    if clock and clock.kind == "category":
        raise ValueError(f"--time needs numbers or dates, but column {time!r} is text")
    if clock and clock.name not in (meaning.name for meaning, _ in inputs):
        inputs.append((clock._replace(left_out="it only tells the time"), times))
    features, known = (
        Table(Schema(tuple(m for m, _ in columns), True, reader.missing), [v for _, v in columns])
        for columns in (inputs, outputs)
    )
    groups = _groups(reader, group) if group else None
    return _usable(
        reader, Dataset(features, known, clock, sheet.left_out, batch.lines, extra=groups)
    )


def for_model(
    options: Namespace, model: Model, time: Meaning | None, extra: str | None = None
) -> Dataset:
    """A command's table, with its targets, read by a model's meanings."""
    with reading(options, model) as reader:
        batch = reader.whole()
    features = reader.inputs(model.schema)
    schema = model.target_schema
    known = Table(
        schema, [reader.interpreter.read(reader.named(m.name), m) for m in schema.columns]
    )
    data = Dataset(features, known, time, reader.sheet.left_out, batch.lines)
    if extra is not None:
        data = data._replace(extra=named_column(reader, features, extra))
    return _usable(reader, data)


def _groups(reader: Reader, name: str) -> np.ndarray:
    """A number for each row's group. A row without a label is a group of its own."""
    _, labels = reader.interpreter.infer_one(reader.named(name)._replace(declared=True))
    levels = np.array([level(label) for label in labels])
    codes = np.unique(levels, return_inverse=True)[1]
    return np.where(levels == "", -1 - np.arange(len(codes)), codes)


def _positions(sheet: Sheet, model: Model) -> list[int | None]:
    """Where a model's inputs are. One that was fitted on a bare array takes the first columns."""
    schema = model.schema
    if schema.named or set(schema.names) <= set(sheet.columns):
        needed = [not meaning.left_out for meaning in schema.columns]
        if model.clock:  # one that is no input is read where the table has it
            needed[model.clock.position] |= fold(schema.names[model.clock.position]) in map(
                fold, sheet.columns
            )
        return [
            find(name, sheet.columns) if used else None
            for name, used in zip(schema.names, needed, strict=True)
        ]
    if len(sheet.columns) < len(schema.names):
        raise ValueError(
            f"the model needs {len(schema.names)} columns; the table has {len(sheet.columns)}"
        )
    return list(range(len(schema.names)))


def named_column(reader: Reader, features: Table, name: str) -> np.ndarray:
    """A column of the file: as the model reads it if it is an input, and else as it looks."""
    position = find(name, reader.sheet.columns)
    if position in reader.positions:
        return features.columns[reader.positions.index(position)]
    return reader.interpreter.infer_one(reader.raw(position))[1]


def _usable(reader: Reader, data: Dataset) -> Dataset:
    """The rows that have a target, and a time if there is a column for it, in that order."""
    unknown = np.isnan(data.targets.columns).all(axis=0)
    data.left_out.add("no target", data.lines[unknown])
    rows = np.flatnonzero(~unknown)
    if data.time:
        times = _times(reader, data.time)
        data = data._replace(times=times)
        undated = np.isnan(times[rows])
        data.left_out.add("no time", data.lines[rows[undated]])
        rows = rows[~undated]
        rows = rows[times[rows].argsort(kind="stable")]
    if not len(rows):
        names = ", ".join(map(repr, data.targets.schema.names))
        raise ValueError(f"{reader.sheet.name} has no row with a value for {names}")
    return data.take(rows)


def _times(reader: Reader, meaning: Meaning) -> np.ndarray:
    """The time column as numbers. Dates are in UTC, since local time passes some hours twice."""
    cells = reader.named(meaning.name)
    if meaning.kind == "number":
        return reader.interpreter.read(cells, meaning._replace(left_out=None))
    return microseconds(reader.interpreter.instants(cells, meaning))
