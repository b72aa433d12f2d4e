"""Read CSV and its kin in batches. A damaged row is refused by its line, never swallowed."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxregress.tables.files import asides, layout
from jaxregress.tables.files.sheet import Batch, LeftOut, Sheet

BLOCK_BYTES = 2**21  # also the longest row
_LINE_END = r"\r\n|\r|\n"
_SHOWN_CHARACTERS = 80


def open_delimited(
    path: Path, name: str, encoding: str, lines: list[str], expected: Collection[str]
) -> Sheet:
    """The table in a file that starts with these lines."""
    csv.field_size_limit(BLOCK_BYTES)
    left_out = LeftOut("line")
    delimiter, rows = layout.split_lines(lines, expected)
    header = layout.find_header(name, rows, expected, left_out)
    below = [len(row.cells) for row in rows if row.first_line > header.first_line]
    widths = Counter(width for width in below if width >= len(header.cells))
    width = max(widths, key=widths.__getitem__, default=len(header.cells))
    reader = _Reader(path, name, encoding, delimiter, header, width, left_out)
    if any(row.last_line > row.first_line for row in rows):
        reader.check_lines()
    usual_mark = (
        "point" if delimiter == "," else None
    )  # a decimal comma calls for another separator
    return Sheet(name, header.cells, reader.batches(), left_out, True, usual_mark)


@dataclass
class _Reader:
    """Arrow parses; it numbers records and not lines, and lets a quote stay open without a word."""

    path: Path
    name: str
    encoding: str
    delimiter: str
    header: layout.Row
    width: int  # of a row, which may end in separators that the header lacks
    left_out: LeftOut
    _skipped: dict[int, str] = field(default_factory=dict)  # why, by the number of the record
    _records: int = 0  # how many have been given out or skipped, the header's lines included
    _further_lines: int = 0  # inside the quoted cells of those
    _checked: bool = False

    def batches(self) -> Iterator[Batch]:
        """The file's rows."""
        self._records = self.header.last_line
        positions = list(map(str, range(self.width)))
        empty = pa.table(dict.fromkeys(positions, pa.array([], pa.string())))
        try:
            for cells in self._parse(empty.schema) if self._has_rows() else ():
                yield self._numbered(pa.Table.from_batches([cells]))
        except (pa.ArrowInvalid, UnicodeError) as error:
            self.check_lines()
            raise ValueError(f"{self.name} is not a readable table: {error}") from error
        yield self._numbered(empty)  # it accounts for any skipped lines at the very end

    def _has_rows(self) -> bool:
        with self.path.open(encoding=self.encoding, newline="") as file:
            return any(number >= self.header.last_line for number, _ in enumerate(file))

    def _parse(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self.path)) as file:
            yield from pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=self.header.last_line,
                    column_names=schema.names,
                    encoding=self.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._on_ragged_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=schema),
            )

    def _on_ragged_row(self, row: Any) -> str:
        if reason := self._aside(row.text, row.actual_columns):
            self._skipped[row.number] = reason
        return "skip" if reason else "error"

    def _aside(self, text: str, cells: int) -> str | None:
        """Why a line of the wrong width is no row, if it is none."""
        if re.search(_LINE_END, text):
            return None
        return asides.of_line(text.strip(layout.DELIMITERS + ' "'), alone=cells == 1)

    def _numbered(self, cells: pa.Table) -> Batch:
        """The rows with their lines, checked for open quotes and cut to the header's width."""
        candidates = self._records + 1 + np.arange(len(cells) + len(self._skipped))
        records = candidates[~np.isin(candidates, list(self._skipped))][: len(cells)]
        inner = self._inner_lines(cells)
        before = self._further_lines + np.r_[0, inner.cumsum()]
        lines = records + before[:-1]
        if inner.any():
            self.check_lines()

        last = records[-1] if len(records) else np.inf
        for record in [record for record in self._skipped if record < last]:
            line = record + before[records.searchsorted(record)]
            self.left_out.add(self._skipped.pop(record), [line])
        self._records = records[-1] if len(records) else self._records
        self._further_lines = before[-1]
        return asides.under_header(self.name, Batch(cells, lines), self.header.cells, "line")

    def _inner_lines(self, cells: pa.Table) -> np.ndarray:
        """How many line ends each row holds inside its cells."""
        counts = np.zeros(len(cells), int)
        for column in cells.columns:
            data = b"".join(chunk.buffers()[-1] or b"" for chunk in column.chunks)
            if b"\n" in data or b"\r" in data:  # far quicker than asking each cell
                counts += pc.count_substring_regex(column, _LINE_END).to_numpy()
        return counts

    def check_lines(self) -> None:
        """Go over the file once more, slowly, and refuse the first row that is damaged.

        Only a file with a cell of several lines, or one that stopped Arrow, needs this.
        """
        if self._checked:
            return
        self._checked = True
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            reader = csv.reader(file, delimiter=self.delimiter, strict=True)
            while True:
                line = reader.line_num + 1
                try:
                    self._check_row(next(reader), line, several=reader.line_num > line)
                except StopIteration:
                    return
                except csv.Error as error:  # text after a closing quote is harmless within a line
                    if reader.line_num > line or "expected after" not in str(error):
                        self._refuse_open_quote(line)

    def _check_row(self, cells: list[str], line: int, *, several: bool) -> None:
        text = self.delimiter.join(cells)
        ragged = line > self.header.last_line and len(cells) != self.width
        if several and (ragged or any(map(self._holds_rows, cells))):
            self._refuse_open_quote(line)
        if ragged and not self._aside(text, len(cells)):
            raise ValueError(
                f"{self.name}, line {line}: the row has {len(cells)} cells, not {self.width}: "
                f"{text[:_SHOWN_CHARACTERS]!r}"
            )

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell has several lines, and about the separators of as many rows.

        Those that stand as in prose or in an address do not count.
        """
        line_ends = len(re.findall(rf"(?:{_LINE_END})+", cell))
        if not self.header.cells[-1].startswith(" "):
            cell = re.sub(r"(?<=\w)[,;](?= )|(?<=[^\W\d]),(?=\r?\n[^\W\d])", "", cell)
        separators = (self.width - 1) * max(1, line_ends // 2)
        return line_ends > 0 and cell.count(self.delimiter) >= separators

    def _refuse_open_quote(self, line: int) -> NoReturn:
        raise ValueError(
            f'{self.name}, line {line}: a quote (") opens a cell that runs on past the end of its '
            "row; close or remove it"
        )
