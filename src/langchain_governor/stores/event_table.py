"""The events table: a documented interface, which later releases only add to.

The columns that reports add up come first, since SQLite reads a row from its start.
"""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote
from uuid import UUID

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.money import EXACT, from_picodollars
from langchain_governor.models.routing import AgentRoutingDecision
from langchain_governor.stores.event_source import STANDARD_LABELS

TABLE = "governor_events"

COLUMNS = {
    "time_us": "BIGINT NOT NULL",
    "cost_micros": "BIGINT",
    "cost_picos": "INTEGER",
    "input_tokens": "BIGINT NOT NULL",
    "output_tokens": "BIGINT NOT NULL",
    "cache_read_tokens": "BIGINT NOT NULL",
    "cache_write_tokens": "BIGINT NOT NULL",
    "reasoning_tokens": "BIGINT NOT NULL",
    "savings_micros": "BIGINT NOT NULL",
    "savings_picos": "INTEGER NOT NULL",
    "estimated": "INTEGER NOT NULL",
    "latency_ms": "DOUBLE PRECISION",
    "status": "TEXT NOT NULL",
    "kind": "TEXT NOT NULL",
    **{f"label_{name}": "TEXT" for name in STANDARD_LABELS},
    "labels": "JSON",
    "id": "TEXT NOT NULL PRIMARY KEY",
    "provider": "TEXT NOT NULL",
    "model": "TEXT NOT NULL",
    "served_model": "TEXT",
    "web_searches": "BIGINT NOT NULL",
    "cost_source": "TEXT",
    "time_to_first_token_ms": "DOUBLE PRECISION",
    "error": "TEXT",
    "response_id": "TEXT",
    "runtime_uuid": "TEXT",
    "parent_uuid": "TEXT",
    "path": "JSON",
    "routing": "JSON",
    "profile_version": "TEXT",
}

_JSON_TYPE = {"sqlite": "TEXT", "postgresql": "JSONB"}
_STANDARD = frozenset(STANDARD_LABELS)
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_MILLION = 1_000_000
_ZERO = Decimal(0)
_UNSTORABLE = re.compile("[\x00\x1a\ud800-\udfff]")
_ESCAPED = re.compile("\x1a([0-9a-f]{4})")
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def ddl(dialect: str) -> list[str]:
    """Return the statements that create the table and its indexes."""
    columns = (f"{name} {kind.replace('JSON', _JSON_TYPE[dialect])}" for name, kind in COLUMNS.items())
    return [
        f"CREATE TABLE IF NOT EXISTS {TABLE} ({', '.join(columns)})",
        f"CREATE INDEX IF NOT EXISTS {TABLE}_time ON {TABLE} (time_us)",
        f"CREATE INDEX IF NOT EXISTS {TABLE}_run ON {TABLE} (label_run)",
    ]


@cache
def upsert(dialect: str) -> str:
    """Return the statement that writes `to_row(event)`. It changes an existing row only if that is `lost`."""
    marks = (f"CAST(? AS {_JSON_TYPE[dialect]})" if kind == "JSON" else "?" for kind in COLUMNS.values())
    changes = (f"{name} = excluded.{name}" for name in COLUMNS if name != "id")
    return (
        f"INSERT INTO {TABLE} ({', '.join(COLUMNS)}) VALUES ({', '.join(marks)}) "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(changes)} WHERE {TABLE}.status = 'lost'"
    )


def store_text(text: str | None) -> str | None:
    """Write NUL and lone surrogates, which a database rejects, as U+001A and four hex digits."""
    if text is None or text.isprintable():
        return text
    return _UNSTORABLE.sub(lambda match: f"\x1a{ord(match[0]):04x}", text)


def load_text(text: Any) -> Any:
    """Undo `store_text`."""
    if text is None or "\x1a" not in text:
        return text
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


@lru_cache(maxsize=1024)
def store_key(name: str) -> str:
    """Percent-encode a label's name, so that it is safe in a JSON path."""
    return quote(name, safe="", errors="surrogatepass")


def load_key(key: str) -> str:
    """Undo `store_key`."""
    return unquote(key, errors="surrogatepass")


def store_time(time: datetime) -> int:
    """Return microseconds since 1970."""
    return (time - _EPOCH) // _MICROSECOND


def load_time(time_us: int) -> datetime:
    """Undo `store_time`."""
    return _EPOCH + time_us * _MICROSECOND


def _store_money(amount: Decimal) -> tuple[int, int]:
    # Two columns, because a sum of picodollars would overflow SQLite's integers at $9.2 million.
    return divmod(round(amount.scaleb(12, EXACT)), _MILLION) if amount else (0, 0)


def load_money(micros: int | Decimal | None, picos: int | Decimal | None) -> Decimal:
    """Join the two columns of an amount, or their sums."""
    if not micros and not picos:
        return _ZERO
    return from_picodollars(int(micros or 0) * _MILLION + int(picos or 0))


