"""Counters and holds as rows of a SQL store."""

import base64
import json
import math
import struct
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from itertools import starmap
from typing import Any, NamedTuple
from uuid import UUID

from langchain_governor.limits.counter import Counter, Turn
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.rule import Claim, Key
from langchain_governor.limits.settlement import Ticket, unsent_event
from langchain_governor.models.event import UsageEvent
from langchain_governor.models.money import picodollars
from langchain_governor.stores.database import Row, Statement
from langchain_governor.stores.event_table import load_text, store_text

_STATE = ("opened_us", "amount", "spent", "held", "enclosing", "granted", "warned", "log", "turn")
_INDEXED = ("run", "expires_us")
COUNTER_COLUMNS = ", ".join(("id", *_INDEXED, *_STATE))

_ENTRY = struct.Struct("<dq")
_UPDATE = f"UPDATE governor_counters SET {', '.join(f'{name} = ?' for name in _STATE)} WHERE id = ?"
_UPSERT = (
    f"INSERT INTO governor_counters (limit_id, labels, {COUNTER_COLUMNS}) "
    f"VALUES ({', '.join('?' * (3 + len(_INDEXED) + len(_STATE)))}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in (*_INDEXED, *_STATE))
)

# All in ASCII, so that any text fits any database.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@lru_cache(maxsize=4096)
def digest(key: Key) -> str:
    """Return the id of a counter, or of a limit. JSON keeps the parts apart, whatever they hold."""
    return sha256(to_json(key).encode()).hexdigest()[:32]


def marks(values: Sequence[object]) -> str:
    """Return a placeholder for each of some values."""
    return ", ".join("?" * len(values))


def microseconds(time: float) -> int | None:
    """Return a time as a column holds it, with `None` for never."""
    return None if math.isinf(time) else round(time * 1e6)


def select_counters(ids: Sequence[str]) -> Statement:
    """Return the statement that reads some counters."""
    return f"SELECT {COUNTER_COLUMNS} FROM governor_counters WHERE id IN ({marks(ids)})", ids


def _store_log(log: list[tuple[float, int]]) -> str:
    # Packed, since a busy rate's log is read and written with every call, and JSON takes ten times as long.
    return base64.b64encode(b"".join(starmap(_ENTRY.pack, log))).decode()


def _load_log(text: str) -> list[tuple[float, int]]:
    return list(_ENTRY.iter_unpack(base64.b64decode(text)))


def load_counter(row: Row) -> Counter:
    """Make a counter of `COUNTER_COLUMNS`."""
    _, run, expires, opened, amount, spent, held, enclosing, granted, warned, log, turn = row
    return Counter(
        -math.inf if opened is None else opened / 1e6,
        math.inf if expires is None else expires / 1e6,
        load_text(run),
        int(amount),
        int(spent),
        int(held),
        int(enclosing),
        int(granted),
        bool(warned),
        _load_log(log) if log else [],
        Turn(*json.loads(turn)) if turn else None,
    )


class Counters:
    """The counters that one transaction has locked and read."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = {row[0]: row for row in rows}
        self._counters: dict[str, Counter] = {}
        self._as_read: dict[str, Counter] = {}

    def get(self, ids: Iterable[str]) -> list[Counter]:
        """Return some counters. One that has no row is blank."""
        found = []
        for counter_id in ids:
            if (counter := self._counters.get(counter_id)) is None:
                row = self._rows.get(counter_id)
                counter = self._counters[counter_id] = load_counter(row) if row else Counter()
                self._as_read[counter_id] = counter.copy()
            found.append(counter)
        return found

    def save(self, counter_id: str, claim: Claim | None) -> list[Statement]:
        """Return the statement that stores a counter, if one is needed. Only a claim can give it a row."""
        counter = self._counters.get(counter_id)
        if counter is None or counter == self._as_read[counter_id]:
            return []
        indexed = (store_text(counter.run), microseconds(counter.expires))
        state = (
            microseconds(counter.opened),
            str(counter.amount),
            str(counter.spent),
            str(counter.held),
            str(counter.enclosing),
            str(counter.granted),
            int(counter.warned),
            _store_log(counter.log) if counter.log else None,
            to_json(counter.turn) if counter.turn else None,
        )
        row = self._rows.get(counter_id)
        if row and row[1:3] == indexed:
            return [(_UPDATE, (*state, counter_id))]
        if claim is None:
            return []
        bucket = (digest((claim.rule.identity,)), to_json(claim.labels))
        return [(_UPSERT, (*bucket, counter_id, *indexed, *state))]


class Lapse(NamedTuple):
    """What to do when a hold's worker has died.

    Attributes:
        event: The `lost` event.
        enclosing: Whether the hold was a tool's or a `spend` block's.
        counters: Each counter's id and, for a budget, its `opened`, the amount held and the amount to charge.
    """

    event: UsageEvent
    enclosing: bool
    counters: list[tuple[str, float | None, int, int]]


def store_call(ticket: Ticket, ids: Sequence[str], now: float) -> str:
    """Return a hold's `call` column: all that another process needs to record the call as lost."""
    demand, admitted = ticket.request.demand, ticket.admitted
    origin = demand.origin
    return to_json(
        {
            "id": demand.id,
            "time": now,
            "provider": demand.provider,
            "model": demand.model,
            "kind": demand.kind,
            "labels": dict(demand.labels),
            "uuids": [uuid and uuid.hex for uuid in (origin["runtime_uuid"], origin["parent_uuid"])],
            "path": origin["path"],
            "version": origin["profile_version"],
            "tokens": demand.expected_input_tokens,
            "usd": None if demand.input_cost is None else f"{demand.expected_input_cost}e-12",
            "enclosing": admitted.enclosing,
            "counters": [
                (counter_id, None if claim.rule.span else opened, held, claim.lost)
                for counter_id, claim, (held, opened) in zip(
                    ids, ticket.request.claims, admitted.taken, strict=True
                )
            ],
        }
    )


def load_call(text: str) -> Lapse:
    """Read a hold's `call` column."""
    call: dict[str, Any] = json.loads(text)
    runtime_uuid, parent_uuid = (uuid and UUID(uuid) for uuid in call["uuids"])
    cost = None if call["usd"] is None else picodollars(Decimal(call["usd"]))
    demand = Demand(
        id=call["id"],
        provider=call["provider"],
        model=call["model"],
        kind=call["kind"],
        labels=call["labels"],
        origin={
            "runtime_uuid": runtime_uuid,
            "parent_uuid": parent_uuid,
            "path": tuple(call["path"]),
            "profile_version": call["version"],
        },
        input_cost=cost,
        expected_input_tokens=call["tokens"],
        expected_input_cost=cost or 0,
    )
    return Lapse(unsent_event(demand, "lost", call["time"]), call["enclosing"], call["counters"])
