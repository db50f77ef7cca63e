"""The store of one process."""

import threading
import time
from collections.abc import Callable, Collection, Sequence

from langchain_governor.limits.admission import Admitted, Blocked, Request, admit
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.explain import overview
from langchain_governor.limits.rule import Claim, Key, Rule
from langchain_governor.limits.settlement import Ticket, settle
from langchain_governor.limits.verdict import LimitStatus, LimitWarning
from langchain_governor.models.event import UsageEvent
from langchain_governor.stores import forking
from langchain_governor.stores.event_log import EventLog

_FIRST_SWEEP = 1024


class MemoryStore:
    """A `Store` under one lock. Its holds need no lease, since they end with the process."""

    def __init__(self) -> None:
        self.events = EventLog()
        self.rules: Sequence[Rule] = ()
        self._lock = threading.Lock()
        self._counters: dict[Key, Counter] = {}
        self._runs: dict[str, set[Key]] = {}
        self._sweep_at = _FIRST_SWEEP
        forking.watch(self)

    def __str__(self) -> str:
        return "memory"

    def admit(self, request: Request, replacing: Ticket | None) -> Ticket | Blocked:
        """Give up an earlier hold, if there is one, and decide on a call."""
        with self._lock:
            now = time.time()
            if replacing:
                self._settle(replacing, None, now)
            verdict = admit(request, self._find(request.claims, now), now)
        return Ticket(request, verdict) if isinstance(verdict, Admitted) else verdict

    def settle(self, ticket: Ticket | None, event: UsageEvent | None) -> list[LimitWarning]:
        """Record an event and charge it in place of a hold. With no event, only give up the hold."""
        with self._lock:
            warnings = self._settle(ticket, event, time.time()) if ticket else []
            if event:
                self.events.add(event)
        return warnings

    def read(self, claims: Sequence[Claim]) -> list[Counter]:
        """Return up-to-date copies of counters."""
        with self._lock:
            counters = [(self._counters.get(claim.key) or Counter()).copy() for claim in claims]
        now = time.time()
        for claim, counter in zip(claims, counters, strict=True):
            counter.advance(claim, now)
        return counters

    def change(self, claim: Claim, change: Callable[[Counter, float], None]) -> None:
        """Apply a function to one counter and the store's time."""
        with self._lock:
            now = time.time()
            change(self._find([claim], now)[0], now)

    def forget_runs(self, runs: Collection[str]) -> set[str]:
        """Drop the counters of runs that are over. Return the runs that still have a hold."""
        busy = set()
        with self._lock:
            for run in runs:
                keys = self._runs.get(run, ())
                if any(self._counters[key].held for key in keys):
                    busy.add(run)
                elif keys:
                    for key in self._runs.pop(run):
                        del self._counters[key]
        return busy

    def statuses(self) -> list[LimitStatus]:
        """Return each bucket in use, fullest first."""
        rules = {rule.identity: rule for rule in self.rules}
        with self._lock:
            kept = [(key, counter.amount) for key, counter in self._counters.items()]
        claims = [rules[key[0]].claim_on(key[1:], amount) for key, amount in kept if key[0] in rules]
        return overview(zip(claims, self.read(claims), strict=True), self.rules, time.time())

    def _settle(self, ticket: Ticket, event: UsageEvent | None, now: float) -> list[LimitWarning]:
        found, ticket.found = ticket.found, "gone"
        return settle(ticket, event, self._find(ticket.request.claims, now), now, found)

    def _find(self, claims: Sequence[Claim], now: float) -> list[Counter]:
        if len(self._counters) >= self._sweep_at:
            self._sweep(now)
        return [self._counters.get(claim.key) or self._open(claim, now) for claim in claims]

    def _open(self, claim: Claim, now: float) -> Counter:
        counter = self._counters[claim.key] = Counter()
        counter.advance(claim, now)
        if claim.run is not None:
            self._runs.setdefault(claim.run, set()).add(claim.key)
        return counter

    def _sweep(self, now: float) -> None:
        """Drop the counters whose window is over. Doing so each time they double keeps the cost level."""
        rules = {rule.identity: rule for rule in self.rules}
        self._counters = {
            key: counter
            for key, counter in self._counters.items()
            if counter.expires > now or (key[0] in rules and rules[key[0]].still_counts(counter.opened, now))
        }
        runs = ((run, {key for key in keys if key in self._counters}) for run, keys in self._runs.items())
        self._runs = {run: keys for run, keys in runs if keys}
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._counters))

    def before_fork(self) -> None:
        """Let no step be half done in the child's copy."""
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        """Free the child's copy of the holds of calls that go on only in the parent."""
        if in_child:
            for counter in self._counters.values():
                counter.held = counter.enclosing = 0
        self._lock.release()
