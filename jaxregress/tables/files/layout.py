"""Find the table under a title: its separator, and its header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxregress.tables.files.sheet import TITLE, LeftOut
from jaxregress.tables.names import fold

DELIMITERS = "\t;|,"  # a tie goes to the first: a comma may be a decimal mark
HEADER_ROWS = 50  # the header is among the first this many rows that hold anything
_TITLE_CELLS = 2  # as in "Author, me"


class Row(NamedTuple):
    """A row near the top of a file."""

    cells: list[str]
    first_line: int  # counted from 1
    last_line: int


def split_lines(lines: list[str], expected: Collection[str]) -> tuple[str, list[Row]]:
    """The separator that gives a header and the most even rows, and the rows that it gives."""
    tables = {delimiter: _parsed(lines, delimiter) for delimiter in DELIMITERS}
    wanted = set(map(fold, expected))

    def has_header(delimiter: str) -> bool:
        rows = tables[delimiter][:HEADER_ROWS]
        return any(len(row.cells) > 1 and _named(row, wanted) for row in rows)

    def even_rows(delimiter: str) -> int:
        widths = Counter(len(row.cells) for row in tables[delimiter] if len(row.cells) > 1)
        return max(widths.values(), default=0)

    best = max(DELIMITERS, key=lambda delimiter: (has_header(delimiter), even_rows(delimiter)))
    uneven = 2 * even_rows(best) <= len(tables[best])
    if not has_header(best) and (uneven or (len(wanted) == 1 and _named(tables[best][0], wanted))):
        # One column: split at a character that does not occur.
        best = next((each for each in reversed(DELIMITERS) if not even_rows(each)), best)
    return best, tables[best]


def find_header(
    name: str, rows: Sequence[Row], expected: Collection[str], left_out: LeftOut
) -> Row:
    """The first row with the most expected names, and then with the most words.

    Its cells end with the last name. The rows above it are counted as left out.
    """
    wanted = set(map(fold, expected))

    def likeness(row: Row) -> tuple[int, int]:
        return _named(row, wanted), sum(bool(re.search(r"[^\d\s.,+-]", c)) for c in row.cells)

    candidates = rows[:HEADER_ROWS]
    if not any(_named(row, wanted) for row in candidates):  # then no row of data may pass for it
        usual = Counter(len(_filled(row)) for row in candidates).most_common(1)[0][0]
        wide = (row for row in candidates if len(row.cells) >= usual)
        candidates = [next(row for row in wide if len(_filled(row)) >= usual - 1)]
    header = max(candidates, key=likeness)
    if likeness(header) == (0, 0) and header.cells[:2] != ["0", "1"][: len(header.cells)]:
        raise ValueError(f"{name} has no header: its first row must name the columns")
    for row in rows[: rows.index(header)]:
        like_data = len(_filled(row)) >= max(len(_filled(header)) - 1, _TITLE_CELLS + 1)
        left_out.add("above the header" if like_data else TITLE, [row.first_line])
    cells = _uncommented(header.cells)
    while not cells[-1].strip():
        cells.pop()
    return header._replace(cells=cells)


def names_found(rows: Sequence[Row], expected: Collection[str]) -> int:
    """The most expected names that any row near the top has."""
    wanted = set(map(fold, expected))
    return max((_named(row, wanted) for row in rows[:HEADER_ROWS]), default=0)


def _parsed(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter)
    rows = []
    line = 1
    for cells in reader:
        rows.append(Row(cells, line, reader.line_num))
        line = reader.line_num + 1
    return [row for row in rows if _filled(row)]


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell.strip()]


def _named(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, _uncommented(row.cells))))


def _uncommented(cells: list[str]) -> list[str]:
    """NumPy writes its header as a comment. A name such as "# of rooms" stays."""
    return [re.sub(r"^# (?=\S+$)", "", cells[0]), *cells[1:]]
