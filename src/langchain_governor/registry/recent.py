"""A bounded cache whose values are made once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress

MAX_ENTRIES = 4_096


class Recent[V]:
    """Keeps the most recently used values. Unlike `lru_cache`, threads that miss together get one value."""

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        """Return the value for a key, and make it if there is none."""
        with suppress(KeyError):
            self._values.move_to_end(key)
            return self._values[key]
        value = make()
        with self._lock:
            value = self._values.setdefault(key, value)
            if len(self._values) > MAX_ENTRIES:
                self._values.popitem(last=False)
        return value
