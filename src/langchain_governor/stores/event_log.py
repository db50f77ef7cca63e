"""The memory store's events: the recent ones, and exact totals of them all."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.summary import Totals
from langchain_governor.stores.event_source import (
    FIELD_LABELS,
    STANDARD_LABELS,
    Grouping,
    Groups,
    Selection,
)

KEPT_EVENTS = 10_000
_RUN_SLOTS = 1 << 18
_EPOCH = datetime.fromtimestamp(0, UTC)


def _value(event: UsageEvent, grouping: Grouping) -> Any:
    if isinstance(grouping, str):
        return event.labels.get(grouping, getattr(event, grouping) if grouping in FIELD_LABELS else None)
    if isinstance(grouping, timedelta):
        return _EPOCH + (event.time - _EPOCH) // grouping * grouping
    return event.path


def _matches(event: UsageEvent, selection: Selection) -> bool:
    if (selection.since and event.time < selection.since) or (
        selection.until and event.time >= selection.until
    ):
        return False
    for name, values in selection.labels.items():
        if _value(event, name) in values or (name == "model" and f"{event.provider}:{event.model}" in values):
            continue
        return False
    return True


class EventLog:
    """An `EventSource` that keeps the last `capacity` events. Any thread may use it."""

    def __init__(self, capacity: int = KEPT_EVENTS) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._events: OrderedDict[str, UsageEvent] = OrderedDict()
        self._totals = Totals()
        # Dropped `lost` events, so that a late settlement still corrects the totals.
        self._lost: OrderedDict[str, UsageEvent] = OrderedDict()
        self._newest_dropped: datetime | None = None
        # One flag per hash of a run that has dropped events. A clear flag proves that a run is whole.
        self._cut_runs = bytearray()

    def add(self, event: UsageEvent) -> None:
        """Record an event. A second one with the same id is ignored, unless the first was `lost`."""
        events = self._events
        with self._lock:
            earlier = events.get(event.id) or (self._lost.pop(event.id, None) if self._lost else None)
            if earlier is not None:
                if earlier.status != "lost":
                    return
                self._totals.remove(earlier)
            events[event.id] = event
            self._totals.add(event)
            if len(events) > self._capacity:
                self._drop(events.popitem(last=False)[1])

    def _drop(self, event: UsageEvent) -> None:
        if self._newest_dropped is None:
            self._cut_runs = bytearray(_RUN_SLOTS)
            self._newest_dropped = event.time
        elif event.time > self._newest_dropped:
            self._newest_dropped = event.time
        self._cut_runs[hash(event.labels.get("run")) % _RUN_SLOTS] = 1
        if event.status == "lost":
            self._lost[event.id] = event
            if len(self._lost) > self._capacity:
                self._lost.popitem(last=False)

    def _select(self, selection: Selection) -> list[UsageEvent]:
        with self._lock:
            events = list(self._events.values())
        return [event for event in events if _matches(event, selection)]

    def events(self, selection: Selection) -> Iterator[UsageEvent]:
        """Yield the kept events, oldest first."""
        return iter(sorted(self._select(selection), key=attrgetter("time")))

    def summarize(self, selection: Selection, by: Sequence[Grouping] = ()) -> Groups:
        """Return a summary for each combination of values. The overall one counts dropped events too."""
        if not by and selection == Selection():
            with self._lock:
                return {(): self._totals.summary()}
        groups: defaultdict[tuple[Any, ...], Totals] = defaultdict(Totals)
        for event in self._select(selection):
            groups[tuple(_value(event, grouping) for grouping in by)].add(event)
        return {key: totals.summary() for key, totals in groups.items()}

    def has_label(self, name: str) -> bool:
        """Say whether any kept event carries a label."""
        return any(_value(event, name) is not None for event in self._select(Selection()))

    def label_names(self, selection: Selection) -> set[str]:
        """Return the labels that the kept events carry, other than the standard ones."""
        return {name for event in self._select(selection) for name in event.labels} - set(STANDARD_LABELS)

    def span(self, selection: Selection) -> tuple[datetime, datetime] | None:
        """Return the times of the first and the last kept event."""
        times = [event.time for event in self._select(selection)]
        return (min(times), max(times)) if times else None

    def latest_run(self, selection: Selection) -> str | None:
        """Return the id of the run with the newest event."""
        runs = [event.labels["run"] for event in self.events(selection) if "run" in event.labels]
        return runs[-1] if runs else None

    def dearest_runs(self, selection: Selection, limit: int) -> list[str]:
        """Return the ids of the runs that cost most."""
        runs = self.summarize(selection, ["run"]).items()
        return [run for _, run in sorted((-s.cost_usd, run) for (run,), s in runs if run is not None)[:limit]]

    def latencies(self, selection: Selection, strides: Mapping[str, int]) -> dict[str, list[float]]:
        """Return the latencies of all the `ok` calls of each named model."""
        found: dict[str, list[float]] = {model: [] for model in strides}
        for event in self._select(selection):
            if event.status == "ok" and event.latency_ms is not None and event.labels.get("model") in found:
                found[event.labels["model"]].append(event.latency_ms)
        return found

    def prune(self, before: datetime) -> int:
        """Delete the kept events older than a time, and take them out of the totals."""
        with self._lock:
            old = [event for event in self._events.values() if event.time < before]
            for event in old:
                self._totals.remove(self._events.pop(event.id))
            if self._newest_dropped is not None and self._newest_dropped < before:
                self._newest_dropped = None
                self._lost.clear()
                self._totals = Totals()
                for event in self._events.values():
                    self._totals.add(event)
        return len(old)

    def is_complete(self, selection: Selection, *, totals_only: bool = False) -> bool:
        """Say whether no dropped event can belong to the answer."""
        with self._lock:
            if self._newest_dropped is None or (totals_only and selection == Selection()):
                return True
            if selection.since and selection.since > self._newest_dropped:
                return True
            runs = selection.labels.get("run")
            return runs is not None and not any(self._cut_runs[hash(run) % _RUN_SLOTS] for run in runs)
