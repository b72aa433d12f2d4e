"""Decide what a column of cells means. What is ambiguous is refused, never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.cli import dates, numerals
from jaxregress.tabular.categories import MAX_INDICATORS
from jaxregress.tabular.table import Kind, convert, from_series

MISSING = [
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "none",
    "<na>",
    "missing",
    "-",
    "--",
    "?",
    ".",
]
MISSING += ["#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "\\n"]
_SAMPLE_ROWS = 2000  # enough to tell which kinds are worth trying on all rows


@dataclass
class Interpreter:
    """Reads the columns of one file, batch after batch, and keeps to what it has found.

    A style is a column's decimal mark, its order of dates, or "time".
    """

    delimiter: str | None
    decimal: str | None  # the user's word on these two
    dates: str | None
    missing: Sequence[str]
    trained: dict[str, str]  # the styles of the training table, which settle what is ambiguous
    styles: dict[str, str] = field(default_factory=dict)
    rows: int = 0  # in the batches before

    def read(
        self, batch: pa.Table, columns: Sequence[tuple[int, str, Kind | None]]
    ) -> list[np.ndarray]:
        """The values of each (position, name, kind). A kind of None is inferred."""
        values = [self._column(batch, batch[i].combine_chunks(), *rest) for i, *rest in columns]  # type: ignore[arg-type]
        self.rows += len(batch)
        return values

    def _column(self, batch: pa.Table, cells: pa.Array, name: str, kind: Kind | None) -> np.ndarray:
        if not _is_text(cells):
            if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
                raise ValueError(f"column {name!r} holds {cells.type}; leave it out with --drop")
            values = from_series(
                nw.from_native(pa.chunked_array([cells]), series_only=True).alias(name)
            )
            return convert(name, values, kind) if kind else values
        if kind == "number" and self.styles.get(name) == "point":
            plain = None if self.missing else numerals.parse_plain(cells)
            if plain is not None:
                return plain
        # Most columns repeat their values, so each is worked out once.
        encoded = cells.fill_null("").dictionary_encode()
        column = _Cells(name, encoded.dictionary, encoded.indices.to_numpy(), self.missing)
        values = None
        if kind in (None, "number") and not (kind is None and column.are_codes()):
            values = self._numbers(batch, column)
        if values is None and kind in (None, "date"):
            values = self._dates(column, required=kind is not None)
        if values is None and kind in (None, "number"):
            values = self._times(column, required=kind is not None)
        return (column.labels() if values is None else values)[column.codes]

    def _numbers(self, batch: pa.Table, column: "_Cells") -> np.ndarray | None:
        if self.styles.get(column.name) == "time":
            return None
        readings = {mark: numerals.parse(column.text, mark) for mark in ("point", "comma")}
        if not column.mostly(~np.isnan(np.fmax(*readings.values()))):
            return None
        # Where only a thousands mark is in doubt, the rest of the file may show its habit.
        return self._choose(column, readings, "--decimal", self.decimal, lambda: self._habit(batch))

    def _dates(self, column: "_Cells", required: bool) -> np.ndarray | None:
        readings = dates.parse(column.text)
        if not (required or any(column.mostly(~np.isnat(each)) for each in readings.values())):
            return None
        if not required and column.all(~np.isnan(dates.hours(column.text))):
            complete = any(column.all(~np.isnat(each)) for each in readings.values())
            readings = readings if complete else {}  # 18.00.00 is a time; 18.01.24 is a date
        return (
            self._choose(column, readings, "--dates", self.dates, lambda: None)
            if readings
            else None
        )

    def _times(self, column: "_Cells", required: bool) -> np.ndarray | None:
        hours = dates.hours(column.text)
        if column.mostly(~np.isnan(hours)):
            return self._choose(column, {"time": hours}, "", None, lambda: None)
        if required:
            self._refuse(column, np.isnan(numerals.parse(column.text, "point")), "number")
        unit = pc.replace_substring_regex(column.text, r"^[+-]?[\d.,]*\d ?(\D{1,8})$", r"\1")
        if column.known.sum() > MAX_INDICATORS and pc.count_distinct(unit).as_py() == 1:
            raise ValueError(
                f"column {column.name!r} holds numbers with a unit, such as "
                f"{column.first(column.known)[0]!r}; remove the unit, or pass --category"
            )
        return None

    def _choose(
        self, column: "_Cells", readings: dict[str, np.ndarray], option: str, given: Any, habit: Any
    ) -> np.ndarray:
        """The one reading that fits every cell."""
        name, what = column.name, "date" if option == "--dates" else "number"
        read = {style: column.share(~np.isnan(values)) for style, values in readings.items()}
        fitting = [style for style in readings if read[style] == 1]
        # What the user says holds wherever it can: dates that start with the year stay as they are.
        settled = self.styles.get(name) or (
            given if read.get(given) and given not in fitting else None
        )
        if not fitting or (settled and settled not in fitting):
            style = settled if settled in readings else max(read, key=read.__getitem__)
            self._refuse(column, np.isnan(readings[style]), what)
        first = readings[fitting[0]]
        differ = column.known & np.any([readings[style] != first for style in fitting], axis=0)
        if len(fitting) > 1 and not differ.any():
            return first
        style = fitting[0]
        if len(fitting) > 1:
            style = settled or given or habit() or self.trained.get(name)
            if style is None and fitting[0] == "point" and self.delimiter != ";":
                style = "point" if "," not in column.first(differ)[0] else None
            if style not in fitting:
                choices = " or ".join(f"{option} {each}" for each in fitting)
                raise ValueError(
                    f"column {name!r} is ambiguous: {column.first(differ)[0]!r} can be read in "
                    f"more than one way; pass {choices}"
                )
        self.styles[name] = style
        return readings[style]

    def _habit(self, batch: pa.Table) -> str | None:
        """The decimal mark of the file's other numbers, if they agree."""
        marks = set()
        for cells in filter(_is_text, batch.slice(0, _SAMPLE_ROWS).columns):
            column = _Cells("", cells.combine_chunks(), np.arange(len(cells)), self.missing)
            fits = [
                m
                for m in ("point", "comma")
                if column.all(~np.isnan(numerals.parse(column.text, m)))
            ]
            marks.update(fits if len(fits) == 1 else ())
        return marks.pop() if len(marks) == 1 else None

    def _refuse(self, column: "_Cells", bad: np.ndarray, what: str) -> NoReturn:
        value, row = column.first(bad & column.known)
        raise ValueError(
            f"column {column.name!r} holds {what}s, but data row {self.rows + row + 1} has "
            f"{value!r}; correct it, pass it to --missing, or fit with --category for this column"
        )


