"""A table as plain NumPy columns of three kinds, with what each column means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["number", "date", "category"]
"""Numbers are floats, dates are `DATE`s in local time, and categories are text or None."""

DATE = np.dtype("datetime64[us]")
MAX_COLUMNS = 10_000
AS_WRITTEN = "as written"
"""Stands for the zone of a column whose times are each in their own."""

_DTYPES: dict[Kind, Any] = {"number": float, "date": DATE, "category": object}


class Meaning(NamedTuple):
    """What a column holds, and how its training table spelt that."""

    name: str
    kind: Kind
    style: str | None = None  # "point" or "comma"; "dmy", "mdy" or "ymd"; "time" or "duration"
    unit: str | None = None  # what followed each number
    zone: str | None = None  # a name or an offset, whose local time the dates are in
    declared: bool = False  # the user called it a category, so each spelling is a level
    left_out: str | None = None  # why no model uses it; later tables' cells are then never read

    def blank(self, rows: int) -> np.ndarray:
        """A column in which every value is missing."""
        return np.full(rows, None, _DTYPES[self.kind])


@dataclass(frozen=True)
class Schema:
    """The meanings of a table's columns."""

    columns: tuple[Meaning, ...]
    named: bool = True  # false if the names are only positions
    missing: tuple[str, ...] = ()  # the user's own spellings of a missing value

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each column's name."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """Each column's kind."""
        return tuple(column.kind for column in self.columns)

    @cached_property
    def takes_a_matrix(self) -> bool:
        """Whether a matrix of numbers needs no interpreting."""
        return set(self.kinds) == {"number"} and not self.missing


class Table(NamedTuple):
    """Interpreted rows."""

    schema: Schema
    columns: Sequence[np.ndarray] | np.ndarray  # a list, or a matrix with a column in each row

    @property
    def rows(self) -> int:
        """How many there are."""
        return len(self.columns[0])

    def take(self, rows: Any) -> "Table":
        """Some of the rows."""
        if isinstance(self.columns, np.ndarray):
            return Table(self.schema, self.columns[:, rows])
        return Table(self.schema, [column[rows] for column in self.columns])


def is_sorted(values: np.ndarray, slack: Any = 0) -> bool:
    """Whether the values only rise, or only fall, but for steps back of at most `slack`."""
    if (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all():
        return True
    return bool(slack) and any(
        (np.maximum.accumulate(ordered) - ordered <= slack).all()
        for ordered in (values, values[::-1])
    )
