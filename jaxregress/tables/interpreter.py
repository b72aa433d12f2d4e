"""Decide what a column means, and read its cells by that. What is ambiguous is refused."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables import dates, guessing, numerals, zones
from jaxregress.tables.cells import Cells, as_arrow, matches
from jaxregress.tables.names import amount, fold
from jaxregress.tables.raw import Raw
from jaxregress.tables.table import AS_WRITTEN, Meaning

_SAMPLE_ROWS = 2000  # enough to show what a column's cells are like
_SURELY_POINT = r"\.(\d\d?|\d{4,})$|^-?0\."
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_INDEX_NAMES = "", "unnamed: 0"  # as pandas writes its row numbers, and reads them back


class Advice(NamedTuple):
    """How the user can settle a cell, in the words of their interface."""

    ambiguous: str  # it may hold {options}
    stray: str


def number_meaning(name: str, values: np.ndarray) -> Meaning:
    """Of typed numbers. If some have fractions, 2.201 in a later file is one of those."""
    sample = np.asarray(values[:_SAMPLE_ROWS], float)
    return Meaning(name, "number", "point" if (np.floor(sample) < sample).any() else None)


def _of_amounts(raw: Raw) -> Meaning:
    if raw.form == "number":
        return number_meaning(raw.name, raw.values)
    return Meaning(raw.name, "number", raw.form if raw.form in ("time", "duration") else None)


@dataclass
class Interpreter:
    """Reads the columns of one table, batch after batch, and keeps to the styles that it has found.

    Attributes:
        advice: For messages.
        missing: The user's own spellings of a missing value.
        decimal: The user's word on the decimal mark.
        order: The user's word on the order of dates.
        usual_mark: The decimal mark that the table's format implies, if any.
        neighbours: Gives the batch's other columns of text, which may show the decimal mark.
        place: Words for where a row of the batch is.
        warnings: What the user should be told of the meanings inferred so far.
    """

    advice: Advice
    missing: Sequence[str] = ()
    decimal: str | None = None
    order: str | None = None
    usual_mark: str | None = None
    neighbours: Callable[[], Iterable[pa.Array]] = tuple
    place: Callable[[int], str] = "row {}".format
    warnings: list[str] = field(default_factory=list)
    _styles: dict[str, str] = field(default_factory=dict)

    def infer(self, raws: Sequence[Raw], *, typed: bool) -> list[tuple[Meaning, np.ndarray]]:
        """Each training column's meaning, and its values.

        Args:
            raws: The inputs.
            typed: Whether their source has types. If it then holds numbers as numbers, digits that
                it holds as text are labels.
        """
        deliberate = typed and any(raw.form == "number" for raw in raws)
        return [self.infer_one(raw, digits_are_labels=deliberate) for raw in raws]

    def infer_one(self, raw: Raw, *, digits_are_labels: bool = False) -> tuple[Meaning, np.ndarray]:
        """One column's meaning, and its values."""
        if fold(raw.name) in _INDEX_NAMES or raw.name.startswith("__index_level_"):
            meaning = Meaning(raw.name, "number", left_out="it has no name")
        elif raw.declared:
            meaning = Meaning(raw.name, "category", declared=True)
        elif raw.form == "text":
            meaning = self._guess(raw, digits_are_labels)
        elif raw.form == "date":
            meaning = Meaning(raw.name, "date", zone=zones.infer(raw.values, raw.offsets, raw.zone))
        else:
            meaning = _of_amounts(raw)
        return self._settled(raw, meaning)

    def infer_target(self, raw: Raw) -> tuple[Meaning, np.ndarray]:
        """As `infer_one`, for a column that must hold numbers, whatever it is called."""
        if raw.form == "text" and (guessed := self._guess(raw, False)).kind == "number":
            return self._settled(raw, guessed)
        return self._settled(raw, _of_amounts(raw))

    def read(self, raw: Raw, meaning: Meaning) -> np.ndarray:
        """The values of a column whose meaning is known, whatever form its cells have now."""
        if meaning.left_out:
            return meaning.blank(len(raw.values))
        if meaning.kind == "category":
            return self._labels(raw)
        if meaning.kind == "date":
            return zones.convert(*self._dates(raw, meaning), meaning.zone)
        values = self._numbers(raw, meaning)
        if self.missing:
            words = pa.array([word.strip().lower() for word in self.missing])
            values = np.where(
                np.isin(values, np.fmax(*numerals.parse(words).values())), np.nan, values
            )
        if (infinite := np.isinf(values)).any():
            raise ValueError(
                f"column {raw.name!r} has an infinity in {self.place(int(infinite.argmax()))}; use "
                "NaN for a missing value"
            )
        return values

    def instants(self, raw: Raw, meaning: Meaning) -> np.ndarray:
        """A column of dates in UTC, and not in local time."""
        return zones.instants(*self._dates(raw, meaning), meaning.zone)

    def _settled(self, raw: Raw, meaning: Meaning) -> tuple[Meaning, np.ndarray]:
        values = self.read(raw, meaning)
        return meaning._replace(style=self._styles.get(raw.name, meaning.style)), values

    def _guess(self, raw: Raw, digits_are_labels: bool) -> Meaning:
        text = as_arrow(raw.values)
        if plain := self._at_a_glance(raw.name, text):
            return plain
        cells = Cells(text, self.missing)
        meaning = guessing.guess(raw.name, cells)
        if (
            digits_are_labels
            and meaning == Meaning(raw.name, "number")
            and self._labelled(raw, cells)
        ):
            return Meaning(raw.name, "category")
        if meaning.kind != "date":
            return meaning
        parsed = dates.parse(cells.text)
        if parsed.abbreviated.any():
            return meaning._replace(zone=AS_WRITTEN)
        local = self._choose(cells, parsed.readings, meaning, self.order, lambda: None)
        return meaning._replace(zone=zones.infer(local, parsed.offsets))

    def _at_a_glance(self, name: str, text: pa.Array) -> Meaning | None:
        """Plain decimals, ISO dates and free text are told without a look at each distinct cell."""
        sample = text[:_SAMPLE_ROWS]
        if matches(sample, _SURELY_POINT).any() and numerals.plain(text) is not None:
            return Meaning(name, "number")
        if matches(sample, _ISO_DATE).any() and dates.plain(text) is not None:
            return Meaning(name, "date")
        if len(text) > _SAMPLE_ROWS:
            cells = Cells(
                text.take(np.linspace(0, len(text) - 1, _SAMPLE_ROWS, dtype=int)), self.missing
            )
            if (
                2 * cells.known.sum() > _SAMPLE_ROWS
                and guessing.guess(name, cells).kind == "category"
            ):
                return Meaning(name, "category")
        return None

    def _labelled(self, raw: Raw, cells: Cells) -> bool:
        """Whether digits that are held as text are labels. A word among them is worth a warning."""
        if not guessing.could_be_labels(cells):
            return False
        if (words := cells.known & ~matches(cells.text, r"^\d+$")).any():
            cell, row = cells.first(words)
            self.warnings.append(
                f"column {raw.name!r} is read as labels, since {self.place(row)} has {cell!r}; if "
                "it holds amounts, correct that cell"
            )
        return True

    def _labels(self, raw: Raw) -> np.ndarray:
        labels = raw.labels()
        if not self.missing:
            return labels
        words = {fold(word) for word in self.missing}
        absent = words | {amount(word) for word in words} - {None}
        gone = {x for x in set(labels) if x and not absent.isdisjoint((fold(x), amount(fold(x))))}
        return np.array([None if label in gone else label for label in labels], object)

    def _numbers(self, raw: Raw, meaning: Meaning) -> np.ndarray:
        seconds_in_one = dates.HOUR if meaning.style == "time" else 1
        if raw.form == "number":
            return np.asarray(raw.values, float)
        if raw.form in ("time", "duration"):
            hours = raw.form == "time" and meaning.style != "duration"
            return raw.values / (dates.HOUR if hours else seconds_in_one)
        text = as_arrow(raw.labels() if raw.form == "date" else raw.values)
        if (values := self._plain_numbers(text, meaning)) is not None:
            return values

        cells = Cells(text, self.missing)
        written = cells.text
        if meaning.unit:
            numbers, units = numerals.split_units(written)
            written = pc.if_else(pc.equal(units, meaning.unit).fill_null(False), numbers, written)
        readings = numerals.parse(written)
        if meaning.style in ("time", "duration"):
            spans = dates.durations(written) / seconds_in_one
            if not np.isnan(spans).all():  # otherwise they come as plain hours or seconds
                readings = {meaning.style: spans}

        def habit() -> str | None:
            usual = None if matches(written, ",").any() else self.usual_mark
            return self._decimal_mark or meaning.style or usual

        return self._choose(cells, readings, meaning, self.decimal, habit)[cells.codes]

    def _plain_numbers(self, text: pa.Array, meaning: Meaning) -> np.ndarray | None:
        """The quick way, for numbers that no other decimal mark could make anything else."""
        if (self._styles.get(meaning.name) or self.decimal) not in (None, "point"):
            return None
        if (values := numerals.plain(text)) is not None and meaning.name not in self._styles:
            if matches(text[:_SAMPLE_ROWS], _SURELY_POINT).any():
                self._styles[meaning.name] = "point"
            elif matches(text, r"\.").any():
                return None
        return values

    def _dates(self, raw: Raw, meaning: Meaning) -> tuple[np.ndarray, np.ndarray | None]:
        """The dates on their own clocks, and their offsets from UTC."""
        if raw.form == "date":
            return raw.values, raw.offsets
        text = as_arrow(raw.values if raw.form == "text" else raw.labels())
        if not self.missing and (values := dates.plain(text)) is not None:
            return values, None
        cells = Cells(text, self.missing)
        parsed = dates.parse(dates.expand(cells.text))
        if parsed.abbreviated.any() and meaning.zone not in (None, AS_WRITTEN):
            cell, row = cells.first(parsed.abbreviated)
            raise ValueError(
                f"column {raw.name!r} is in the zone {meaning.zone}, but {self.place(row)} has "
                f"{cell!r}, whose letters fix no offset; write an offset such as -05:00, or none"
            )
        local = self._choose(cells, parsed.readings, meaning, self.order, lambda: meaning.style)
        return local[cells.codes], parsed.offsets[cells.codes]

    def _choose(
        self,
        cells: Cells,
        readings: dict[str, np.ndarray],
        meaning: Meaning,
        given: str | None,
        habit: Callable[[], str | None],
    ) -> np.ndarray:
        """The one reading that fits every cell.

        Args:
            cells: The column.
            readings: Its distinct cells' values under each style.
            meaning: The column's.
            given: The user's style. It holds wherever it could apply.
            habit: Gives the style to fall back on, if several fit and disagree.
        """
        shares = {style: cells.share(~np.isnan(values)) for style, values in readings.items()}
        settled = self._styles.get(meaning.name) or (given if shares.get(given or "") else None)
        allowed = [settled] if settled in readings else list(readings)
        fitting = [style for style in allowed if shares[style] == 1]
        if not fitting:
            self._refuse(cells, readings[max(allowed, key=shares.__getitem__)], meaning)
        style: str | None = fitting[0]
        values = readings[fitting[0]]
        differ = cells.known & np.any([readings[other] != values for other in fitting], axis=0)
        if differ.any():
            if (style := habit()) not in fitting:
                self._refuse_ambiguous(cells, differ, meaning, fitting)
        elif len(fitting) > 1 or (style == "ymd" and matches(cells.text, r"\d{4}").any()):
            return values  # these cells say nothing about how later ones are spelt
        assert style is not None
        self._styles[meaning.name] = style
        return readings[style]

    @cached_property
    def _decimal_mark(self) -> str | None:
        """That of the table's other numbers, if they agree."""
        marks: set[str] = set()
        for text in self.neighbours():
            cells = Cells(text[:_SAMPLE_ROWS], self.missing)
            readings = numerals.parse(cells.text).items()
            fitting = [mark for mark, values in readings if cells.share(~np.isnan(values)) == 1]
            marks.update(fitting if len(fitting) == 1 else ())
        return marks.pop() if len(marks) == 1 else None

    def _refuse(self, cells: Cells, values: np.ndarray, meaning: Meaning) -> NoReturn:
        cell, row = cells.first(np.isnan(values))
        what = f"{meaning.style}s" if meaning.style in ("time", "duration") else f"{meaning.kind}s"
        unit = f" in {meaning.unit}" if meaning.unit else ""
        raise ValueError(
            f"column {meaning.name!r} holds {what}{unit}, but {self.place(row)} has {cell!r}; "
            f"{self.advice.stray}"
        )

    def _refuse_ambiguous(
        self, cells: Cells, differ: np.ndarray, meaning: Meaning, styles: list[str]
    ) -> NoReturn:
        cell, row = cells.first(differ)
        option = "--dates" if meaning.kind == "date" else "--decimal"
        options = " or ".join(f"{option} {style}" for style in styles)
        raise ValueError(
            f"column {meaning.name!r} is ambiguous: {cell!r}, in {self.place(row)}, can be read in "
            f"more than one way; {self.advice.ambiguous.format(options=options)}"
        )
