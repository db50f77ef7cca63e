"""Every bucket of a SQL store, from the definitions that it keeps. This only reads."""

import json

from langchain_governor.limits.counter import Counter
from langchain_governor.limits.explain import overview
from langchain_governor.limits.rule import Claim
from langchain_governor.limits.settlement import lapse
from langchain_governor.limits.verdict import LimitStatus
from langchain_governor.stores.counter_rows import COUNTER_COLUMNS, load_counter
from langchain_governor.stores.database import Database
from langchain_governor.stores.rows import load_call, load_rule


def stored_statuses(database: Database) -> list[LimitStatus]:
    """Return each bucket in use, fullest first, then each unused limit of the recorder that started last."""
    now, (limits, holds) = database.fetch(
        ("SELECT id, definition, defined_us FROM governor_limits", ()),
        ("SELECT expires_us, call FROM governor_holds", ()),
    )
    rules = {limit_id: load_rule(definition) for limit_id, definition, _ in limits}
    buckets: dict[str, tuple[Claim, Counter]] = {}
    for row in database.rows(f"SELECT limit_id, labels, {COUNTER_COLUMNS} FROM governor_counters"):
        if rule := rules.get(row[0]):
            labels, counter = json.loads(row[1]), load_counter(row[2:])
            buckets[row[2]] = rule.claim_on([labels.get(key) for key in rule.per], counter.amount), counter
    # Holds that have lapsed, and that no worker has been there to record.
    for call in (load_call(call) for expires, call in holds if expires / 1e6 <= now):
        for counter_id, opened, held, lost in call.counters:
            if counter_id in buckets and held <= buckets[counter_id][1].held:
                lapse(buckets[counter_id][1], opened, held, lost, call.enclosing)
    for claim, stored in buckets.values():
        stored.advance(claim, now)
    latest = max((defined for _, _, defined in limits), default=None)
    return overview(buckets.values(), [rules[id_] for id_, _, defined in limits if defined == latest], now)