@lru_cache(maxsize=1024)
def _store_path(path: tuple[str, ...]) -> str | None:
    return _dumps([store_text(step) for step in path]) if path else None


@lru_cache(maxsize=1024)
def load_path(text: str | None) -> tuple[str, ...]:
    """Read the `path` column."""
    return tuple(map(load_text, json.loads(text))) if text else ()


@lru_cache(maxsize=1024)
def _store_uuid(uuid: UUID | None) -> str | None:
    return None if uuid is None else str(uuid)


@lru_cache(maxsize=1024)
def _load_uuid(text: str | None) -> UUID | None:
    return None if text is None else UUID(text)


@lru_cache(maxsize=1024)
def _store_routing(routing: AgentRoutingDecision) -> str:
    return _dumps(
        {
            "key": store_text(routing.key),
            "reason": store_text(routing.reason),
            "passed_over": [[store_text(text) for text in pair] for pair in routing.passed_over],
            "runtime_uuid": _store_uuid(routing.runtime_uuid),
            "parent_uuid": _store_uuid(routing.parent_uuid),
            "profile_version": store_text(routing.profile_version),
        }
    )


@lru_cache(maxsize=1024)
def _load_routing(text: str) -> AgentRoutingDecision:
    data = json.loads(text)
    return AgentRoutingDecision(
        key=load_text(data["key"]),
        reason=load_text(data["reason"]),
        passed_over=tuple((load_text(key), load_text(why)) for key, why in data["passed_over"]),
        runtime_uuid=_load_uuid(data["runtime_uuid"]),
        parent_uuid=_load_uuid(data["parent_uuid"]),
        profile_version=load_text(data["profile_version"]),
    )


def to_row(event: UsageEvent) -> tuple[Any, ...]:
    """Return an event's values in the order of `COLUMNS`."""
    labels = event.labels
    custom = None
    if not _STANDARD.issuperset(labels):
        custom = _dumps({store_key(k): store_text(v) for k, v in labels.items() if k not in _STANDARD})
    return (
        store_time(event.time),
        *((None, None) if event.cost_usd is None else _store_money(event.cost_usd)),
        event.input_tokens,
        event.output_tokens,
        event.cache_read_tokens,
        event.cache_write_tokens,
        event.reasoning_tokens,
        *_store_money(event.cache_savings_usd),
        int(event.count_source == "estimate"),
        event.latency_ms,
        event.status,
        event.kind,
        *map(store_text, map(labels.get, STANDARD_LABELS)),
        custom,
        event.id,
        store_text(event.provider),
        store_text(event.model),
        store_text(event.served_model),
        event.web_searches,
        event.cost_source,
        event.time_to_first_token_ms,
        store_text(event.error),
        store_text(event.response_id),
        _store_uuid(event.runtime_uuid),
        _store_uuid(event.parent_uuid),
        _store_path(event.path),
        event.routing and _store_routing(event.routing),
        store_text(event.profile_version),
    )


# What `from_row` reads. JSON comes as text in both dialects.
SELECT_LIST = ", ".join(f"CAST({name} AS TEXT)" if kind == "JSON" else name for name, kind in COLUMNS.items())


def from_row(row: tuple[Any, ...]) -> UsageEvent:
    """Undo `to_row`."""
    (
        time_us, cost_micros, cost_picos, input_tokens, output_tokens, cache_read, cache_write, reasoning,
        savings_micros, savings_picos, estimated, latency_ms, status, kind, *standard, custom,
        event_id, provider, model, served_model, web_searches, cost_source, first_token_ms, error,
        response_id, runtime_uuid, parent_uuid, path, routing, profile_version,
    ) = row  # fmt: skip
    labels = {k: load_text(v) for k, v in zip(STANDARD_LABELS, standard, strict=True) if v is not None}
    if custom:
        labels.update((load_key(k), load_text(v)) for k, v in json.loads(custom).items())
    return UsageEvent(
        id=event_id,
        time=load_time(time_us),
        provider=load_text(provider),
        model=load_text(model),
        labels=labels,
        kind=kind,
        status=status,
        served_model=load_text(served_model),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
        web_searches=web_searches,
        cost_usd=None if cost_micros is None else load_money(cost_micros, cost_picos),
        cost_source=cost_source,
        cache_savings_usd=load_money(savings_micros, savings_picos),
        count_source="estimate" if estimated else "provider",
        latency_ms=latency_ms,
        time_to_first_token_ms=first_token_ms,
        error=load_text(error),
        response_id=load_text(response_id),
        runtime_uuid=_load_uuid(runtime_uuid),
        parent_uuid=_load_uuid(parent_uuid),
        path=load_path(path),
        routing=_load_routing(routing) if routing else None,
        profile_version=load_text(profile_version),
    )
