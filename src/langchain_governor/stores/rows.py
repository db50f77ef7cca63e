"""The ids, times and holds in the rows of a SQL store."""

import json
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from langchain_governor.limits.demand import Demand
from langchain_governor.limits.rule import Key, Rule
from langchain_governor.limits.settlement import Ticket, unsent_event
from langchain_governor.models.event import UsageEvent
from langchain_governor.models.money import picodollars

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
    runtime_uuid, parent_uuid = origin["runtime_uuid"], origin["parent_uuid"]
    return to_json(
        {
            "id": demand.id,
            "time": now,
            "provider": demand.provider,
            "model": demand.model,
            "kind": demand.kind,
            "labels": dict(demand.labels),
            "uuids": (runtime_uuid and runtime_uuid.hex, parent_uuid and parent_uuid.hex),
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


def load_rule(definition: str) -> Rule:
    """Return the limit that a row of `governor_limits` defines."""
    return Rule(**json.loads(definition))
