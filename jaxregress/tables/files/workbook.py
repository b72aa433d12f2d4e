"""Read one sheet of a workbook."""

import re
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from jaxregress.tables.files import asides, layout
from jaxregress.tables.files.sheet import Batch, LeftOut, Sheet
from jaxregress.tables.files.typed import as_column
from jaxregress.tables.names import find
from jaxregress.tables.raw import spell

MAX_CELLS = 30_000_000  # a sheet is held in memory, with its empty cells, at some 100 bytes each

_EXACT_INTEGERS = 2**53
_HEAD_BYTES = 2**12
_STATED_END = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*>')


def open_workbook(path: Path, name: str, expected: Collection[str], sheet: str | None) -> Sheet:
    """The table on the given sheet, or else on the only one that could hold it."""
    _check_extent(path, name)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = _rows(_choose(book, name, expected, sheet, not _is_open_document(path)))
    except CalamineError as error:
        raise ValueError(f"{name} is not a readable workbook: {error}") from error
    if not (top := _top(rows)):
        raise ValueError(f"{name} is empty")
    left_out = LeftOut("row")
    header = layout.find_header(name, top, expected, left_out)
    body = rows[header.last_line :]
    columns = [_column([row[position] for row in body]) for position in range(len(rows[0]))]
    cells = pa.table(columns, list(map(str, range(len(columns)))))
    batch = Batch(cells, header.last_line + 1 + np.arange(len(body)))
    batch = asides.under_header(name, batch, header.cells, left_out.unit)
    return Sheet(name, header.cells, iter([batch]), left_out, typed_by_hand=True)


def _is_open_document(path: Path) -> bool:
    """The reader cannot tell the merged cells of an .ods file."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, "content.xml").exists()


def _check_extent(path: Path, name: str) -> None:
    """One stray cell far from the table would have the reader fill the memory with empty ones."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for part in (
            each for each in archive.namelist() if re.match(r"xl/worksheets/[^/]+xml$", each)
        ):
            with archive.open(part) as file:
                stated = _STATED_END.search(file.read(_HEAD_BYTES))
            if stated and 1 < _cells_up_to(stated[1].decode()) <= MAX_CELLS:
                continue
            # The stated extent counts cells that only have a format, so look for those with values.
            letters, row = b"A", b"1"
            for found in _FILLED_CELL.finditer(archive.read(part)):
                letters = max(letters, found[1], key=lambda column: (len(column), column))
                row = found[2]
            if _cells_up_to(end := (letters + row).decode()) > MAX_CELLS:
                raise ValueError(
                    f"{name} has a sheet that reaches to {end}; the limit is {MAX_CELLS:,} cells. "
                    "Clear any stray cells, or save the table as CSV"
                )


def _cells_up_to(cell: str) -> int:
    row, column = xl_cell_to_rowcol(cell)
    return (row + 1) * (column + 1)


def _choose(
    book: CalamineWorkbook, name: str, expected: Collection[str], given: str | None, merges: bool
) -> CalamineSheet:
    def load(title: str) -> CalamineSheet:
        return book.get_sheet_by_name(title, load_merged_cells=merges)

    titles = book.sheet_names
    if given is not None:
        numbered = given not in titles and given.isdecimal() and 1 <= int(given) <= len(titles)
        position = (
            int(given) - 1 if numbered else find(given, titles, among="workbook", what="sheet")
        )
        return load(titles[position])
    visible = [
        each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible
    ]
    if len(visible) == 1:
        return load(visible[0])

    def fit(title: str) -> tuple[int, bool]:
        top = _top(load(title).to_python(nrows=2 * layout.HEADER_ROWS))
        return layout.names_found(top, expected), bool(top)

    fits = {title: fit(title) for title in visible}
    best = [title for title in visible if fits[title] == max(fits.values())]
    if len(best) > 1:
        raise ValueError(
            f"{name} has several sheets that could hold the table: {', '.join(map(repr, best))}; "
            "name one with --sheet"
        )
    return load(best[0])


def _rows(sheet: CalamineSheet) -> list[list[Any]]:
    """From the sheet's first row and its first used column. A label merged downward is repeated."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    first = sheet.start[1] if sheet.start else 0
    return [row[first:] for row in rows] if first else rows


def _top(rows: list[list[Any]]) -> list[layout.Row]:
    def filled() -> Iterator[layout.Row]:
        for number, row in enumerate(rows, 1):
            cells = [spell(cell) or "" for cell in row]
            if "".join(cells).strip():
                yield layout.Row(cells, number, number)

    return list(islice(filled(), layout.HEADER_ROWS))


def _column(cells: list[Any]) -> pa.Array:
    """A spreadsheet holds every number as a float; here the whole ones become integers again."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types == {float} and all(
        not v or (v.is_integer() and abs(v) < _EXACT_INTEGERS) for v in values
    ):
        return as_column([None if value is None else int(value) for value in values], {int})
    return as_column(values, types)
