"""Drops the counters of a SQL store that can no longer bind."""

import math
from collections import defaultdict
from collections.abc import Sequence

from langchain_governor.limits.rule import Rule
from langchain_governor.stores.database import Database
from langchain_governor.stores.rows import digest, load_rule, marks, microseconds

_BATCH = 500


def chosen(database: Database, condition: str) -> str:
    """Return the clause for a write to many counters. Waiting for those in use could deadlock."""
    skip = "FOR UPDATE SKIP LOCKED" if database.dialect == "postgresql" else ""
    return f"WHERE id IN (SELECT id FROM governor_counters WHERE {condition} {skip})"


def sweep(database: Database, rules: Sequence[Rule]) -> bool:
    """Drop a batch of the counters whose window is over, and say whether there may be more.

    One whose budget has since been given a longer window, here or by another worker, goes on to its end.
    """
    now, (limits,) = database.fetch(("SELECT id, definition FROM governor_limits", ()))
    known = defaultdict(list, {limit_id: [load_rule(definition)] for limit_id, definition in limits})
    for rule in rules:
        known[digest((rule.identity,))].append(rule)
    over = f"SELECT id, limit_id, opened_us FROM governor_counters WHERE expires_us <= ? LIMIT {_BATCH}"
    by_end: defaultdict[float, list[str]] = defaultdict(list)
    for counter_id, limit_id, opened in database.fetch((over, [microseconds(now)]))[1][0]:
        ends = (
            rule.bounds(now)[1] for rule in known[limit_id] if rule.still_counts((opened or 0) / 1e6, now)
        )
        by_end[max(ends, default=now)].append(counter_id)

    changed = 0
    for end, ids in by_end.items():
        where = chosen(database, f"expires_us <= ? AND id IN ({marks(ids)})")
        params = [microseconds(now), *ids]
        if end == now:
            changed += database.write(f"DELETE FROM governor_counters {where}", params)
        else:
            expires = None if end == math.inf else microseconds(end)
            changed += database.write(
                f"UPDATE governor_counters SET expires_us = ? {where}", [expires, *params]
            )
    return changed == _BATCH
