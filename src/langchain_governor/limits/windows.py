"""Calendar windows."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

Calendar = Literal["hour", "day", "week", "month"]


def time_zone(name: str | None) -> tzinfo:
    """Return the zone with an IANA name, or UTC."""
    return UTC if name is None else ZoneInfo(name)


def window_bounds(window: Calendar, zone: tzinfo, now: float) -> tuple[float, float]:
    """Return when the window that holds `now` begins and ends. A week begins on Monday."""
    local = datetime.fromtimestamp(now // 1, zone)
    if window == "hour":
        # In elapsed time, so that the hour which a clock change repeats is a window of its own.
        start = now // 1 - local.minute * 60 - local.second
        return start, start + 3600
    first = local.replace(hour=0, minute=0, second=0, fold=0)
    if window == "day":
        last = first + timedelta(days=1)
    elif window == "week":
        first -= timedelta(days=first.weekday())
        last = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        last = (first + timedelta(days=31)).replace(day=1)
    return first.timestamp(), last.timestamp()
