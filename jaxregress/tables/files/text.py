"""Turn a file's bytes into text, and hand it to the reader of its format."""

import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import chardet

from jaxregress.tables.files import delimited, typed
from jaxregress.tables.files.sheet import Sheet

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_STRETCH_BYTES = 2**24
_HEAD_LINES = 200  # the lines that show the layout


def open_text(path: Path, name: str, expected: Collection[str]) -> Sheet:
    """The table in a file of CSV, or of JSON Lines."""
    data = _telling_stretch(path)
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    if (encoding := found["encoding"]) is None:
        raise ValueError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252")
    with path.open(encoding=encoding, newline="") as file:
        head = file.read(delimited.BLOCK_BYTES).removeprefix("\ufeff")
    if not re.search(r"[^\s,;|\"]", head):
        raise ValueError(f"{name} is empty")
    if re.match(r'\s*\[?\s*\{\s*"[^"]*"\s*:', head):
        return typed.open_json_lines(path, name, encoding)
    lines = list(islice(io.StringIO(head, newline=""), _HEAD_LINES))
    return delimited.open_delimited(path, name, encoding, lines, expected)


def _telling_stretch(path: Path) -> bytes:
    """The whole file or, so that memory stays bounded, its first long stretch that is not ASCII."""
    with path.open("rb") as file:
        while True:
            data = file.read(_STRETCH_BYTES) + file.readline(_STRETCH_BYTES)
            if not data.isascii() or b"\0" in data or not file.peek(1):
                return data
