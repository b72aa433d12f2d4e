"""Dates and times as people write them. Text comes trimmed and in lower case."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ORDERS = "ymd", "dmy", "mdy"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_CLOCK = r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_DATE = (
    r"^(?:[a-z]{3,9}, )?(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+"
    r"(?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{1,4})"
    rf"(?:[t, ]+{_CLOCK} ?(?:z|utc|gmt|(?P<zone>[+-]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)


def _number(parts: pa.StructArray, name: str, default: float = np.nan) -> np.ndarray:
    field = pc.struct_field(parts, name)
    digits = pc.if_else(
        pc.match_substring_regex(field, r"^[+-]?\d"), pc.utf8_ltrim(field, "+"), None
    )
    return digits.cast(pa.float64()).fill_null(default).to_numpy(False)


def _is(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(False)


def _seconds(parts: pa.StructArray) -> np.ndarray:
    """Since midnight; NaN if no clock shows that time."""
    hour, minute, second = (_number(parts, name, 0) for name in ("hour", "minute", "second"))
    morning, afternoon = (_is(pc.equal(pc.struct_field(parts, "half"), h)) for h in ("am", "pm"))
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    possible = (hour <= 24) & (minute < 60) & (second < 61)
    return np.where(possible, 3600 * hour + 60 * minute + second, np.nan)


def hours(text: pa.Array) -> np.ndarray:
    """Times of day, such as 6:30 pm or 18.30.00, in hours; NaN for anything else."""
    parts = pc.extract_regex(text, f"^{_CLOCK}$")
    clock = _is(parts.is_valid()) & _is(pc.match_substring_regex(text, r":|\.\d\d\.|m"))
    return np.where(clock, _seconds(parts) / 3600, np.nan)


def parse(text: pa.Array) -> dict[str, np.ndarray]:
    """The dates under each order of year, month and day, in UTC; NaT where there is none."""
    parts = pc.extract_regex(pc.replace_substring_regex(text, r"^(\d{4}-\d\d)$", r"\1-01"), _DATE)
    numbers = {}
    months = {}
    lengths = {}
    for name in "abc":
        field = pc.struct_field(parts, name)
        numbers[name] = _number(parts, name)
        named = pc.index_in(pc.utf8_slice_codeunits(field, 0, 3), pa.array(_MONTHS)).to_numpy(False)
        months[name] = np.fmin(numbers[name], named + 1)
        lengths[name] = pc.utf8_length(field).to_numpy(False)
    west = _is(pc.starts_with(pc.struct_field(parts, "zone"), "-"))
    zone = 60 * _number(parts, "zone", 0) + np.where(west, -1, 1) * _number(parts, "zone_minute", 0)
    seconds = _seconds(parts) - 60 * zone

    def in_order(order: str) -> np.ndarray:
        y, m, d = ("abc"[order.index(letter)] for letter in "ymd")
        year = numbers[y]
        month = months[m]
        day = numbers[d]
        year = np.where(lengths[y] == 2, 1969 + (year - 69) % 100, year)
        valid = np.isin(lengths[y], (2, 4)) & (lengths[d] <= 2) & (month >= 1) & (month <= 12)
        valid &= np.isfinite(year + seconds) & (day >= 1)
        first = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype("M8[M]")
        date = first + np.where(valid, day - 1, 0).astype("m8[D]")
        time = date + np.where(valid, np.round(1e6 * seconds), 0).astype("m8[us]")
        return np.where(valid & (date.astype("M8[M]") == first), time, np.datetime64("NaT", "us"))

    return {order: in_order(order) for order in ORDERS}
