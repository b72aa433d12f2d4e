"""Dates and times as people write them. Text comes trimmed and in lower case."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables.cells import mask, matches, rewritten
from jaxregress.tables.table import DATE

ORDERS = "ymd", "dmy", "mdy"
MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_ORDINAL = "(?:st|nd|rd|th)?"
_BETWEEN = r"(?: *[-/.,] *| +)"
_CLOCK = r"(?P<hour>\d+)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = (
    r"(?:(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
    r"|(?P<abbreviation>[a-z]{2,4}t))"
)
_DATE = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>\d{{1,4}}|{_MONTH}){_ORDINAL}{_BETWEEN}"
    rf"(?P<b>\d\d?|{_MONTH}){_ORDINAL}{_BETWEEN}(?P<c>\d{{1,4}})(?:[t, ]+{_CLOCK} ?{_ZONE})?$"
)
_YEAR = r"((?:1[5-9]|2\d)\d\d)"
_TO_FIRST_DAY = (  # of a month or a quarter
    (rf"^{_YEAR}[-/m](\d\d?)$", r"\1-\2-01"),
    (rf"^{_YEAR}[-/ ]({_MONTH})$", r"\1-\2-01"),
    (rf"^(\d\d?)[-/]{_YEAR}$", r"\2-\1-01"),
    (rf"^({_MONTH})[-/., ]+{_YEAR}$", r"\2-\1-01"),
    (rf"^({_MONTH})-(\d\d)$", r"\2-\1-01 month"),  # as spreadsheets show a month
    *(
        (rf"^(?:{_YEAR}[- ]?q{quarter}|q{quarter}[-/ ]?{_YEAR})$", rf"\1\2-{month}-01")
        for quarter, month in enumerate(_MONTHS[::3], 1)
    ),
)


class Dates(NamedTuple):
    """A column's cells, read as dates."""

    readings: dict[str, np.ndarray]  # their local times under each order; NaT where there is none
    offsets: np.ndarray  # from UTC, in seconds; NaN where none is given
    abbreviated: np.ndarray  # which name their zone by letters such as EST, which fix no offset


def parse(text: pa.Array) -> Dates:
    """Read cells under each order of year, month and day."""
    text = rewritten(text, _TO_FIRST_DAY)
    year_first = mask(pc.ends_with(text, " month"))
    parts = pc.extract_regex(pc.replace_substring(text, " month", ""), _DATE)
    seconds = _seconds(parts)
    time = np.where(seconds <= DAY, np.round(1e6 * seconds), np.nan).astype("m8[us]")

    def in_order(order: str) -> np.ndarray:
        year, month, day = (pc.struct_field(parts, "abc"[order.index(key)]) for key in "ymd")
        return _days(year, month, day) + time

    readings = {order: in_order(order) for order in ORDERS}
    readings = {o: np.where(year_first, readings["ymd"], each) for o, each in readings.items()}
    sign = np.where(matches(pc.struct_field(parts, "sign"), "-"), -1, 1)
    offsets = sign * (HOUR * _number(parts, "zone_hour") + MINUTE * _number(parts, "zone_minute"))
    zoned = _given(parts, "utc") | _given(parts, "sign")
    return Dates(readings, np.where(zoned, offsets, np.nan), _given(parts, "abbreviation"))


def plain(cells: pa.Array) -> np.ndarray | None:
    """The values, if every raw cell is empty or an ISO date without a zone."""
    try:
        return pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.timestamp("us")).to_numpy(False)
    except pa.ArrowInvalid:
        return None


def expand(text: pa.Array) -> pa.Array:
    """Put dashes into 20240131, which is a date only in a column that is known to hold them."""
    return rewritten(text, [(rf"^{_YEAR}(\d\d)(\d\d)$", r"\1-\2-\3")])


def times(text: pa.Array) -> np.ndarray:
    """Times such as 6:30 pm or 18.30.00, in seconds since midnight; NaN for anything else."""
    parts = pc.extract_regex(text, f"^{_CLOCK}$")
    clock = mask(parts.is_valid()) & matches(text, r":|^\d\d?\.\d\d\.\d\d$|m")
    return np.where(clock, _seconds(parts), np.nan)


def durations(text: pa.Array) -> np.ndarray:
    """Spans such as "2 days 03:00:00" or "3:00:00", in seconds; NaN for anything else."""
    parts = pc.extract_regex(text, rf"^(?P<days>-?\d+) days?(?:,? \+?{_CLOCK})?$")
    spans = DAY * _number(parts, "days") + _seconds(parts)
    return np.where(mask(parts.is_valid()), spans, times(text))


def _days(year: pa.Array, month: pa.Array, day: pa.Array) -> np.ndarray:
    """Midnight on each of these days; NaT if the calendar has none such."""
    named = pc.add(pc.index_in(pc.utf8_slice_codeunits(month, 0, 3), pa.array(_MONTHS)), 1)
    text = pc.binary_join_element_wise(year, pc.coalesce(named.cast(pa.string()), month), day, "-")
    found = pc.coalesce(
        *(
            pc.strptime(pc.if_else(matches(year, digits), text, None), form, "us", True)
            for digits, form in ((r"^\d{4}$", "%Y-%m-%d"), (r"^\d\d$", "%y-%m-%d"))
        )
    )
    # Some platforms roll 30 February over into March.
    kept = pc.equal(pc.day(found).cast(pa.string()), pc.utf8_ltrim(day, "0"))
    return pc.if_else(kept, found, None).to_numpy(False).astype(DATE)


def _seconds(parts: pa.StructArray) -> np.ndarray:
    """The clock's reading; 0 if there is none, and NaN if no clock shows that."""
    hour, minute, second = (_number(parts, name) for name in ("hour", "minute", "second"))
    afternoon = matches(pc.struct_field(parts, "half"), "pm")
    hour = np.where(_given(parts, "half"), hour % 12 + 12 * afternoon, hour)
    possible = (minute < MINUTE) & (second < MINUTE + 1)  # there are leap seconds
    return np.where(possible, HOUR * hour + MINUTE * minute + second, np.nan)


def _given(parts: pa.StructArray, name: str) -> np.ndarray:
    return mask(pc.not_equal(pc.struct_field(parts, name), ""))


def _number(parts: pa.StructArray, name: str) -> np.ndarray:
    digits = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
    return pc.if_else(_given(parts, name), digits, "0").cast(pa.float64()).to_numpy(False)
