"""A table in a file, and the account of the rows that were left out of it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from jaxregress.tables.table import MAX_COLUMNS

EMPTY = "empty"
TITLE = "a title"

BATCH_CELLS = 2**19
_KEPT_LINES = 1000  # of the lines left out for one reason; the rest are only counted
_SHOWN_RANGES = 8


class Batch(NamedTuple):
    """Some rows of a file."""

    cells: pa.Table
    lines: np.ndarray  # where each row starts, counted from 1

    def without(self, rows: np.ndarray) -> "Batch":
        """The batch without the rows of this mask."""
        return Batch(self.cells.filter(~rows), self.lines[~rows]) if rows.any() else self


@dataclass
class LeftOut:
    """Which rows were left out, and why."""

    NO_ROWS: ClassVar = EMPTY, TITLE

    unit: str  # what the file's rows are counted in: "line" or "row"
    counts: Counter[str] = field(default_factory=Counter)
    lines: dict[str, list[int]] = field(default_factory=dict)

    def add(self, reason: str, lines: Iterable[int]) -> None:
        """Count these lines."""
        if numbers := [int(line) for line in lines]:
            self.counts[reason] += len(numbers)
            self.lines[reason] = sorted([*self.lines.get(reason, ()), *numbers])[:_KEPT_LINES]

    def where(self, reason: str) -> str:
        """Such as "lines 3, 7 to 9"."""
        lines = self.lines[reason]
        runs = [[n for _, n in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])]
        shown = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs]
        more = len(runs) > _SHOWN_RANGES or self.counts[reason] > len(lines)
        plural = "s" * (self.counts[reason] > 1)
        return f"{self.unit}{plural} {', '.join(shown[:_SHOWN_RANGES])}" + ", and more" * more


@dataclass
class Sheet:
    """A table that is being read. The cells of a CSV file stay text."""

    name: str  # of the file, for messages
    columns: list[str]
    batches: Iterator[Batch]  # at least one
    left_out: LeftOut
    typed_by_hand: bool  # people edit such files, so notes and totals may stand among the rows
    usual_mark: str | None = None  # the decimal mark that the format implies

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise ValueError(
                f"{self.name} has {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        counts = Counter(column.strip() for column in self.columns if column.strip())
        if repeated := [column for column, count in counts.items() if count > 1]:
            raise ValueError(f"{self.name} has several columns named {repeated[0]!r}; rename one")


def batch_rows(columns: int) -> int:
    """How many rows of this width make a batch. A prediction adds columns to the narrowest."""
    return BATCH_CELLS // max(columns, 8)
