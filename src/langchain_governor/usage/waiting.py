"""The calls of this process that wait for room, in one line for each counter."""

import asyncio
import bisect
import contextlib
import itertools
import threading
from collections.abc import Iterable
from operator import attrgetter
from queue import Empty, SimpleQueue

from langchain_governor._io import IO
from langchain_governor.limits.rule import Claim, Key

_arrivals = itertools.count()


class Waiter:
    """One waiting call. It keeps its place in the order of arrival when it moves to another line.

    Args:
        io: How it waits.
        urgent: Whether it asks the store even when it is not first in its line.
    """

    def __init__(self, io: IO, *, urgent: bool) -> None:
        self.urgent = urgent
        self.place = (not urgent, next(_arrivals))
        self.line: Key | None = None
        self.wants = 0
        self._loop = asyncio.get_running_loop() if io.is_async else None
        self._signal = asyncio.Event()
        self._signals: SimpleQueue[None] = (
            SimpleQueue()
        )  # Unlike an event's, its `put` is safe in a finalizer.

    @property
    def is_dead(self) -> bool:
        """Whether its event loop was closed under it."""
        return self._loop is not None and self._loop.is_closed()

    def wake(self) -> None:
        """End its sleep, or its next one. Any thread or finalizer may call this."""
        if self._loop is None:
            self._signals.put(None)
        else:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._signal.set)

    async def sleep(self, seconds: float) -> None:
        """Wait until it is woken, or for some time."""
        if self._loop is None:
            with contextlib.suppress(Empty):
                self._signals.get(timeout=seconds)
                while True:
                    self._signals.get_nowait()
            return
        timer = self._loop.call_later(seconds, self._signal.set)
        try:
            await self._signal.wait()
        finally:
            timer.cancel()
            self._signal.clear()


class Lines:
    """A call waits only in the line of the counter that blocks it, so one tenant's line holds up no other.

    Attributes:
        lines: The waiters on each counter, in order.
        wanted: The least that they will take from it together.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.lines: dict[Key, list[Waiter]] = {}
        self.wanted: dict[Key, int] = {}

    def ahead(self, claims: Iterable[Claim], waiter: Waiter | None) -> set[Key]:
        """Return the counters on which an earlier call is waiting."""
        with self._lock:
            firsts = ((claim.key, self._first(claim.key)) for claim in claims)
            return {key for key, first in firsts if first and (waiter is None or first.place < waiter.place)}

    def leads(self, waiter: Waiter) -> bool:
        """Say whether it is a waiter's turn to ask the store."""
        with self._lock:
            return waiter.urgent or waiter.line is None or self._first(waiter.line) is waiter

    def move(self, waiter: Waiter, claim: Claim | None) -> None:
        """Take a waiter out of its line, and put it in a claim's if one is given."""
        with self._lock:
            if (old := waiter.line) is not None and waiter in (line := self.lines.get(old, [])):
                was_first = line[0] is waiter
                line.remove(waiter)
                self.wanted[old] -= waiter.wants
                if not line:
                    del self.lines[old], self.wanted[old]
                elif was_first:
                    line[0].wake()
            waiter.line, waiter.wants = (claim.key, claim.lost) if claim else (None, 0)
            if claim:
                self.wanted[claim.key] = self.wanted.get(claim.key, 0) + waiter.wants
                bisect.insort(self.lines.setdefault(claim.key, []), waiter, key=attrgetter("place"))

    def wake(self, keys: Iterable[Key]) -> None:
        """Tell the leaders of some lines that there may be room. It is safe in a finalizer."""
        for key in keys:
            for waiter in self.lines.get(key, ()):
                waiter.wake()
                if not waiter.urgent:
                    break

    def _first(self, key: Key) -> Waiter | None:
        while (line := self.lines.get(key)) and line[0].is_dead:
            self.move(line[0], None)
        return line[0] if line else None
