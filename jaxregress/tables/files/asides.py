"""What stands among a table's rows and is none of them: blanks, comments, notes and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables.cells import mask, matches
from jaxregress.tables.files.sheet import EMPTY, Batch, Sheet
from jaxregress.tables.names import MISSING, fold

COMMENT = "a comment"
TOTAL = "it is a total"
HEADER = "the header again"
UNITS = "it gives units"

_SURE_TOTAL = r"(grand|sub)[ -]?totals?( .*)?"
_TOTAL = r"(.* )?totals?|total .*|sum|summe|gesamt|overall"
_STATISTIC = r"average|avg|mean|median|count|min(imum)?|max(imum)?|std\.?( ?dev\.?)?"
_SUMMARY = rf"^\s*({_SURE_TOTAL}|{_TOTAL}|{_STATISTIC}):?\s*$"
_PROSE = r"^\s*(#|\*+ ?\w|\D[^\s\d]*:? \S+ \S|\w+: \S)"
_NUMERIC = r"^\W*\d"
_SAMPLE_ROWS = 200  # that show what a column's cells are like

IsLevel = Callable[[int, str], bool]
"""Whether a model knows this text as a level of the column at this position."""


def of_line(text: str, *, alone: bool) -> str | None:
    """Why a line is no row, given that it has the wrong number of cells, or one `alone`."""
    if not text:
        return EMPTY
    if text.startswith("#") or (alone and re.match(_PROSE, text)):
        return COMMENT
    return TOTAL if re.match(rf"({_SURE_TOTAL}|totals?)\b", text, re.IGNORECASE) else None


def under_header(name: str, batch: Batch, header: list[str], unit: str) -> Batch:
    """The batch with the header's names, unless a cell beyond them holds something."""
    for column in batch.cells.columns[len(header) :]:
        if (filled := _filled(column)).any():
            row = int(filled.argmax())
            raise ValueError(
                f"{name}, {unit} {batch.lines[row]}: the value {column[row].as_py()!r} has no "
                "column name above it"
            )
    return Batch(batch.cells.select(range(len(header))).rename_columns(header), batch.lines)


def rows_of(sheet: Sheet, is_level: IsLevel) -> Iterator[Batch]:
    """The sheet's batches, without what is no row. Each such line is counted as left out."""
    if not sheet.typed_by_hand:
        yield from sheet.batches
        return
    held = next(sheet.batches)
    if _starts_with_units(held.cells):
        sheet.left_out.add(UNITS, held.lines[:1])
        held = Batch(held.cells.slice(1), held.lines[1:])
    for batch in sheet.batches:
        if len(batch.lines) < _SAMPLE_ROWS:  # too few to be judged alone
            held = Batch(
                pa.concat_tables([held.cells, batch.cells]), np.r_[held.lines, batch.lines]
            )
        else:
            yield _sifted(sheet, held, is_level, last=False)
            held = batch
    yield _sifted(sheet, held, is_level, last=True)


def sift(batch: Batch, is_level: IsLevel, *, last: bool) -> dict[str, np.ndarray]:
    """For each reason, a mask of the rows that it leaves out. The table ends here if `last`."""
    positions, starts = _first_cells(batch.cells)
    empty = positions < 0
    suspects = np.flatnonzero(
        mask(pc.match_substring_regex(starts, f"{_SUMMARY}|{_PROSE}", ignore_case=True))
        | mask(pc.is_in(starts, pa.array(batch.cells.column_names)))
    )
    known = [is_level(positions[row], starts[row].as_py()) for row in suspects]
    suspects = suspects[~np.array(known, bool)]
    reasons = {reason: np.zeros(len(empty), bool) for reason in (COMMENT, TOTAL, HEADER)}
    if len(suspects):
        judge = _Judge(batch.cells, positions, starts, suspects)
        headers = judge.headers()
        comments = judge.comments() & ~headers
        reasons[HEADER][suspects] = headers
        reasons[COMMENT][suspects] = comments
        reasons[TOTAL][suspects] = judge.totals(last) & ~(headers | comments)
    return {EMPTY: empty} | reasons


def _sifted(sheet: Sheet, batch: Batch, is_level: IsLevel, *, last: bool) -> Batch:
    reasons = sift(batch, is_level, last=last)
    for reason, rows in reasons.items():
        sheet.left_out.add(reason, batch.lines[rows])
    return batch.without(np.any(list(reasons.values()), axis=0))


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    if column.type != pa.string():
        return mask(column.combine_chunks().is_valid())
    return mask(pc.not_equal(pc.utf8_trim_whitespace(column.combine_chunks()), ""))


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    """Whether most cells start with a digit, as numbers and dates do."""
    if column.type != pa.string():
        return not pa.types.is_boolean(column.type)
    return bool(2 * matches(column.combine_chunks(), _NUMERIC).sum() > _filled(column).sum())


