"""Hold, then settle: the one path by which every cost reaches a recorder."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_governor._io import IO
from langchain_governor.errors import ConfigurationError, StoreError, UnknownKeyError, suggest
from langchain_governor.limits import explain
from langchain_governor.limits.admission import Request
from langchain_governor.limits.amounts import to_count
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.label_values import BUILT_IN
from langchain_governor.limits.limit import compile_limits
from langchain_governor.limits.rule import Rule, claims_of
from langchain_governor.limits.settlement import Ticket, unsent_event
from langchain_governor.limits.slips import check_doubts, doubts_about
from langchain_governor.limits.verdict import LimitStatus, Refusal
from langchain_governor.models.event import UsageEvent
from langchain_governor.models.price_book import PriceBook
from langchain_governor.stores.event_source import STANDARD_LABELS
from langchain_governor.stores.memory import MemoryStore
from langchain_governor.usage.books import Books
from langchain_governor.usage.collector import in_collector, watch_collector
from langchain_governor.usage.gate import wait_for_room
from langchain_governor.usage.hold import Hold, is_nested
from langchain_governor.usage.resident import Resident
from langchain_governor.usage.subscribers import Subscribers, logger

LabelFunction = Callable[..., object]
Labels = str | Iterable[str] | Mapping[str, LabelFunction | None]


class Ledger(Resident):
    """A recorder's write side.

    Args:
        store: A store's URL, or `None` for memory.
        lease: How many seconds a hold in a SQL store outlives its worker.

    Attributes:
        prices: The prices in force.
        limited: Whether there is any limit.
        address: Names its store, alike in every process that shares that. It has no password.
        interrupts: Whether any agent pauses at its refusals.
        label_keys: The labels to read from a call, besides the built-in ones.
        label_functions: The labels that a function gives.
        publish: Hands a notice to the subscribers.
    """

    def __init__(self, store: str | None, lease: float) -> None:
        watch_collector()
        self.subscribers = Subscribers()
        self.publish = self.subscribers.publish
        if store is None:
            self.books = Books(MemoryStore(), self.subscribers)
            self.address = uuid4().hex
        else:
            from langchain_governor.usage.shared_books import SharedBooks

            self.books = shared = SharedBooks(store, lease, self.subscribers)
            self.address = repr(shared.store.database)
        self._added_keys: frozenset[str] = frozenset()
        self.interrupts = False
        self.configure()

    def configure(
        self, *, limits: Iterable[object] = (), prices: Mapping[str, Any] | None = None, labels: Labels = ()
    ) -> None:
        """Replace the limits, the prices and the labels: all, or if one is wrong, none. Spend is kept."""
        rules = compile_limits(limits)
        book = PriceBook(prices)
        named = _named_labels(labels)
        in_limits = {key for rule in rules for key in (*rule.per, *rule.where)}
        # The labels go first, so that a new limit never sees a call that was not asked for its label.
        self.label_functions = {key: function for key, function in named.items() if function}
        self.label_keys = self._added_keys.union(STANDARD_LABELS, named, in_limits) - BUILT_IN
        self.prices = book
        self._doubts = doubts_about(rules, {*STANDARD_LABELS, *named})
        self._rules = self.books.store.rules = rules
        self._counts_runs = any("run" in rule.per or "thread" in rule.per for rule in rules)
        self.limited = bool(rules)

    def add_label_keys(self, keys: Iterable[str]) -> None:
        """Read more labels from each call, from now on."""
        self._added_keys = self._added_keys.union(keys) - BUILT_IN
        self.label_keys |= self._added_keys

    async def hold(self, demand: Demand, io: IO, old: Hold | None = None) -> Hold | Refusal:
        """Hold a call's worst case against every limit, waiting if need be. A refusal is recorded.

        An `old` hold is exchanged for it in one step, and is gone even if the new one waits or is refused.
        """
        books, rules, keys = self.books, self._rules, self.label_keys
        try:
            if self._doubts:
                check_doubts(self._doubts, demand)
            claims = claims_of(rules, demand)
        except ConfigurationError:
            if old:
                await self.release(old, io)
            raise
        unpriced = demand.input_cost is None and next((c for c in claims if c.rule.unit == "usd"), None)
        if old and (unpriced or not claims):
            await self.release(old, io)
        if not claims:
            return books.keep(Hold(demand, None, io))
        verdict: Ticket | Refusal
        if unpriced:
            verdict = explain.unpriced(unpriced, demand)
        else:
            nested = is_nested()
            request = Request(demand, claims, nested, nested)
            replacing = old.ticket if old and self._end(old, None) else None
            if replacing:
                request.since = -math.inf  # It has had its turn.
            elif books.lines.lines:
                request.behind = books.lines.ahead(claims, None)
            try:
                first = await books.admit(request, replacing, io)
                if isinstance(first, Ticket):
                    verdict = first
                else:
                    refresh = partial(self._refresh, request, rules, keys)
                    verdict = await wait_for_room(books, request, first, refresh, io)
            except StoreError as error:
                verdict = explain.unreachable(claims[0], demand, error)
        if isinstance(verdict, Ticket):
            return books.keep(Hold(demand, verdict, io))
        await books.settle(None, unsent_event(demand, "refused", time.time(), verdict.name), io)
        return verdict

    def _refresh(self, request: Request, rules: tuple[Rule, ...], keys: frozenset[str]) -> None:
        """Give a waiting call the limits in force, but for those that need what it was not asked for."""
        if rules is self._rules:
            return
        demand, unread = request.demand, self.label_keys - keys
        rules = tuple(
            rule
            for rule in self._rules
            if unread.isdisjoint((*rule.per, *rule.where))
            and (demand.input_cost is not None or rule.unit != "usd")
        )
        request.claims = claims_of(rules, demand)

    async def settle(self, hold: Hold, event: UsageEvent, io: IO) -> None:
        """Record a call and charge it in place of its hold, once. No fault or cancellation loses it."""
        if in_collector():
            self.settle_soon(hold, event)
        elif self._end(hold, event):
            try:
                await self.books.settle(hold.ticket, event, io)
            except Exception:
                logger.exception("The call %s could not be recorded.", event.id)

    async def release(self, hold: Hold, io: IO) -> None:
        """Give up the hold of a call that was never sent. It leaves no event, and consumes nothing."""
        if in_collector():
            self.settle_soon(hold, None)
        elif self._end(hold, None) and hold.ticket:
            await self.books.settle(hold.ticket, None, io)

    def settle_soon(self, hold: Hold, event: UsageEvent | None) -> None:
        """Queue a settlement, or with no event a release. Any thread or finalizer may call this."""
        if self._end(hold, event) and (event or hold.ticket):
            self.books.settle_soon(hold.ticket, event)

    def _end(self, hold: Hold, event: UsageEvent | None) -> bool:
        """Close a hold, and say whether that is news. A call that was sent after all can still be settled."""
        if hold.state == "settled" or (hold.state == "released" and event is None):
            return False
        hold.state = "released" if event is None else "settled"
        self.books.open.discard(hold)
        if hold.tally is not None and event:
            hold.add_to(hold.tally, event)
        return True

    def end_run(self, run_id: str) -> None:
        """Let the counters of a run that can't be resumed go, once its holds settle. It is finalizer-safe."""
        if self._counts_runs:
            self.books.end_run(run_id)

    def has_rule(self, name: object) -> bool:
        """Return whether a limit has a name."""
        return any(rule.name == name for rule in self._rules)

    def rule(self, name: object) -> Rule:
        """Return the limit with a name."""
        for rule in self._rules:
            if rule.name == name:
                return rule
        raise UnknownKeyError(f"No limit is named {name!r}. {suggest(name, [r.name for r in self._rules])}")

    async def grant(
        self, name: str, amount: object, labels: Mapping[str, str], io: IO, at_most: object = None
    ) -> None:
        """Add to one bucket of a budget for its present window, keeping its grants within `at_most`."""
        rule = self.rule(name)
        if rule.span:
            raise ConfigurationError(f"{name!r} is a rate limit. Only a budget takes a grant.")
        extra = to_count(amount, rule.unit, "A grant")
        ceiling = None if at_most is None else to_count(at_most, rule.unit, "max_grant")
        claim = rule.claim(labels, rule.amount if isinstance(rule.amount, int) else 0)

        def add(counter: Counter, now: float) -> None:
            claim.amount = (
                claim.amount or counter.amount
            )  # A function may need more than the bucket's labels.
            counter.advance(claim, now)
            counter.granted += extra if ceiling is None else max(0, min(extra, ceiling - counter.granted))

        await self.books.call(io, lambda: self.books.store.change(claim, add))
        self.books.lines.wake([claim.key])

    async def status(self, labels: Mapping[str, str], io: IO) -> list[LimitStatus]:
        """Return where each limit stands that would apply to a call with some labels."""
        amounts = ((rule, rule.amount_for(labels)) for rule in self._rules)
        claims = [rule.claim(labels, amount) for rule, amount in amounts if amount is not None]
        if not claims:
            return []
        counters = await self.books.call(io, lambda: self.books.store.read(claims))
        return [explain.status_of(*pair, LimitStatus) for pair in zip(claims, counters, strict=True)]


def _named_labels(labels: Labels) -> Mapping[str, LabelFunction | None]:
    names: Any = [labels] if isinstance(labels, str) else labels
    if isinstance(names, Iterable) and not isinstance(names, Mapping):
        names = {name if isinstance(name, str) else None: None for name in names}
    if not isinstance(names, Mapping) or not all(
        name and isinstance(name, str) and (function is None or callable(function))
        for name, function in names.items()
    ):
        raise ConfigurationError(
            "labels= takes names, such as ['org'], or functions, such as {'org': find_org}."
        )
    for name, function in names.items():
        if function and name in BUILT_IN:
            raise ConfigurationError(f"The label {name!r} is built in. Give your function another name.")
    return names
