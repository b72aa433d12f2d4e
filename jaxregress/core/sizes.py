"""Arithmetic on numbers of rows: cutting them into chunks, and rounding them up."""

from typing import Any

_CHEAP_ROWS = 256  # below this, a call costs more than its rows do


def chunks(rows: int, most: int) -> list[slice]:
    """Slices of at most `most` rows that cover them all. Without rows, there is one empty slice."""
    return [slice(first, min(first + most, rows)) for first in range(0, max(rows, 1), most)]


def divide_up(rows: Any, size: Any) -> Any:
    """How many parts of this size hold the rows. Either number may be traced."""
    return -(-rows // size)


def round_up(rows: int, multiple: int) -> int:
    """The least multiple that holds the rows."""
    return divide_up(rows, multiple) * multiple


def padded_length(rows: int, *, per_doubling: int = 1) -> int:
    """The next of a few lengths, so that arrays of about one size share a compilation.

    Short lengths are the powers of 4. From there on, `per_doubling` even steps lead from each power
    of 2 to the next.
    """
    bits = max(rows - 1, 0).bit_length()
    if rows <= _CHEAP_ROWS:
        return 2 ** round_up(bits, 2)
    return round_up(rows, 2 ** (bits - 1) // per_doubling)
