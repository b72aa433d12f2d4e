"""Time zones. A column's dates are held in its training zone's local time, which life follows."""

import contextlib
import datetime
import re
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables.dates import HOUR
from jaxregress.tables.table import AS_WRITTEN, DATE

CLOCK_CHANGE = np.timedelta64(HOUR, "s")

_REGIONS = "Europe/", "America/", "Australia/"  # of zones with the same clocks, name one of these
_SAMPLED_CHANGES = 16


def infer(local: np.ndarray, offsets: np.ndarray | None, name: str | None = None) -> str | None:
    """The zone of some dates.

    Args:
        local: Their local times.
        offsets: From UTC, in seconds; NaN where a date has none.
        name: The zone that they came with, if any.

    Returns:
        That name; or their one offset; or a zone whose clock changes explain their offsets; or
        `AS_WRITTEN` if none does. None if they have no offsets.
    """
    if offsets is None or not (zoned := ~np.isnan(offsets) & ~np.isnat(local)).any():
        return None
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return str(zoneinfo.ZoneInfo(name or ""))
    offsets = offsets[zoned]
    if np.ptp(offsets) == 0:
        return str(datetime.timezone(datetime.timedelta(seconds=offsets[0])))
    return _with_these_changes(local[zoned], offsets)


def convert(local: np.ndarray, offsets: np.ndarray | None, zone: str | None) -> np.ndarray:
    """Dates in a zone's local time, or else in UTC. Those without an offset stay as they are."""
    if offsets is None or zone == AS_WRITTEN:
        return local
    stays = np.isnan(offsets)
    converted = _utc(local, np.where(stays, 0, offsets))
    if zone not in (None, "UTC"):
        converted = _in_zone(converted, zone)
    if zone and re.match("UTC[+-]", zone):
        # One offset is all that a winter's rows show of their zone. An hour off it is the summer.
        stays |= (abs(converted - local) == CLOCK_CHANGE) & (offsets != 0)
    return np.where(stays, local, converted)


def instants(local: np.ndarray, offsets: np.ndarray | None, zone: str | None) -> np.ndarray:
    """Dates in UTC. Those without an offset are in the zone, if there is one."""
    utc = local
    if zone not in (None, AS_WRITTEN):
        zoned = pc.assume_timezone(
            pa.array(local), _for_arrow(zone), ambiguous="earliest", nonexistent="latest"
        )
        utc = zoned.to_numpy(False).astype(DATE)
    if offsets is None:
        return utc
    return np.where(np.isnan(offsets), utc, _utc(local, np.nan_to_num(offsets)))


def _for_arrow(zone: str) -> str:
    return re.sub("^UTC(?=[+-])", "", zone)


def _utc(local: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return local - offsets.astype("m8[s]")


def _in_zone(utc: np.ndarray, zone: str) -> np.ndarray:
    zoned = pa.array(utc, pa.timestamp("us", _for_arrow(zone)))
    return pc.local_timestamp(zoned).to_numpy(False).astype(DATE)


def _with_these_changes(local: np.ndarray, offsets: np.ndarray) -> str:
    """Try every zone on the moments around some clock changes, and those that pass on all."""
    utc = _utc(local, offsets)
    order = utc.argsort()
    changes = np.flatnonzero(np.diff(offsets[order]))[:_SAMPLED_CHANGES]
    sample = order[np.r_[changes, changes + 1]]
    moments = [moment.replace(tzinfo=datetime.UTC) for moment in utc[sample].tolist()]
    names = sorted(name for name in zoneinfo.available_timezones() if "/" in name)
    for name in sorted(names, key=lambda name: not name.startswith(_REGIONS)):
        zone = zoneinfo.ZoneInfo(name)
        shown = (moment.astimezone(zone).replace(tzinfo=None) for moment in moments)
        if list(shown) == local[sample].tolist() and (_in_zone(utc, name) == local).all():
            return name
    return AS_WRITTEN
