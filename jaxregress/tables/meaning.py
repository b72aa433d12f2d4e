"""Decide what a column of cells means. What is ambiguous is refused, never guessed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables import dates, numerals
from jaxregress.tables.cells import Cells
from jaxregress.tables.table import Kind, convert, from_series

_SAMPLE_ROWS = 2000

Readings = dict[str, np.ndarray]
"""The cells' values under each style: a decimal mark, an order of dates, or "time"."""


class Column(NamedTuple):
    position: int
    name: str
    kind: Kind | None  # None: infer it


@dataclass
class Interpreter:
    """Reads the columns of one file, batch after batch, and keeps to the styles it has found."""

    delimiter: str | None
    decimal: str | None  # the user's word on these two
    dates: str | None
    missing: Sequence[str]
    trained: dict[str, str]  # the styles of the training table, which settle what is ambiguous
    styles: dict[str, str] = field(default_factory=dict)
    rows_before: int = 0  # so that messages count rows from the top of the file

    def read(self, batch: pa.Table, column: Column) -> np.ndarray:
        position, name, kind = column
        array = batch[position].combine_chunks()
        if not _is_text(array):
            return _typed(array, name, kind)
        if kind in (None, "number") and (plain := self._plain_numbers(array, name)) is not None:
            return plain
        cells = Cells(name, array, self.missing)
        values = None
        if kind == "number" or (kind is None and not cells.are_codes()):
            values = self._numbers(batch, cells)
        if values is None and kind in (None, "date"):
            values = self._dates(cells, required=kind == "date")
        if values is None and kind in (None, "number"):
            values = self._times(cells, required=kind == "number")
        return (cells.labels() if values is None else values)[cells.codes]

    def _plain_numbers(self, array: pa.Array, name: str) -> np.ndarray | None:
        """The quick way, for numbers that no style or code could make anything else."""
        style = self.styles.get(name) or self.decimal
        if (
            self.missing
            or style not in (None, "point")
            or (values := numerals.plain(array)) is None
        ):
            return None
        if name not in self.styles:
            if _matches(array.slice(0, _SAMPLE_ROWS), r"\.(\d\d?|\d{4,})$|^-?0\."):
                self.styles[name] = "point"
            elif _matches(array, r"\.|^0\d\d"):
                return None
        return values

    def _numbers(self, batch: pa.Table, cells: Cells) -> np.ndarray | None:
        readings = numerals.parse(cells.text)
        if self.styles.get(cells.name) == "time" or not cells.mostly(np.fmax(*readings.values())):
            return None

        def habit() -> str | None:
            usual = self.delimiter != ";" and not _matches(cells.text, ",")
            known = self._decimal_mark(batch) or self.trained.get(cells.name)
            return known or ("point" if usual else None)

        return self._choose(cells, readings, "number", self.decimal, habit)

    def _dates(self, cells: Cells, required: bool) -> np.ndarray | None:
        readings = dates.parse(cells.text)
        best = max(readings.values(), key=cells.share)
        # 18.01.24 is a date, unless other cells, such as 18.00.00, can only be times.
        dated = cells.mostly(best) and cells.share(best) >= cells.share(dates.hours(cells.text))
        if not (required or dated):
            return None
        return self._choose(
            cells, readings, "date", self.dates, lambda: self.trained.get(cells.name)
        )

    def _times(self, cells: Cells, required: bool) -> np.ndarray | None:
        if cells.mostly(hours := dates.hours(cells.text)):
            return self._choose(cells, {"time": hours}, "time", None, lambda: None)
        if required:
            self._refuse(cells, np.fmax(*numerals.parse(cells.text).values()), "number")
        if cells.have_a_unit():
            raise ValueError(
                f"column {cells.name!r} holds numbers with a unit, such as "
                f"{cells.first(cells.known)[0]!r}; remove the unit, or pass --category"
            )
        return None

    def _choose(
        self,
        cells: Cells,
        readings: Readings,
        what: str,
        given: str | None,
        habit: Callable[[], str | None],
    ) -> np.ndarray:
        """The one reading that fits every cell."""
        shares = {style: cells.share(values) for style, values in readings.items()}
        # The user's word holds wherever it could apply; dates that start with a year need none.
        settled = self.styles.get(cells.name) or (given if given and shares[given] else None)
        allowed = [settled] if settled in readings else list(readings)
        style, *others = [each for each in allowed if shares[each] == 1] or [""]
        if not style:
            self._refuse(cells, readings[max(allowed, key=shares.__getitem__)], what)
        if others:
            differ = cells.known & np.any([readings[o] != readings[style] for o in others], axis=0)
            if not differ.any():
                return readings[style]
            option = "--dates" if what == "date" else "--decimal"
            choices = [style, *others]
            if (style := habit() or "") not in choices:
                raise ValueError(
                    f"column {cells.name!r} is ambiguous: {cells.first(differ)[0]!r} can be read "
                    f"in more than one way; pass {' or '.join(f'{option} {c}' for c in choices)}"
                )
        self.styles[cells.name] = style
        return readings[style]

    def _decimal_mark(self, batch: pa.Table) -> str | None:
        """That of the file's other numbers, if they agree."""
        marks: set[str] = set()
        for array in filter(_is_text, batch.slice(0, _SAMPLE_ROWS).columns):
            cells = Cells("", array.combine_chunks(), self.missing)
            fitting = [
                m for m, read in numerals.parse(cells.text).items() if cells.share(read) == 1
            ]
            marks.update(fitting if len(fitting) == 1 else ())
        return marks.pop() if len(marks) == 1 else None

    def _refuse(self, cells: Cells, values: np.ndarray, what: str) -> NoReturn:
        value, row = cells.first(np.isnan(values))
        raise ValueError(
            f"column {cells.name!r} holds {what}s, but data row {self.rows_before + row + 1} has "
            f"{value!r}; correct it, pass it to --missing, or fit with --category for this column"
        )


def _is_text(array: Any) -> bool:
    return array.type in (pa.string(), pa.large_string())


def _matches(array: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(array, pattern)).as_py())


def _typed(array: pa.Array, name: str, kind: Kind | None) -> np.ndarray:
    if pa.types.is_nested(array.type) or "binary" in str(array.type):
        raise ValueError(f"column {name!r} holds {array.type}; leave it out with --drop")
    values = from_series(nw.from_native(pa.chunked_array([array]), series_only=True).alias(name))
    return convert(name, values, kind) if kind else values
