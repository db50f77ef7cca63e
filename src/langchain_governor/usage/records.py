"""Events as flat rows, for data frames and exports."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from langchain_governor.models.event import UsageEvent
from langchain_governor.stores.event_source import STANDARD_LABELS
from langchain_governor.usage.breakdown import label_column

_PLAIN = tuple(
    name
    for name in UsageEvent.__dataclass_fields__
    if name not in ("labels", "runtime_uuid", "parent_uuid", "path", "routing")
)
_FIELDS = (*_PLAIN, "runtime_uuid", "parent_uuid", "path", "routing_key", "routing_reason")
_plain_values = attrgetter(*_PLAIN)


class Records:
    """Events as flat dicts with the same keys, read from the store as they are iterated over, once.

    Attributes:
        columns: The event's fields, then a column for each label.
    """

    def __init__(self, events: Iterable[UsageEvent], custom_labels: Iterable[str]) -> None:
        self._events = events
        # The `model` label repeats the field of that name.
        self._labels = [*(name for name in STANDARD_LABELS if name != "model"), *sorted(custom_labels)]
        self.columns = [*_FIELDS, *(label_column(name, _FIELDS) for name in self._labels)]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for event in self._events:
            routing = event.routing
            values = (
                *_plain_values(event),
                event.runtime_uuid and str(event.runtime_uuid),
                event.parent_uuid and str(event.parent_uuid),
                " > ".join(event.path) or None,
                routing and routing.key,
                routing and routing.reason,
                *map(event.labels.get, self._labels),
            )
            yield dict(zip(self.columns, values, strict=True))
