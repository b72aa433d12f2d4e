"""Bring a stored record up to today's format, one migration at a time."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]
Migrations: TypeAlias = Mapping[int, Callable[[Record], Record]]
"""For each earlier format, the function that rewrites its record in the next format."""


def check_format(what: str, version: object, current: int) -> int:
    """Return the version as a number, or refuse one that this release cannot read."""
    if not isinstance(version, int | float) or not version >= 1 or version % 1:
        raise ValueError(f"{what} is damaged: it calls its format {version!r}")
    if version > current:
        raise ValueError(
            f"{what} has format {version:g}, from a newer jaxregress; this one reads formats up to "
            f"{current}. Upgrade jaxregress"
        )
    return int(version)


def migrate(record: Record, version: int, current: int, migrations: Migrations) -> Record:
    """Apply each migration that lies between a record's format and the current one."""
    for step in range(version, current):
        record = migrations[step](record)
    return record
