"""A bounded cache that takes no lock."""

from collections.abc import Hashable


class RecentCache[V]:
    """Keeps recently used values, up to a total weight.

    Values live in two generations. When the young one has half the capacity, the old one is forgotten.
    That makes a hit one dictionary lookup, where a strict LRU would lock and reorder on every message.
    Threads that race can only lose a value, or misjudge one generation's weight a little.
    """

    def __init__(self, capacity: int) -> None:
        self._half = capacity // 2
        self._young: dict[Hashable, tuple[V, int]] = {}
        self._old: dict[Hashable, tuple[V, int]] = {}
        self._weight = 0

    def get(self, key: Hashable) -> V | None:
        """Return the value kept for `key`."""
        found = self._young.get(key)
        if found is None:
            found = self._old.get(key)
            if found is None:
                return None
            self.put(key, *found)
        return found[0]

    def put(self, key: Hashable, value: V, weight: int = 1) -> None:
        """Keep a value, unless it alone would fill a generation."""
        if weight > self._half:
            return
        replaced = self._young.get(key)
        self._weight += weight - replaced[1] if replaced else weight
        if self._weight > self._half:
            self._old, self._young, self._weight = self._young, {}, weight
        self._young[key] = value, weight
