"""The definitions of limits in a SQL store, from which a report can tell where each stands."""

import json
import math
from collections.abc import Sequence

from langchain_governor.limits.rule import Rule
from langchain_governor.stores import schema
from langchain_governor.stores.counter_rows import chosen_counters
from langchain_governor.stores.database import Database, Memo, Row, Statement
from langchain_governor.stores.rows import digest, microseconds, to_json

READ_DEFINITIONS: Statement = ("SELECT id, definition, defined_us FROM governor_limits", ())
_DEFINE = (
    "INSERT INTO governor_limits (id, name, definition, defined_us) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (id) DO UPDATE SET definition = excluded.definition, defined_us = excluded.defined_us"
)
_COUNTING = "limit_id = ? AND (expires_us IS NULL OR expires_us > ?)"


def load_rules(rows: list[Row]) -> dict[str, Rule]:
    """Return the limits that `READ_DEFINITIONS` read, by id."""
    return {limit_id: Rule(**json.loads(definition)) for limit_id, definition, _ in rows}


def store_rules(database: Database, rules: Sequence[Rule]) -> None:
    """Write some definitions. Where a budget's window has changed, its counters end with the new one."""
    move = f"UPDATE governor_counters SET expires_us = ? {chosen_counters(database.dialect, _COUNTING)}"

    def work(now: float, rows: list[list[Row]], memo: Memo) -> list[Statement]:
        stored, writes = load_rules(rows[0]), list[Statement]()
        for rule in rules:
            limit_id = digest((rule.identity,))
            writes.append((_DEFINE, (limit_id, rule.name, to_json(rule.definition()), microseconds(now))))
            if rule.moves_window_of(stored.get(limit_id, rule)):
                end = rule.bounds(now)[1]
                writes.append(
                    (move, (None if end == math.inf else microseconds(end), limit_id, microseconds(now)))
                )
        return writes

    database.transact([schema.LOCK], [READ_DEFINITIONS], work)
