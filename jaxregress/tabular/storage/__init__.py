"""The model file. `records` has its contents, and `migrations` its past.

Nothing here runs code from a file.
"""

from pathlib import Path
from typing import BinaryIO

from jaxregress._runtime import container
from jaxregress._runtime.files import PathLike, replacing
from jaxregress.core.migration import migrate
from jaxregress.tabular.storage import records
from jaxregress.tabular.storage.migrations import FORMAT, MIGRATIONS
from jaxregress.tabular.storage.records import Commands, Contents

__all__ = ["FORMAT", "Commands", "Contents", "load", "read", "save", "to_bytes"]


def to_bytes(contents: Contents) -> bytes:
    """The file that holds these contents."""
    return container.pack(records.write_contents(contents), FORMAT)


def save(path: PathLike, contents: Contents) -> None:
    """Write a file, atomically."""
    data = to_bytes(contents)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def read(file: BinaryIO, name: str) -> Contents:
    """The contents of an open file of any format so far. Messages call it `name`."""
    document, version = container.unpack(file, name, FORMAT)
    try:
        return records.read_contents(migrate(document, version, FORMAT, MIGRATIONS))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{name} is damaged: its records are incomplete ({error})") from error


def load(path: PathLike) -> Contents:
    """The contents of the file at a path."""
    with Path(path).open("rb") as file:
        return read(file, str(path))
