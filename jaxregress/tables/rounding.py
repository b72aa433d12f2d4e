"""Tell differences that are only rounding errors, as between 0.1 + 0.2 and 0.3."""

import numpy as np

_DOUBLE = 1e-14  # of a value's size: what a few dozen operations in float64 may lose
_SINGLE = 1e-6  # and in float32
_FEW = 32  # rounding errors take few distinct values; measurements so close would take many
_LAST_BIT = 2.0**-60  # what is left of numbers near 1 that cancel is a multiple of this


def is_rounding(values: np.ndarray, other: float) -> np.ndarray:
    """Which values differ from another only in their last digits."""
    return abs(values - other) <= _DOUBLE * abs(other)


def is_constant(values: np.ndarray) -> bool:
    """Whether these values, none of them missing, are all the same but for rounding."""
    low = values.min()
    high = values.max()
    if values.dtype.kind != "f" or low == high:
        return bool(low == high)
    size = max(abs(float(low)), abs(float(high)))
    spread = float(high) - float(low)
    if spread > _SINGLE * size and size > _DOUBLE:
        return False
    distinct = np.unique(values).astype(float)
    if size <= _DOUBLE:
        return bool((distinct % _LAST_BIT == 0).all()) or spread <= _DOUBLE * size
    if (distinct % 1 == 0).all() and size < 2**53:
        return False  # counts and times are exact
    return spread <= _DOUBLE * size or (len(distinct) <= _FEW and all(map(_was_single, distinct)))


def _was_single(value: float) -> bool:
    """Whether a value is a float32, or the shortest text of one."""
    single = np.float32(value)
    return value in (float(single), float(str(single)))
