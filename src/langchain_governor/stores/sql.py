"""The store that processes share, on SQLite or PostgreSQL."""

import logging
import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence, Set

from langchain_governor.errors import StoreError
from langchain_governor.limits.admission import Admitted, Blocked, Request, admit
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.rule import Claim, Rule
from langchain_governor.limits.settlement import Found, Ticket, lapse, settle
from langchain_governor.limits.verdict import LimitStatus, LimitWarning
from langchain_governor.models.event import UsageEvent
from langchain_governor.stores import event_table, schema
from langchain_governor.stores.counter_rows import Counters, select_counters
from langchain_governor.stores.database import Database, Memo, Row, Statement, UnstorableError, Work
from langchain_governor.stores.event_queries import EventQueries
from langchain_governor.stores.rows import (
    Lapse,
    digest,
    load_call,
    marks,
    microseconds,
    store_call,
    to_json,
)
from langchain_governor.stores.status import stored_statuses
from langchain_governor.stores.sweep import chosen, sweep

logger = logging.getLogger("langchain_governor")

_BATCH = 500
_DEFINE = (
    "INSERT INTO governor_limits (id, name, definition, defined_us) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (id) DO UPDATE SET definition = excluded.definition, defined_us = excluded.defined_us"
)
_ADD_HOLD = "INSERT INTO governor_holds (id, expires_us, call) VALUES (?, ?, ?)"
_DROP_HOLD = "DELETE FROM governor_holds WHERE id = ?"
_FIND_HOLD = (
    "SELECT (SELECT expires_us FROM governor_holds WHERE id = ?), "
    "(SELECT status FROM governor_events WHERE id = ?)"
)


class InDoubtError(StoreError):
    """A hold may have been committed, though the store did not say so. Releasing `ticket` is always safe."""

    ticket: Ticket