def _is_text(cells: Any) -> bool:
    return cells.type in (pa.string(), pa.large_string())


class _Cells:
    """A column's distinct cells, and which of them each row has."""

    def __init__(self, name: str, cells: pa.Array, codes: np.ndarray, missing: Sequence[str]):
        self.name, self.cells, self.codes = name, cells, codes
        self.folded = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC")))
        words = pa.array([*MISSING, *(word.strip().lower() for word in missing)])
        self.text = pc.if_else(pc.is_in(self.folded, words), None, self.folded)
        self.known = self.text.is_valid().to_numpy(False)
        self.counts = np.bincount(codes, minlength=len(cells)) * self.known

    def share(self, which: np.ndarray) -> float:
        """Of the rows that are not missing."""
        return self.counts[which].sum() / self.counts.sum() if self.known.any() else 1.0

    def all(self, which: np.ndarray) -> bool:
        return self.share(which) == 1

    def mostly(self, which: np.ndarray) -> bool:
        return self.share(which) >= (0.5 if which.sum() > MAX_INDICATORS else 0.8)

    def first(self, which: np.ndarray) -> tuple[str, int]:
        row = int(which[self.codes].argmax())
        return self.cells[self.codes[row]].as_py()[:60], row

    def are_codes(self) -> bool:
        """Whether these are digits with leading zeros, such as 007."""
        padded = pc.any(pc.match_substring_regex(self.text, r"^0\d\d+$")).as_py()
        return bool(padded and pc.all(pc.match_substring_regex(self.text, r"^\w+$")).as_py())

    def labels(self) -> np.ndarray:
        named = self.known | pc.equal(self.folded, "none").to_numpy(False)  # a level like any other
        return np.where(named, self.cells.to_numpy(False), None)  # type: ignore[call-overload]
