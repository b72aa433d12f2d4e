"""Tell from a column's text what kind of thing it holds.

A few cells that do not fit are mistakes, which reading then names. Many mean that it holds labels.
"""

import numpy as np
import pyarrow.compute as pc

from jaxregress.tables import dates, numerals
from jaxregress.tables.cells import Cells, mask, matches
from jaxregress.tables.table import Meaning

_MOST = 0.8  # of the rows: if so many fit, the rest are mistakes
_MANY = 32  # distinct values: more than a list of labels usually has
_FEW = 12  # distinct whole numbers, which lose nothing by being taken as labels
_REFERENCES = 0.1  # of the rows: with so many distinct words beside them, numbers are references
_LEVEL_ROWS = 3  # a word among such numbers is no slip of the hand if it is in this many rows
_CODE = r"^([a-z]+\d+|\d+[a-fh-jnp-z])$"  # such as c168 or 136a; 5k and 20g are amounts
_MAGNITUDES = r"^(k|m|b|bn|mn|g|kg|mg|mm|cm|km|kb|mb|gb|tb|ms|s|h|min|ml|l)$"


def guess(name: str, cells: Cells) -> Meaning:
    """A column's meaning, but for the decimal mark or the order of dates, which reading settles."""
    if _are_codes(cells):
        return Meaning(name, "category")
    numbers = np.fmax(*numerals.parse(cells.text).values())
    if _are_numbers(cells, numbers):
        return Meaning(name, "number")

    times = ~np.isnan(dates.times(cells.text))
    dated = ~np.isnat(np.fmax.reduce(list(dates.parse(cells.text).readings.values())))
    # 18.01.24 is a date, unless other cells, such as 18.00.00, can only be times.
    if _mostly(cells, dated) and cells.share(dated) >= cells.share(times):
        return Meaning(name, "date")
    if _mostly(cells, times) and not matches(cells.text, "day").any():
        return Meaning(name, "number", "time")
    spans = ~np.isnan(dates.durations(cells.text))
    if _mostly(cells, spans) and matches(cells.text, ":")[spans].any():
        return Meaning(name, "number", "duration")
    if unit := _unit(cells, ~np.isnan(numbers)):
        return Meaning(name, "number", unit=unit)
    return Meaning(name, "category")


def could_be_labels(cells: Cells) -> bool:
    """Whether the cells are whole numbers that work as labels: they repeat, or are among codes."""
    digits = matches(cells.text, r"^\d+$")
    others = cells.known & ~digits
    if not digits.any() or (others & matches(cells.text, r"^\W|^[\d.,' ]+%?$|\d[-/:. ]")).any():
        return False
    if others.any() and matches(cells.text, _CODE)[others].all():
        return True
    return bool(2 * cells.known.sum() <= cells.counts.sum() and (others.any() or not cells.marked))


def _are_codes(cells: Cells) -> bool:
    """Whether some are digits with leading zeros, such as 007, and none has a sign or a mark."""
    padded = bool(matches(cells.text, r"^0\d\d+$").any())
    return padded and cells.share(matches(cells.text, r"^\w+$")) == 1


def _mostly(cells: Cells, fitting: np.ndarray) -> bool:
    return cells.share(fitting) >= (0.5 if fitting.sum() > _MANY else _MOST)


def _are_numbers(cells: Cells, values: np.ndarray) -> bool:
    numeric = ~np.isnan(values)
    others = cells.known & ~numeric
    if not others.any():
        return True
    rarest = cells.counts[others].min()
    if _are_few_and_whole(values[numeric]):  # such as 1, 2, 3 and "4 or more"
        return rarest < _LEVEL_ROWS and cells.share(numeric) >= _MOST
    if (
        rarest >= _LEVEL_ROWS
        and could_be_labels(cells)
        and matches(cells.text, _CODE)[others].all()
    ):
        return False
    qualified = matches(cells.text, numerals.QUALIFIED)
    words = others & ~qualified & ~mask(numerals.split_units(cells.text)[0].is_valid())
    if words.sum() > _MANY and cells.share(words) > _REFERENCES:
        return False
    return _mostly(cells, numeric | qualified) or (numeric.sum() > _MANY and words.sum() <= _FEW)


def _are_few_and_whole(values: np.ndarray) -> bool:
    return len(values) <= _FEW and bool((values % 1 == 0).all())


def _unit(cells: Cells, bare: np.ndarray) -> str | None:
    """The commonest unit, if the cells are amounts with units and not labels such as 4WD or 12A."""
    numbers, units = numerals.split_units(cells.text)
    values = np.fmax(*numerals.parse(numbers).values())
    measured = ~np.isnan(values)
    if not measured.any() or not _mostly(cells, measured | bare):
        return None
    if _are_few_and_whole(values[measured]) or matches(units, "^(st|nd|rd|th)$").any():
        return None
    encoded = pc.filter(units, measured).dictionary_encode()
    spaced = matches(cells.text, r"\d [\pL°]")[measured].all()
    amounts = spaced or matches(encoded.dictionary, _MAGNITUDES).all() or (values % 1 > 0).any()
    if len(encoded.dictionary) > (_FEW // 2 if amounts else 1):
        return None
    commonest = np.bincount(encoded.indices, cells.counts[measured]).argmax()
    return encoded.dictionary[commonest].as_py()
