"""The filters and groupings that a reader takes, as people write them."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta

from langchain_governor.errors import ConfigurationError
from langchain_governor.limits.label_values import label_text
from langchain_governor.stores.event_source import Grouping, Selection

When = datetime | date | timedelta | str

# The spans that events can be grouped by, and how the start of one is written.
PERIODS = {"day": (timedelta(days=1), "%Y-%m-%d"), "hour": (timedelta(hours=1), "%Y-%m-%dT%H:00Z")}

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|w)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def _read(text: str, now: datetime) -> datetime | date | timedelta:
    if ago := _AGO.fullmatch(text):
        return timedelta(seconds=float(ago[1]) * _SECONDS[ago[2]])
    if text.lower() in _DAYS_AGO:
        return now.date() - timedelta(days=_DAYS_AGO[text.lower()])
    if text.lower() == "now":
        return now
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_time(name: str, value: object) -> datetime:
    """Return the moment that the option `name` means.

    A date, or text with no offset, is in UTC, like the days of a report. A naive `datetime` is local time,
    as it is elsewhere in Python. A `timedelta`, or text such as `7d`, is that long ago.
    """
    now = datetime.now(UTC)
    try:
        when = _read(value.strip(), now) if isinstance(value, str) else value
        if isinstance(when, datetime):
            return when.astimezone(UTC)
        if isinstance(when, date):
            return datetime.combine(when, time(), UTC)
        if isinstance(when, timedelta) and when >= timedelta(0):
            return now - when
    except ValueError, OverflowError:
        pass
    raise ConfigurationError(
        f"{name}={value!r} is not a time. Give an age (30m, 12h, 7d, 2w), today, yesterday, "
        "a date (2027-01-31) or a date and time (2027-01-31T09:00+01:00)."
    )


def select(filters: Mapping[str, object]) -> Selection:
    """Turn a reader's keywords into a selection."""
    labels: dict[str, frozenset[str | None]] = {}
    times: dict[str, datetime] = {}
    for name, value in filters.items():
        if name in ("since", "until"):
            if value is not None:
                times[name] = parse_time(name, value)
        elif name in PERIODS:
            raise ConfigurationError(f"{name!r} groups events but does not filter them. Use since and until.")
        else:
            values = value if isinstance(value, list | tuple | set | frozenset) else [value]
            labels[name] = frozenset(None if one is None else label_text(name, one) for one in values)
    since, until = times.get("since"), times.get("until")
    if since and until and since > until:
        raise ConfigurationError(
            f"since ({since:%Y-%m-%d %H:%M} UTC) is after until ({until:%Y-%m-%d %H:%M} UTC). Swap them."
        )
    return Selection(labels, since, until)


def grouping(label: object) -> Grouping:
    """Turn a name given to `breakdown` into what a store groups by."""
    if not isinstance(label, str) or label in ("", "since", "until"):
        raise ConfigurationError(f"Cannot group by {label!r}. Give a label's name, 'day' or 'hour'.")
    return PERIODS[label][0] if label in PERIODS else label
