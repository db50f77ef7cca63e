"""Counters and holds as rows of a SQL store."""

import binascii
import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from hashlib import sha256
from itertools import compress, starmap
from operator import ne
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


def microseconds(time: float) -> int:
    """Return a time as a column holds it."""
    return round(time * 1e6)


def select_counters(ids: Sequence[str]) -> Statement:
    """Return the statement that reads some counters."""
    return _select_counters(len(ids)), ids


@lru_cache(maxsize=64)
def _select_counters(count: int) -> str:
    return f"SELECT {COUNTER_COLUMNS} FROM governor_counters WHERE id IN ({marks(range(count)) or 'NULL'})"


def _store_log(log: list[tuple[float, int]]) -> str:
    # Packed, since a busy rate's log is read and written with every call, and JSON takes ten times as long.
    return binascii.b2a_base64(b"".join(starmap(_ENTRY.pack, log)), newline=False).decode()


def _load_log(text: str) -> list[tuple[float, int]]:
    return list(_ENTRY.iter_unpack(binascii.a2b_base64(text)))


def load_counter(row: Row) -> Counter:
    """Make a counter of `COUNTER_COLUMNS`."""
    _, run, expires, opened, amount, spent, held, enclosing, granted, warned, log, turn = row
    return Counter(
        -math.inf if opened is None else opened / 1e6,
        math.inf if expires is None else expires / 1e6,
        run and load_text(run),
        int(amount),
        int(spent),
        int(held),
        int(enclosing),
        int(granted),
        bool(warned),
        _load_log(log) if log else [],
        Turn(*json.loads(turn)) if turn else None,
    )


def _store_counter(counter: Counter) -> Row:
    """Return the values of `COUNTER_COLUMNS` after the id."""
    return (
        counter.run and store_text(counter.run),
        None if counter.expires == math.inf else microseconds(counter.expires),
        None if counter.opened == -math.inf else microseconds(counter.opened),
        str(counter.amount),
        str(counter.spent),
        str(counter.held),
        str(counter.enclosing),
        str(counter.granted),
        int(counter.warned),
        _store_log(counter.log) if counter.log else None,
        to_json(counter.turn) if counter.turn else None,
    )


@cache
def _update(changed: tuple[bool, ...]) -> str:
    columns = compress((*_INDEXED, *_STATE), changed)
    return f"UPDATE governor_counters SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?"


_BLANK = _store_counter(Counter())


class Counters(dict[str, Counter]):
    """The counters that one transaction has locked and read, by id. One that has no row is blank."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = {row[0]: row for row in rows}

    def __missing__(self, counter_id: str) -> Counter:
        row = self._rows.get(counter_id)
        counter = self[counter_id] = load_counter(row) if row else Counter()
        return counter

    def save(self, claims: Mapping[str, Claim | None]) -> list[Statement]:
        """Return the statements that store some counters, if they changed. Only a claim gives one a row."""
        writes: list[Statement] = []
        for counter_id, claim in claims.items():
            values, row = _store_counter(self[counter_id]), self._rows.get(counter_id)
            if row and row[1:3] == values[:2]:
                if True in (changed := tuple(map(ne, row[1:], values))):
                    writes.append((_update(changed), (*compress(values, changed), counter_id)))
            elif claim and values != _BLANK:
                bucket = (digest((claim.rule.identity,)), to_json(claim.labels))
                writes.append((_UPSERT, (*bucket, counter_id, *values)))
        return writes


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


def store_call(ticket: Ticket, now: float) -> str:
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
                    ticket.counter_ids, ticket.request.claims, admitted.taken, strict=True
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
