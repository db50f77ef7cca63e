"""`export`, `status` and `prune`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import UTC
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from langchain_governor.cli.options import (
    Config,
    Format,
    Formatted,
    Since,
    Store,
    Until,
    Where,
    filters_of,
    open_store,
    wanted_labels,
)
from langchain_governor.cli.output import (
    destination,
    say,
    to_json,
    with_progress,
    write_csv,
    write_rows,
    write_table,
)
from langchain_governor.models.money import dollars

if TYPE_CHECKING:
    from langchain_governor.limits.verdict import LimitStatus

_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")


class ExportFormat(StrEnum):
    """How events are written."""

    csv = "csv"
    jsonl = "jsonl"


def export(
    store: Store = None,
    config: Config = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    format: Annotated[
        ExportFormat | None,
        Option(metavar="FORMAT", help="csv or jsonl. By default csv, unless --output names a JSON file."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")
    ] = None,
) -> None:
    """Write every event, oldest first."""
    as_csv = format is ExportFormat.csv if format else not (output and output.suffix.lower() in _JSON_ENDINGS)
    with open_store(store, config) as usage:
        filters = filters_of(usage, where, since, until)
        totals = usage.summary(**filters)  # Before the file is opened, so that a mistake leaves it alone.
        records = usage.records(**filters) if as_csv else None
        rows: Iterable[Any] = records or usage.iter_events(**filters)
        with destination(output) as stream:
            if sys.stderr.isatty() and not stream.isatty():
                rows = with_progress(rows, totals.calls + totals.refused_calls)
            if records:
                write_csv(records.columns, rows, stream)
            else:
                stream.writelines(f"{to_json(event)}\n" for event in rows)


def _bucket(limit: LimitStatus) -> str:
    return " ".join(f"{name}={value}" for name, value in limit.labels.items())


def _status_cells(limit: LimitStatus) -> list[str]:
    amounts = (limit.limit, limit.spent, limit.held, limit.left)
    return [
        limit.name,
        _bucket(limit),
        limit.unit,
        f"{int(round(limit.used * 100, 6))}%",
        *(dollars(amount) if isinstance(amount, Decimal) else f"{amount:,}" for amount in amounts),
        f"{limit.resets_at.astimezone(UTC):%Y-%m-%d %H:%M}" if limit.resets_at else "-",
    ]


def status(
    store: Store = None, config: Config = None, where: Where = None, format: Formatted = Format.table
) -> None:
    """Show where each limit stands, fullest first."""
    from langchain_governor.limits.verdict import LimitStatus

    wanted = wanted_labels(where).items()
    with open_store(store, config) as usage:
        limits = [
            limit for limit in usage.limits() if all(limit.labels.get(k) in values for k, values in wanted)
        ]
    if format is not Format.table:
        rows = (asdict(one) | ({"labels": _bucket(one)} if format is Format.csv else {}) for one in limits)
        write_rows(format, [field.name for field in fields(LimitStatus)], rows)
    elif limits:
        headings = ["Name", "For", "Unit", "Used", "Limit", "Spent", "Held", "Left", "Resets (UTC)"]
        styles = {
            number: "red" if limit.used >= 1 else "yellow"
            for number, limit in enumerate(limits, start=1)
            if limit.used >= (limit.warn_at or 1)
        }
        write_table([headings, *map(_status_cells, limits)], left=3, styles=styles)
    if not limits:
        say(
            "No bucket has those labels. Leave --where out to see them all."
            if where
            else "The store has no limit in use."
        )


def _events(count: int) -> str:
    return f"{count:,} event{'' if count == 1 else 's'}"


def prune(
    before: Annotated[str, Option(metavar="WHEN", help="Delete events older than this: 90d or 2027-01-31.")],
    store: Store = None,
    config: Config = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete old events. No budget gets anything back."""
    from langchain_governor.usage.filters import parse_time

    cutoff = parse_time("before", before)
    with open_store(store, config) as usage:
        if not yes:
            old = usage.summary(until=cutoff)
            if count := old.calls + old.refused_calls:
                question = (
                    f"Delete {_events(count)} ({old.cost_text()}) from before {cutoff:%Y-%m-%d %H:%M} UTC?"
                )
                print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
                if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                    say("Nothing was deleted. A script can pass --yes.")
                    raise Exit(1)
        say(f"Deleted {_events(usage.prune(cutoff))}.")
