"""Tables in files: CSV and its kin, workbooks, Parquet and JSON Lines, packed or not.

A file's format is told from its contents, never from its name.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxregress.tables.files import unpacking
from jaxregress.tables.files.sheet import Batch, LeftOut, Sheet

__all__ = ["Batch", "LeftOut", "Sheet", "open_sheet"]


@contextmanager
def open_sheet(path: Path, expected: Collection[str], sheet: str | None = None) -> Iterator[Sheet]:
    """Open a table, to read it batch by batch.

    Args:
        path: The file, or "-" for standard input.
        expected: Names that the header should have. They tell it from a title.
        sheet: The name or number of a workbook's sheet.
    """
    name = "standard input" if path == unpacking.STANDARD_INPUT else str(path)
    with unpacking.unpacked(path, name) as (plain, kind):
        if sheet is not None and kind != "workbook":
            raise ValueError(f"--sheet is for workbooks, and {name} is not one")
        # Each reader's library is imported only for its own files.
        if kind == "workbook":
            from jaxregress.tables.files.workbook import open_workbook

            yield open_workbook(plain, name, expected, sheet)
        elif kind == "parquet":
            from jaxregress.tables.files.typed import open_parquet

            with plain.open("rb") as file:
                yield open_parquet(file, name)
        else:
            from jaxregress.tables.files.text import open_text

            yield open_text(plain, name, expected)
