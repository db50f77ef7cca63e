"""What every store answers about its events."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum
from typing import Any, Protocol

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.summary import UsageSummary

STANDARD_LABELS = ("user", "purpose", "model", "agent", "run", "thread", "node")

# Fields of an event that filter and group like labels. A label of the same name comes first.
FIELD_LABELS = ("provider", "status", "kind")


class Path(Enum):
    """Groups events by their `path`."""

    PATH = "path"


# A label; a span, which groups by the start of the span that an event's time falls in; or the path.
Grouping = str | timedelta | Path
Groups = dict[tuple[Any, ...], UsageSummary]


@dataclass(frozen=True, slots=True)
class Selection:
    """Which events a query is about.

    Attributes:
        labels: The values that each label may have. `None` stands for an event that lacks the label.
            A `model` may also be given as `provider:name`.
        since: The earliest time.
        until: The first time that is too late.
    """

    labels: Mapping[str, Collection[str | None]] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None


class EventSource(Protocol):
    """The read side of a store."""

    def events(self, selection: Selection) -> Iterator[UsageEvent]:
        """Yield the events, oldest first."""

    def summarize(self, selection: Selection, by: Sequence[Grouping] = ()) -> Groups:
        """Return a summary for each combination of values that occurs."""

    def has_label(self, name: str) -> bool:
        """Say whether any event carries a label."""

    def label_names(self, selection: Selection) -> set[str]:
        """Return the labels that the events carry, other than the standard ones."""

    def span(self, selection: Selection) -> tuple[datetime, datetime] | None:
        """Return the times of the first and the last event, if there is one."""

    def latest_run(self, selection: Selection) -> str | None:
        """Return the id of the run with the newest event."""

    def dearest_runs(self, selection: Selection, limit: int) -> list[str]:
        """Return the ids of the runs that cost most."""

    def latencies(self, selection: Selection, strides: Mapping[str, int]) -> dict[str, list[float]]:
        """Return the latencies of each named model's `ok` calls: all, or one in `strides[model]`."""

    def prune(self, before: datetime) -> int:
        """Delete the events older than a time, and return how many there were."""

    def is_complete(self, selection: Selection, *, totals_only: bool = False) -> bool:
        """Say whether the store still has everything that the answer needs."""
