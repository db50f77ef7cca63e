"""Seeded events that look like a small product's ledger, and a quick way to store them."""

import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from uuid import UUID

from langchain_governor import UsageEvent, UsageRecorder
from langchain_governor.stores import event_table

START = datetime(2026, 11, 2, tzinfo=UTC)
# Purpose, and the calls of one run: path, model, and picodollars for an input and an output token.
SMALL = ("openai:gpt-5.4-mini", 750_000, 4_500_000)
LARGE = ("anthropic:claude-sonnet-4-6", 3_000_000, 15_000_000)
FLASH = ("google:gemini-2.5-flash", 300_000, 2_500_000)
WORK = {
    "classify": [(("triage",), SMALL)],
    "answer": [(("support",), SMALL), (("support",), SMALL), (("support", "writer"), LARGE)],
    "research": [
        (("planner",), LARGE),
        (("planner", "searcher"), FLASH),
        (("planner", "searcher"), FLASH),
        (("planner", "searcher", "summarization"), SMALL),
        (("planner", "analyst"), SMALL),
    ],
}
# Labels that a page, a spreadsheet, a terminal or a database might take for something other than text.
AWKWARD = [
    "<script>document.title = 'changed'</script>",
    '"><img src=x onerror="document.title=1">',
    "</style></svg></title><b>bold</b>",
    "{{ 7 * 7 }} &amp;",
    "=1+1",
    "+1+1",
    "-1+1",
    "@SUM(A1)",
    "  =1+1",
    "\t=1+1",
    "\x1b[31mred\x1b]0;title\x07",
    "\x9b31m\x7f",
    "[bold red]markup[/] [/nothing] :smile:",
    "two\r\nlines",
    "right\u202eleft",
    "'; DROP TABLE governor_events; -- 100% ?",
    "nul\x00",
    "nul\x1a0000",
    "half\ud83d",
    "日本語 🙂",
    "w" * 256,
    "",
]
_ids = count()


def event(cost="0.01", *, at=START, labels=None, **fields):
    return UsageEvent(
        **{
            "id": f"e-{next(_ids):08}",
            "time": at,
            "provider": "openai",
            "model": "gpt-5.4-mini",
            "labels": {"model": fields.get("model", "gpt-5.4-mini"), **(labels or {})},
            "cost_usd": None if cost is None else Decimal(cost),
            **fields,
        }
    )


def ledger(size, *, start=START, days=30, users=1000, seed=7):
    """Yield `size` events over `days`, with a few that are unpriced, estimated, refused or unlabelled."""
    rng = random.Random(seed)
    made = 0
    while True:
        run = str(UUID(int=rng.getrandbits(128)))
        purpose = rng.choices(list(WORK), (5, 4, 1))[0]
        who = {"run": run, "thread": run, "node": "model", "purpose": purpose}
        if rng.random() > 0.01:
            user = int(users * rng.random() ** 2)
            who |= {"user": f"u-{user}", "org": f"org-{user % 7}"}
        for path, (model, input_rate, output_rate) in WORK[purpose] * rng.randint(1, 3):
            if made == size:
                return
            chance = rng.random()
            model = "ollama:qwen3" if chance < 0.01 else model
            provider, _, name = model.partition(":")
            usage = {"status": "refused", "error": "daily", "cost": 0}
            if chance < 0.99:
                sent, got = int(rng.lognormvariate(7.8, 0.8)), int(rng.lognormvariate(5.5, 0.7))
                cached = sent * 3 // 4 if chance > 0.6 else 0
                saved = cached * input_rate * 9 // 10
                cost = Decimal(sent * input_rate - saved + got * output_rate).scaleb(-12)
                usage = {
                    "cost": None if provider == "ollama" else cost,
                    "input_tokens": sent,
                    "output_tokens": got,
                    "cache_read_tokens": cached,
                    "cache_savings_usd": Decimal(saved).scaleb(-12),
                    "count_source": "estimate" if 0.01 < chance < 0.02 else "provider",
                    "latency_ms": 180 + got * output_rate**0.5 / 600 * rng.uniform(0.7, 1.4),
                    "response_id": f"resp_{rng.getrandbits(96):024x}",
                    "served_model": name,
                }
            yield event(
                id=str(UUID(int=made << 64 | rng.getrandbits(64))),
                at=start + timedelta(days=days * made / size),
                provider=provider,
                model=name,
                labels={**who, "agent": path[:2][-1]},
                path=path,
                **usage,
            )
            made += 1


def connect(url):
    """Open a store with its database's own driver."""
    if url.startswith("sqlite:///"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    import psycopg

    return psycopg.connect(url)


def fill(url, events):
    """Create the store at `url` if need be, and write events into it with the store's own statement."""
    with UsageRecorder(url) as recorder:
        recorder.summary()
    dialect = url.partition(":")[0]
    statement = event_table.upsert(dialect).replace("?", "?" if dialect == "sqlite" else "%s")
    with connect(url) as connection:
        connection.cursor().executemany(statement, map(event_table.to_row, events))
        connection.commit()
    return url
