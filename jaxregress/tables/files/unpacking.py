"""From a path or standard input to a plain file on disk, within limits on its unpacked size."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

STANDARD_INPUT = Path("-")
MAX_UNPACKED_BYTES = 8 * 10**9  # it is unpacked into the folder for temporary files
# Past this size, a file may unpack to only this many times its own. Real tables stay far below.
ANY_RATIO_BYTES = 250 * 10**6
MAX_RATIO = 100

Kind = Literal["text", "parquet", "workbook"]

_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_COPY_BYTES = 2**22
_DAMAGE = OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if len(members) != 1:
            raise zipfile.BadZipFile(f"it holds {len(members)} files, and not one table")
        return archive.open(members[0])


_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
    _ZIP: _only_member,
}


@contextmanager
def unpacked(path: Path, name: str) -> Iterator[tuple[Path, Kind]]:
    """A plain file with the path's contents, and what kind of file that is."""
    with ExitStack() as stack:

        def scratch() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"

        if path == STANDARD_INPUT or path.is_fifo():  # a table is read more than once
            source = (
                sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            )
            with (path := scratch()).open("wb") as copy:
                shutil.copyfileobj(source, copy)
        elif path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError(f"{name} is not a regular file; save the table first")

        start = _start(path)
        opener = next((each for magic, each in _OPENERS.items() if start.startswith(magic)), None)
        try:
            if opener and not _is_workbook(path, name):
                _unpack(opener, path, plain := scratch(), name)
                path = plain
            workbook = _is_workbook(path, name)
        except _DAMAGE as error:
            raise ValueError(f"{name} cannot be unpacked: {error}") from error
        yield path, "workbook" if workbook else "parquet" if _start(path)[:4] == b"PAR1" else "text"


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _is_workbook(path: Path, name: str) -> bool:
    start = _start(path)
    if not start.startswith(_ZIP):
        return start.startswith(_OLD_WORKBOOK)
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path, name)
        return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _unpack(opener: Callable[[Path], Any], packed: Path, plain: Path, name: str) -> None:
    with opener(packed) as source, plain.open("wb") as copy:
        while block := source.read(_COPY_BYTES):
            _check_size(copy.tell() + len(block), packed, name)
            copy.write(block)


def _check_size(size: int, packed: Path, name: str) -> None:
    limit = min(max(ANY_RATIO_BYTES, MAX_RATIO * packed.stat().st_size), MAX_UNPACKED_BYTES)
    if size > limit:
        raise ValueError(
            f"{name} unpacks to more than {limit:,} bytes, the limit for a packed file of its "
            "size; unpack it yourself, or save it as CSV"
        )