def _starts_with_units(cells: pa.Table) -> bool:
    """Whether the first row has words over several columns of numbers, and nothing else."""
    first = [column[0].as_py() for column in cells.columns] if len(cells) > 1 else []
    units = 0
    for cell, below in zip(first, cells[1:_SAMPLE_ROWS].columns, strict=False):
        if not (text := fold("" if cell is None else str(cell))):
            continue
        is_unit = text == "-" or not (text in MISSING or re.match(_NUMERIC, text))
        if not (isinstance(cell, str) and is_unit and (text == "-" or _holds_numbers(below))):
            return False
        units += _holds_numbers(below)
    return units > 1


def _first_cells(cells: pa.Table) -> tuple[np.ndarray, pa.Array]:
    """The position of each row's first cell that holds anything, or -1; and its text, if any."""
    positions = np.full(len(cells), -1)
    starts = pa.nulls(len(cells), pa.string())
    for position, column in enumerate(cells.columns):
        if (first := (positions < 0) & _filled(column)).any():
            positions[first] = position
            if column.type == pa.string():
                starts = pc.if_else(first, column.combine_chunks(), starts)
        if (positions >= 0).all():
            break
    return positions, starts


class _Judge:
    """Weighs the rows that start like an aside against the others. Results are for each suspect."""

    def __init__(
        self, cells: pa.Table, positions: np.ndarray, starts: pa.Array, suspects: np.ndarray
    ) -> None:
        self.cells = cells
        self.suspects = suspects
        self.positions = positions[suspects]
        self.starts = starts
        self.labels = [fold(text).rstrip(":") for text in starts.take(suspects).to_pylist()]
        self.rows = np.flatnonzero(positions >= 0)
        self.others = np.setdiff1d(self.rows, suspects)
        self.filled = np.array([_filled(column) for column in cells.columns]).T

    def headers(self) -> np.ndarray:
        """Rows that repeat the header, as where files were joined."""
        rows = self.cells.take(self.suspects)
        pairs = zip(rows.columns, rows.column_names, strict=True)
        return np.all([column.cast(pa.string()).to_numpy() == name for column, name in pairs], 0)

    def comments(self) -> np.ndarray:
        """Prose with nothing beside it, and what follows "# " unless most rows start so."""
        alone = (self.filled[self.suspects].sum(axis=1) == 1) & (self.cells.num_columns > 1)
        marked = self._labelled(r"#( .*)?")
        return (alone & ~self._labelled(_SUMMARY) & ~self._labelled(r"#\S+")) | (
            marked & (2 * marked.sum() < len(self.rows))
        )

    def totals(self, last: bool) -> np.ndarray:
        """Rows with a word such as Total, where something shows that it is no label."""
        summary = self._labelled(_SUMMARY)
        if len(self.others) < 2 or not summary.any():
            return summary & self._labelled(_SURE_TOTAL)
        evidence = self._labelled(_SURE_TOTAL) | self._among_numbers() | self._close_groups()
        return summary & (evidence | self._with_gaps() | (last & self._close_the_table(summary)))

    def _labelled(self, pattern: str) -> np.ndarray:
        return np.array([bool(re.fullmatch(pattern, label)) for label in self.labels])

    def _among_numbers(self) -> np.ndarray:
        """The word stands in a column of numbers or dates."""
        sample = self.cells.take(self.others[:_SAMPLE_ROWS])
        found = {at: _holds_numbers(sample[at]) for at in set(self.positions.tolist())}
        return np.array([found[position] for position in self.positions])

    def _with_gaps(self) -> np.ndarray:
        """Each row with that word lacks a cell that all other rows have."""
        gapped = (~self.filled[self.suspects] & self.filled[self.others].all(axis=0)).any(axis=1)
        complete = {label for label, gap in zip(self.labels, gapped, strict=True) if not gap}
        return np.array([label not in complete for label in self.labels])

    def _close_groups(self) -> np.ndarray:
        """A row of North Total follows a row of North, as a spreadsheet's subtotals do."""
        above = self.starts.take(np.maximum(self.suspects - 1, 0)).fill_null("").to_pylist()
        pairs = zip(self.labels, map(fold, above), strict=True)
        return np.array([label in (f"{group} total", f"total {group}") for label, group in pairs])

    def _close_the_table(self, summary: np.ndarray) -> np.ndarray:
        """Only such rows follow, and no other row has the word."""
        counts = Counter(self.labels)
        unique = summary & np.array([counts[label] == 1 for label in self.labels])
        plain = self._labelled(rf"totals?|sum|summe|gesamt|overall|{_STATISTIC}")
        return unique & plain & (self.suspects > self.others[-1])
