"""Questions to the events table, in SQL that SQLite and PostgreSQL both take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.summary import UsageSummary
from langchain_governor.stores.event_source import FIELD_LABELS, STANDARD_LABELS, Grouping, Groups, Selection
from langchain_governor.stores.event_table import (
    SELECT_LIST,
    TABLE,
    from_row,
    load_key,
    load_money,
    load_path,
    load_text,
    load_time,
    store_key,
    store_text,
    store_time,
)

if TYPE_CHECKING:
    from langchain_governor.stores.database import Database

_MICROSECOND = timedelta(microseconds=1)
_PRUNE_BATCH = 2_000  # Small enough that a writer hardly notices one delete.

# A refusal uses and costs nothing, so only the counts of calls need to look at the status.
_SUMS = (
    "COUNT(*), COUNT(*) FILTER (WHERE status = 'refused'), "
    "COUNT(*) FILTER (WHERE cost_micros IS NULL AND status <> 'refused'), SUM(estimated), "
    "SUM(input_tokens), SUM(output_tokens), SUM(cache_read_tokens), SUM(cache_write_tokens), "
    "SUM(reasoning_tokens), SUM(cost_micros), SUM(cost_picos), SUM(savings_micros), SUM(savings_picos)"
)


def _summary(sums: Sequence[Any]) -> UsageSummary:
    events, refused, unpriced, estimated, sent, received, read, written, reasoning, *money = (
        int(value or 0) for value in sums
    )
    return UsageSummary(
        calls=events - refused,
        refused_calls=refused,
        unpriced_calls=unpriced,
        estimated_calls=estimated,
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        cost_usd=load_money(*money[:2]),
        cache_savings_usd=load_money(*money[2:]),
    )


def _load_value(grouping: Grouping, value: Any) -> Any:
    if isinstance(grouping, str):
        return load_text(value)
    if isinstance(grouping, timedelta):
        return load_time(0) + int(value) * grouping
    return load_path(value)


class EventQueries:
    """An `EventSource` over a database. Every value and label name travels as a parameter."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sqlite = database.dialect == "sqlite"

    def _expression(self, grouping: Grouping, params: list[Any]) -> str:
        if isinstance(grouping, timedelta):
            return f"time_us / {grouping // _MICROSECOND}"
        if not isinstance(grouping, str):
            return "CAST(path AS TEXT)"
        if grouping in STANDARD_LABELS:
            return f"label_{grouping}"
        key = store_key(grouping)
        params.append(f'$."{key}"' if self._sqlite else key)
        custom = "json_extract(labels, ?)" if self._sqlite else "(labels ->> CAST(? AS TEXT))"
        return f"COALESCE({custom}, {grouping})" if grouping in FIELD_LABELS else custom

    def _where(self, selection: Selection, params: list[Any], *conditions: str) -> str:
        terms = list(conditions)
        for comparison, time in ((">=", selection.since), ("<", selection.until)):
            if time is not None:
                terms.append(f"time_us {comparison} ?")
                params.append(store_time(time))
        for name, values in selection.labels.items():
            options = [f"{self._expression(name, params)} IS NULL"] if None in values else []
            if texts := [store_text(value) for value in values if value is not None]:
                marks = ", ".join("?" * len(texts))
                options.append(f"{self._expression(name, params)} IN ({marks})")
                params += texts
                if name == "model":
                    options.append(f"provider || ':' || model IN ({marks})")
                    params += texts
            terms.append(f"({' OR '.join(options) or '1 = 0'})")
        return f"WHERE {' AND '.join(terms)}" if terms else ""

    def events(self, selection: Selection) -> Iterator[UsageEvent]:
        """Stream the events, oldest first."""
        params: list[Any] = []
        sql = f"SELECT {SELECT_LIST} FROM {TABLE} {self._where(selection, params)} ORDER BY time_us, id"
        return map(from_row, self._database.rows(sql, params))

    def _grouped(
        self, selection: Selection, by: Sequence[Grouping], params: list[Any], width: int | None = None
    ) -> str:
        """Return a query for keys and sums, less its SELECT. `width` pads the keys, as text, to that many."""
        keys = [f"key_{number}" for number in range(len(by))]
        named = (
            f", {self._expression(grouping, params)} AS {key}" for grouping, key in zip(by, keys, strict=True)
        )
        events = f"SELECT *{''.join(named)} FROM {TABLE} {self._where(selection, params)}"
        if not self._sqlite and any(isinstance(grouping, timedelta) for grouping in by):
            # Or PostgreSQL expects as many periods as times, and sorts the whole table.
            events += " OFFSET 0"
        shown = (
            keys if width is None else [f"CAST({key} AS TEXT)" for key in [*keys, *["NULL"] * width][:width]]
        )
        sql = f"{', '.join([*shown, _SUMS])} FROM ({events}) AS events"
        return f"{sql} GROUP BY {', '.join(keys)}" if by else sql

    def summarize(self, selection: Selection, by: Sequence[Grouping] = ()) -> Groups:
        """Return a summary for each combination of values, from one statement."""
        params: list[Any] = []
        rows = self._database.rows(f"SELECT {self._grouped(selection, by, params)}", params)
        return {tuple(map(_load_value, by, row, strict=False)): _summary(row[len(by) :]) for row in rows}

    def summarize_together(self, questions: Sequence[tuple[Selection, Sequence[Grouping]]]) -> list[Groups]:
        """Answer several `summarize` questions from one statement, so that all see the same events."""
        params: list[Any] = []
        width = max(len(by) for _, by in questions)
        sql = " UNION ALL ".join(
            f"SELECT {number}, {self._grouped(*question, params, width)}"
            for number, question in enumerate(questions)
        )
        answers: list[Groups] = [{} for _ in questions]
        for number, *row in self._database.rows(sql, params):
            group = tuple(map(_load_value, questions[number][1], row, strict=False))
            answers[number][group] = _summary(row[width:])
        return answers

    def has_label(self, name: str) -> bool:
        """Say whether any event carries a label. It stops at the first that does."""
        params: list[Any] = []
        sql = f"SELECT 1 FROM {TABLE} WHERE {self._expression(name, params)} IS NOT NULL LIMIT 1"
        return bool(list(self._database.rows(sql, params)))

    def label_names(self, selection: Selection) -> set[str]:
        """Return the labels that the events carry, other than the standard ones."""
        params: list[Any] = []
        sets = f"SELECT labels FROM {TABLE} {self._where(selection, params, 'labels IS NOT NULL')}"
        keys = "json_each(sets.labels)" if self._sqlite else "jsonb_object_keys(sets.labels) AS key"
        rows = self._database.rows(f"SELECT DISTINCT key FROM ({sets}) AS sets, {keys}", params)
        return {load_key(key) for (key,) in rows}

    def span(self, selection: Selection) -> tuple[datetime, datetime] | None:
        """Return the times of the first and the last event."""
        params: list[Any] = []
        # Apart, each end is one step down the index.
        ends = (
            f"(SELECT {end}(time_us) FROM {TABLE} {self._where(selection, params)})" for end in ("MIN", "MAX")
        )
        [(first, last)] = self._database.rows(f"SELECT {', '.join(ends)}", params)
        return None if first is None else (load_time(first), load_time(last))

    def latest_run(self, selection: Selection) -> str | None:
        """Return the id of the run with the newest event."""
        params: list[Any] = []
        where = self._where(selection, params, "label_run IS NOT NULL")
        rows = list(
            self._database.rows(
                f"SELECT label_run FROM {TABLE} {where} ORDER BY time_us DESC LIMIT 1", params
            )
        )
        return load_text(rows[0][0]) if rows else None

    def dearest_runs(self, selection: Selection, limit: int) -> list[str]:
        """Return the ids of the runs that cost most, to the nearest millionth of a dollar a call."""
        params: list[Any] = []
        # With the plus SQLite sorts one scan, where its index would send it all over the table.
        run = "+label_run" if self._sqlite else "label_run"
        sql = (
            f"SELECT {run} FROM {TABLE} {self._where(selection, params, f'{run} IS NOT NULL')} "
            "GROUP BY 1 ORDER BY COALESCE(SUM(CAST(cost_micros AS DOUBLE PRECISION)), 0) DESC, 1 LIMIT ?"
        )
        return [load_text(run) for (run,) in self._database.rows(sql, [*params, limit])]

    def latencies(self, selection: Selection, strides: Mapping[str, int]) -> dict[str, list[float]]:
        """Return the latencies of a random one in `strides[model]` of each model's `ok` calls."""
        found: dict[str, list[float]] = {model: [] for model in strides}
        if not strides:
            return found
        params: list[Any] = [store_text(model) for model in strides]
        stride = f"CASE label_model {' '.join(f'WHEN ? THEN {n:d}' for n in strides.values())} END"
        draw = f"(random() & 1048575) * {stride} < 1048576" if self._sqlite else f"random() * {stride} < 1"
        where = self._where(selection, params, draw, "status = 'ok'", "latency_ms IS NOT NULL")
        for model, latency in self._database.rows(
            f"SELECT label_model, latency_ms FROM {TABLE} {where}", params
        ):
            found[load_text(model)].append(latency)
        return found

    def prune(self, before: datetime) -> int:
        """Delete the events older than a time, in short transactions."""
        sql = f"DELETE FROM {TABLE} WHERE id IN (SELECT id FROM {TABLE} WHERE time_us < ? LIMIT ?)"
        pruned = 0
        while deleted := self._database.write(sql, [store_time(before), _PRUNE_BATCH]):
            pruned += deleted
        return pruned

    def is_complete(self, selection: Selection, *, totals_only: bool = False) -> bool:
        """A database drops nothing unasked."""
        return True
