"""Hold plus settle on each store: against bare transactions, on a full ledger, and from four processes."""

import gc
import multiprocessing
import sqlite3
import sys
import tempfile
import time
from contextlib import closing

import psycopg

from langchain_governor import Budget, RateLimit, UsageRecorder
from langchain_governor._io import BLOCKING, drive
from langchain_governor.stores.event_table import COLUMNS
from tests.benchmarks.harness import Row, best_of
from tests.support.ledger import demand, event
from tests.support.postgres import Postgres, program

LIMITS = [
    Budget(usd=10**6, per="run"),
    Budget(usd=10**6, per="user", window="day"),
    RateLimit(requests=10**9, per="user"),
]
CALLS = 20


def calls(recorder, number=CALLS, user="u-17"):
    """Return a function that makes some calls of one run, each a hold and a settlement."""
    ledger = recorder.ledger
    labels = {"run": f"run-of-{user}", "thread": "t", "user": user, "model": "gpt-test", "node": "model"}

    def make():
        asked = [
            demand("0.003", labels=labels, tokens=1_000, each="0.000015", output_cap=500)
            for _ in range(number)
        ]
        return [(one, event(one)) for one in asked]

    async def settle(batch):
        for one, done in batch:
            await ledger.settle(await ledger.hold(one, BLOCKING), done, BLOCKING)

    return make, lambda batch: drive(settle(batch))


def timed(recorder, rounds):
    """Return a function for `best_of` whose inputs are all made beforehand."""
    make, settle = calls(recorder)
    batches = [make() for _ in range(rounds + 1)]
    return lambda: settle(batches.pop())


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    return psycopg.connect(url)


def fill(url, events):
    """Copy the ledger's first event many times, with ids that sort by time as real ones do."""
    sqlite = url.startswith("sqlite")
    earlier = "'0' || (1000000000000000 + n) || '0123456789abcde'"
    changed = {"id": earlier, "label_run": earlier, "time_us": f"time_us - {events} + n"}
    with connect(url) as connection:
        connection.execute("PRAGMA cache_size = -400000" if sqlite else "SET synchronous_commit = off")
        connection.execute(
            f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {events}) "
            f"INSERT INTO governor_events SELECT {', '.join(changed.get(name, name) for name in COLUMNS)} "
            "FROM numbers, (SELECT * FROM governor_events LIMIT 1) AS first"
        )
        connection.commit()
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)" if sqlite else "CHECKPOINT")


def work(url, user, seconds, start, results):
    with UsageRecorder(url, limits=LIMITS) as recorder:
        make, settle = calls(recorder, 10, user)
        settle(make())
        start.wait()
        end, done = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            settle(make())
            done += 10
    results.put(done)


def throughput(url, processes, seconds):
    context = multiprocessing.get_context("spawn")
    start, results = context.Barrier(processes), context.Queue()
    workers = [
        context.Process(target=work, args=(url, f"user-{n}", seconds, start, results))
        for n in range(processes)
    ]
    for worker in workers:
        worker.start()
    done = sum(results.get(timeout=120) for _ in workers)
    for worker in workers:
        worker.join()
    return done / seconds


def sql_rows(name, small_url, full_url, quick):
    rounds, events = (15, 50_000) if quick else (60, 1_000_000)
    with UsageRecorder(small_url, limits=LIMITS) as small, UsageRecorder(full_url, limits=LIMITS) as full:
        for recorder in (small, full):
            timed(recorder, 0)()
        fill(full_url, events)
        with connect(small_url) as connection:
            connection.execute("CREATE TABLE bare (id INTEGER PRIMARY KEY, n BIGINT)")
            connection.execute("INSERT INTO bare VALUES (1, 0)")
            connection.commit()

            def bare():
                for _ in range(2 * CALLS):
                    connection.execute("UPDATE bare SET n = n + 1 WHERE id = 1")
                    connection.commit()

            best = best_of({"bare": bare, "small": timed(small, rounds), "full": timed(full, rounds)}, rounds)
    bare_us, small_us, full_us = (best[key] / CALLS * 1e6 for key in ("bare", "small", "full"))
    yield Row(f"{name}: hold and settle, 3 limits, against two bare transactions", small_us, bare_us, 2)
    yield Row(f"{name}: the same with {events:,} events, against itself", full_us, small_us, 1.2)
    for processes in (1, 4):
        rate = throughput(small_url, processes, 1 if quick else 3)
        yield Row(f"{name}: {processes} process{'es' * (processes > 1)}", rate, unit="calls/s")


def memory_after(recorder, runs):
    """Make some runs of one call each, and return how many blocks of memory the process has in use."""
    ledger = recorder.ledger

    async def go():
        for _ in range(runs):
            asked = demand("0.003")
            asked.labels = {"run": asked.id, "thread": asked.id, "user": "u-17"}
            await ledger.settle(await ledger.hold(asked, BLOCKING), event(asked), BLOCKING)
            ledger.end_run(asked.id)

    drive(go())
    gc.collect()
    return sys.getallocatedblocks()


def run(quick):
    one, three = UsageRecorder(limits=LIMITS[:1]), UsageRecorder(limits=LIMITS)
    best = best_of({"1 budget": timed(one, 100), "3 limits": timed(three, 100)}, 100)
    for name, seconds in best.items():
        yield Row(f"memory: hold and settle, {name}", seconds / CALLS * 1e6)

    runs = 50_000 if quick else 1_000_000
    recorder = UsageRecorder(limits=LIMITS)
    early, late = memory_after(recorder, 25_000), memory_after(recorder, runs - 25_000)
    yield Row(f"memory: in use after {runs:,} runs, against after 25,000", late, early, 1.05, "blocks")

    with tempfile.TemporaryDirectory() as folder:
        yield from sql_rows("SQLite", f"sqlite:///{folder}/small.db", f"sqlite:///{folder}/full.db", quick)
    if not program("initdb"):
        print("PostgreSQL is not installed, so its rows are left out.")
        return
    with Postgres(durable=True) as server:
        urls = [server.url(server.new_database()) for _ in range(2)]
        yield from sql_rows("PostgreSQL", *urls, quick)
