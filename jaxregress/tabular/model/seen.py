"""Know the rows that a model has learnt, so that overlapping exports count once."""

import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxregress.tables.names import level
from jaxregress.tables.table import Schema, Table

WINDOW_ROWS = 10_000  # over a year of hourly rows, in 160 kB
_HASH_BYTES = 8


class Rows(NamedTuple):
    """Rows in time order, each known by a hash of its time and its values."""

    times: np.ndarray
    hashes: np.ndarray


class Window(NamedTuple):
    """The latest rows that were learnt. Anything earlier is taken to have been."""

    times: np.ndarray
    hashes: np.ndarray
    start: float | None  # the earliest time from which every learnt row is here

    def is_old(self, rows: Rows) -> np.ndarray:
        """Which rows lie before the window."""
        return rows.times < (-np.inf if self.start is None else self.start)

    def holds(self, rows: Rows) -> np.ndarray:
        """Which rows were learnt. Of equal rows, only as many were as the window has."""
        left = Counter(self.hashes.tolist())
        held = np.zeros(len(rows.hashes), bool)
        for row, key in enumerate(rows.hashes.tolist()):
            held[row] = left[key] > 0
            left[key] -= 1
        return held

    def extended(self, rows: Rows) -> "Window":
        """The window with these rows too, less the earliest if it then has too many."""
        times = np.concatenate([self.times, rows.times])
        hashes = np.concatenate([self.hashes, rows.hashes])
        start = self.start
        if len(times) > WINDOW_ROWS:  # rows of one time leave together
            start = float(np.nextafter(np.sort(times)[-WINDOW_ROWS - 1], np.inf))
        kept = times >= (-np.inf if start is None else start)
        return Window(times[kept], hashes[kept], start)


NOTHING = Window(np.empty(0), np.empty(0, np.uint64), None)


def of_training(schema: Schema, features: Table, targets: Table, times: np.ndarray) -> Window:
    """The window of a newly fitted model, whose rows are in time order."""
    last = slice(-WINDOW_ROWS - 1, None)  # one more than fits shows where the window starts
    rows = identify(schema, features.take(last), targets.take(last), times[last])
    return NOTHING._replace(start=float(times[0])).extended(rows)


def identify(schema: Schema, features: Table, targets: Table, times: np.ndarray) -> Rows:
    """Hash each row by what the model reads of it, which is the same in any file or spelling."""
    pairs = zip(schema.columns, features.columns, strict=True)
    used = [values for meaning, values in pairs if not meaning.left_out]
    words = np.column_stack([times.view(np.uint64), *map(_words, [*used, *targets.columns])])
    return Rows(times, np.array([_hash(row.tobytes()) for row in words], np.uint64))


def _words(values: np.ndarray) -> np.ndarray:
    """64 bits for each value."""
    if values.dtype == object:
        hashes = {label: _hash(level(label).encode()) for label in set(values)}
        return np.array([hashes[label] for label in values], np.uint64)
    if values.dtype.kind == "M":
        return values.view(np.uint64)
    # Programs round the last digits differently, and NaN and 0 have several patterns of bits.
    with np.errstate(over="ignore"):
        rounded = np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float32)
    return rounded.view(np.uint32).astype(np.uint64)


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=_HASH_BYTES).digest())