class SqlStore:
    """A `Store` in a database. Counters have a table of their own, so that no step reads the events.

    Every step may be repeated: a hold has one row, which the step that ends the hold deletes.
    Holding and settling keep the database's memo, which has the counters that they saved and the open holds.
    """

    def __init__(self, database: Database, lease: float) -> None:
        self.database = database
        self.lease = lease
        self.events = EventQueries(database)
        self.rules: Sequence[Rule] = ()
        self._defined: Sequence[Rule] = ()
        self._record = event_table.upsert(database.dialect)

    def __str__(self) -> str:
        return str(self.database)

    def admit(self, request: Request, replacing: Ticket | None) -> Ticket | Blocked:
        """Give up an earlier hold, if there is one, and decide on a call."""
        self._define()
        ids = [digest(claim.key) for claim in request.claims]
        claims = dict(zip(ids, request.claims, strict=True))
        if replacing:
            claims = _claims(replacing) | claims
        verdicts: list[Ticket | Blocked] = []

        def work(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
            counters = Counters(locks, rows, memo)
            writes = _end_hold(replacing, None, counters, rows, memo, now, []) if replacing else []
            mine = [*map(counters.__getitem__, ids)]
            verdict = admit(request, mine, now)
            if isinstance(verdict, Admitted):
                ticket = Ticket(request, verdict, os.urandom(12).hex(), ids)
                row = (ticket.id, microseconds(now + self.lease), store_call(ticket, now))
                writes.append((_ADD_HOLD, row))
                memo[ticket.id] = True
                verdicts.append(ticket)
            else:
                verdicts.append(verdict)
                if not replacing and not any(counter.has_new_turn() for counter in mine):
                    return []
            return writes + counters.save(claims)

        locks = list(claims)
        reads = [select_counters(locks), _find(replacing)] if replacing else [select_counters(locks)]
        wanted = {*locks, replacing.id} if replacing else claims.keys()
        try:
            self.database.transact(locks, reads, work, is_hold=True, ids=wanted)
        except StoreError as error:
            if not verdicts or not isinstance(verdicts[-1], Ticket):
                raise
            doubt = InDoubtError(*error.args)
            doubt.ticket = verdicts[-1]
            raise doubt from None
        return verdicts[-1]

    def settle(self, ticket: Ticket | None, event: UsageEvent | None) -> list[LimitWarning]:
        """Record an event and charge it in place of a hold. With no event, only give up the hold."""
        record: list[Statement] = [(self._record, event_table.to_row(event))] if event else []
        if ticket is None:
            self._with_event((), (), lambda now, rows, memo: [], record, frozenset())
            return []
        claims = _claims(ticket)
        if event is None:
            ticket.found = "gone"
        elif ticket.found == "held":  # A rate on requests counted this one when it was admitted.
            claims = {key: claim for key, claim in claims.items() if claim.rule.unit != "requests"}
        warnings: list[LimitWarning] = []

        def work(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
            warnings.clear()
            counters = Counters(locks, rows, memo)
            return _end_hold(ticket, event, counters, rows, memo, now, warnings) + counters.save(claims)

        locks = list(claims)
        self._with_event(locks, [select_counters(locks), _find(ticket)], work, record, {*locks, ticket.id})
        return warnings

    def read(self, claims: Sequence[Claim]) -> list[Counter]:
        """Return up-to-date copies of counters."""
        ids = [digest(claim.key) for claim in claims]
        now, rows = self.database.fetch(select_counters(ids))
        counters: list[Counter] = list(map(Counters(ids, rows, {}).__getitem__, ids))
        for claim, counter in zip(claims, counters, strict=True):
            counter.advance(claim, now)
        return counters

    def statuses(self) -> list[LimitStatus]:
        """Return each bucket in use, fullest first."""
        self._define()
        return stored_statuses(self.database)

    def change(self, claim: Claim, change: Callable[[Counter, float], None]) -> None:
        """Apply a function to one counter and the store's time."""
        self._define()
        ids = [digest(claim.key)]

        def work(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
            counters = Counters(ids, rows, memo)
            change(counters[ids[0]], now)
            return counters.save({ids[0]: claim})

        self.database.transact(ids, [select_counters(ids)], work)

    def forget_runs(self, runs: Collection[str]) -> set[str]:
        """Drop the counters of runs that are over. Return the runs that still have a hold."""
        busy: set[str] = set()
        for batch in _batches([event_table.store_text(run) for run in runs]):
            of_runs = f"run IN ({marks(batch)})"
            held = f"SELECT run FROM governor_counters WHERE {of_runs} AND held <> '0'"
            idle = chosen(self.database, f"{of_runs} AND run NOT IN ({held})")
            self.database.write(f"DELETE FROM governor_counters {idle}", batch + batch)
            _, (left,) = self.database.fetch((f"SELECT run FROM governor_counters WHERE {of_runs}", batch))
            busy.update(event_table.load_text(run) for (run,) in left)
        return busy

    def sweep(self) -> bool:
        """Drop a batch of the counters whose window is over, and say whether there may be more."""
        return sweep(self.database, self.rules)

    def renew(self, tickets: Sequence[Ticket]) -> None:
        """Give holds a whole lease again."""
        self.database.transact(
            (),
            (),
            lambda now, rows, memo: [
                (
                    f"UPDATE governor_holds SET expires_us = ? WHERE id IN ({marks(ids)})",
                    (microseconds(now + self.lease), *ids),
                )
                for ids in _batches([ticket.id for ticket in tickets])
            ],
        )

    def lapsed(self, spared: Collection[str]) -> list[Row]:
        """Return the holds whose lease has run out."""
        now, _ = self.database.fetch()
        lapsed = ("SELECT id, call FROM governor_holds WHERE expires_us <= ?", [microseconds(now)])
        return [hold for hold in self.database.fetch(lapsed)[1][0] if hold[0] not in spared]

    def reap(self, lapsed: list[Row]) -> Iterator[UsageEvent]:
        """Charge each of those holds that is still not renewed for its input, and yield its `lost` event."""
        for hold_id, call in lapsed:
            if self._lapse(hold_id, lost := load_call(call)):
                yield lost.event

    def _lapse(self, hold_id: str, lost: Lapse) -> bool:
        ids = [entry[0] for entry in lost.counters]
        record: list[Statement] = []

        def work(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
            record.clear()
            expires = rows[1][0][0]
            if expires is None or expires / 1e6 > now:  # Settled, renewed or reaped since it was listed.
                return []
            record.append((self._record, event_table.to_row(lost.event)))
            counters = Counters(ids, rows, memo)
            for counter_id, opened, held, charge in lost.counters:
                lapse(counters[counter_id], opened, held, charge, lost.enclosing)
            return [(_DROP_HOLD, [hold_id]), *counters.save(dict.fromkeys(ids))]

        self._with_event(ids, [select_counters(ids), (_FIND_HOLD, (hold_id, lost.event.id))], work, record)
        return bool(record)

    def _with_event(
        self,
        locks: Sequence[str],
        reads: Sequence[Statement],
        work: Work,
        record: list[Statement],
        ids: Set[str] | None = None,
    ) -> None:
        """Run a transaction that also records an event. An event that can't be stored is still charged."""
        try:
            self.database.transact(
                locks, reads, lambda now, rows, memo: [*work(now, rows, memo), *record], ids=ids
            )
        except UnstorableError as error:
            logger.error("A call was charged, but its event could not be stored. %s", error)
            self.database.transact(locks, reads, work, ids=ids)

    def _define(self) -> None:
        if (rules := self.rules) is self._defined:
            return
        self.database.transact(
            [schema.LOCK],
            (),
            lambda now, rows, memo: [
                (_DEFINE, (digest((r.identity,)), r.name, to_json(r.definition()), microseconds(now)))
                for r in rules
            ],
        )
        self._defined = rules


def _claims(ticket: Ticket) -> dict[str, Claim]:
    return dict(zip(ticket.counter_ids, ticket.request.claims, strict=True))


def _find(ticket: Ticket) -> Statement:
    return _FIND_HOLD, (ticket.id, ticket.request.demand.id)


def _end_hold(
    ticket: Ticket,
    event: UsageEvent | None,
    counters: Counters,
    rows: list[list[Row]],
    memo: Memo,
    now: float,
    warnings: list[LimitWarning],
) -> list[Statement]:
    """Settle or release a hold in the counters, unless that was done before."""
    memo.pop(ticket.id, None)
    # The reads are left out only if the memo has the hold.
    expires, status = rows[1][0] if rows else (math.inf, None)
    found: Found
    writes: list[Statement] = []
    if expires is not None:
        found, writes = "held", [(_DROP_HOLD, [ticket.id])]
    elif status == "lost":
        found = "lost"
        if event is None:
            writes = [("DELETE FROM governor_events WHERE id = ?", [ticket.request.demand.id])]
    elif status is None and event:
        found = "gone"
    else:
        return []
    warnings += settle(ticket, event, [*map(counters.__getitem__, ticket.counter_ids)], now, found)
    return writes


def _batches[T](values: list[T]) -> list[list[T]]:
    return [values[start : start + _BATCH] for start in range(0, len(values), _BATCH)]
