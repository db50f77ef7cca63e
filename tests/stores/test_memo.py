"""A worker on SQLite skips its reads while it alone writes. What it remembers must never be out of date."""

import random
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from langchain_governor import Budget, RateLimit, StoreError
from langchain_governor.stores import sql, sqlite
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.keeper import Keeper
from tests.support.ledger import Clock

CAP = Budget(usd=1, name="cap", timeout=0)


@pytest.fixture(autouse=True)
def no_upkeep(monkeypatch):
    """The keeper's writes empty the memo, which would hide one that is wrong."""
    monkeypatch.setattr(Keeper, "start", lambda self: None)


@pytest.fixture
def worker(sqlite_url, open_desk):
    """A worker that remembers having spent $0.10 of $1."""
    books = open_desk(sqlite_url, CAP, lease=3_000)
    books.call("0.1")
    return books


def database_of(books):
    return books.ledger.books.store.database


def test_a_lone_writer_reads_nothing(sqlite_url, open_desk):
    books, statements = open_desk(sqlite_url, CAP, RateLimit(requests=9), RateLimit(tokens=900)), []
    books.call("0.1", tokens=100)
    database_of(books)._cursor.connection.set_trace_callback(statements.append)
    books.call("0.1", tokens=100)
    books.settle(books.swap(books.hold("0.5", tokens=500), "0.2", tokens=200))
    books.release(books.hold("0.3", tokens=300))
    assert statements.count("COMMIT") == 7
    assert not [statement for statement in statements if statement.startswith("SELECT")]
    assert books.figures() == [("0.4", "0"), ("3", "0"), ("400", "0")]


def test_another_workers_charges_count(worker, sqlite_url, open_desk):
    other = open_desk(sqlite_url, CAP)
    hold = worker.hold("0.2")
    other.call("0.3")
    worker.settle(hold)
    other.call("0.3")
    assert worker.call("0.2").reason == "exhausted"
    assert worker.figures() == [("0.9", "0")]


def test_a_read_in_between_does_not_hide_another_workers_charge(worker, sqlite_url, open_desk):
    open_desk(sqlite_url, CAP).call("0.8")
    assert worker.figures() == [("0.9", "0")]
    assert worker.call("0.2").reason == "exhausted"


def test_a_charge_made_while_the_worker_was_closed_counts(worker, sqlite_url, open_desk):
    worker.recorder.close()
    open_desk(sqlite_url, CAP).call("0.8")
    assert worker.call("0.2").reason == "exhausted"


@pytest.mark.parametrize("is_own", [False, True])
def test_a_grant_counts(worker, sqlite_url, open_desk, is_own):
    (worker if is_own else open_desk(sqlite_url, CAP)).recorder.grant("cap", 1)
    assert worker.call("1.9") is None
    assert worker.call("0.1").reason == "exhausted"


@pytest.mark.parametrize("is_own", [False, True])
def test_a_hold_that_was_reaped_is_not_given_up_twice(sqlite_url, open_desk, monkeypatch, is_own):
    clock = Clock(sqlite_url, monkeypatch)
    books = open_desk(sqlite_url, CAP)
    hold = books.hold("0.5")
    clock.advance(31)
    store = (books if is_own else open_desk(sqlite_url, CAP)).ledger.books.store
    assert len(list(store.reap(store.lapsed(())))) == 1
    books.settle(hold, "0.2")
    assert books.figures() == [("0.2", "0")]


def test_a_counter_that_the_worker_dropped_begins_again(sqlite_url, open_desk):
    books, labels = open_desk(sqlite_url, Budget(usd=1, per="run")), {"run": "r"}
    books.call("0.9", labels=labels)
    assert books.ledger.books.store.forget_runs(["r"]) == set()
    assert books.call("0.3", labels=labels) is None
    assert books.figures(**labels) == [("0.3", "0")]


def test_a_restored_backup_is_what_counts(worker, sqlite_url):
    path = sqlite_url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        worker.call("0.8")
        backup.backup(live)
    assert worker.call("0.5") is None
    assert worker.figures() == [("0.6", "0")]


@pytest.mark.parametrize("step", ["hold", "settle"])
def test_a_commit_that_failed_is_forgotten(worker, step):
    hold = worker.hold("0.2")
    database_of(worker)._cursor.connection.set_authorizer(
        lambda action, verb, *_: sqlite3.SQLITE_DENY if verb == "COMMIT" else sqlite3.SQLITE_OK
    )
    if step == "hold":
        assert worker.hold("0.3").reason == "store"
    worker.settle(hold)
    assert worker.call("0.4") is None
    assert (worker.figures(), worker.recorder.summary().calls) == ([("0.7", "0")], 3)


def test_what_a_refusal_did_not_write_is_forgotten(sqlite_url, open_desk, monkeypatch):
    clock, books = Clock(sqlite_url, monkeypatch), open_desk(sqlite_url, Budget(usd=1, window="hour"))
    books.call("0.1")
    clock.advance(3_600)
    assert books.call("2").reason == "exhausted"
    clock.advance(5)
    books.call("0.1")
    assert list(database_of(books).rows("SELECT opened_us FROM governor_counters")) == [(clock.now * 1e6,)]


def test_an_interrupted_step_is_forgotten(worker, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sql, "store_call", interrupt)
        worker.hold("0.9")
    assert worker.call("0.9") is None


def test_a_failure_that_is_kept_keeps_no_lock(worker, sqlite_url, open_desk):
    unfinished = ("SELECT 1 UNION ALL SELECT 2", ())

    def work(now, rows, memo):
        yield unfinished
        raise StoreError("It failed.")

    with pytest.raises(StoreError) as kept:
        database_of(worker).transact((), (), work)
    assert open_desk(sqlite_url, CAP).call("0.1") is None
    assert kept.value.__traceback__


def test_a_settlement_that_is_repeated_counts_once(worker):
    hold = worker.hold("0.2")
    worker.settle(hold)
    [_, event] = sorted(worker.recorder.events(), key=lambda event: event.cost_usd)
    worker.ledger.books.store.settle(hold.ticket, event)
    assert worker.figures() == [("0.3", "0")]


def test_parent_and_child_see_each_others_charges(sqlite_url):
    script = """
        import os, sys
        from langchain_governor import Budget, UsageRecorder
        from langchain_governor.usage.keeper import Keeper
        from tests.support.ledger import Desk

        Keeper.start = lambda self: None
        books = Desk(UsageRecorder(sys.argv[1], limits=[Budget(usd=1)]))
        books.call("0.1")
        wait, go = os.pipe()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            books.call("0.4")
            os._exit(0)
        books.call("0.2")
        os.write(go, b"!")
        os.waitpid(child, 0)
        books.call("0.1")
        print(*books.figures()[0])
    """
    command = [sys.executable, "-c", textwrap.dedent(script), sqlite_url]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert output.stdout.split() == ["0.8", "0"], output.stderr


def test_the_memo_is_bounded(sqlite_url, open_desk, monkeypatch):
    monkeypatch.setattr(sqlite, "_MOST_IN_MEMO", 5)
    books = open_desk(sqlite_url, Budget(usd=1, per="user"))
    for number in range(40):
        books.call("0.1", labels={"user": str(number % 20)})
        assert len(database_of(books)._memo) <= 6
    assert {str(status.spent) for status in books.ledger.books.store.statuses()} == {"0.2"}


@pytest.mark.parametrize("seed", range(4))
def test_a_walk_leaves_the_same_rows_with_the_memo_as_without(tmp_path, open_desk, monkeypatch, seed):
    limits = (
        Budget(usd=4, per="user", window="hour", timeout=0, warn_at=0.5, name="cap"),
        Budget(calls=30, per="run", timeout=0),
        RateLimit(requests=8, timeout=0),
        RateLimit(tokens=5_000, per="user", timeout=0),
    )

    def walk(url):
        draw, clock, books = random.Random(seed), Clock(url, monkeypatch), open_desk(url, *limits)
        store, holds, seen = books.ledger.books.store, [], []
        for _ in range(300):
            user, usd = draw.choice("ab"), f"0.{draw.randrange(60):02}"
            call = {"labels": {"user": user, "run": user}, "tokens": draw.randrange(2_000)}
            step = draw.choices(["hold", "settle", "swap", "release", "wait", "tend"], [12, 9, 2, 2, 4, 1])[0]
            hold = None
            if step == "hold":
                hold = books.hold(usd, kind=draw.choice(["chat", "chat", "tool"]), can_wait=False, **call)
            elif step == "wait":
                clock.advance(draw.choice([0.3, 7, 61, 1_900]))
            elif step == "tend":
                books.recorder.grant("cap", 1, user=user)
                list(store.reap(store.lapsed(())))
                store.sweep()
                store.forget_runs([user])
            elif holds:
                old = holds.pop(draw.randrange(len(holds)))
                if step == "swap":
                    hold = books.swap(old, usd, can_wait=False, **call)
                elif step == "settle":
                    books.settle(old, usd, output_tokens=draw.randrange(200))
                else:
                    books.release(old)
            if isinstance(hold, Hold):
                holds.append(hold)
            seen.append(store.database.fetch(("SELECT * FROM governor_counters ORDER BY id", ())))
        for hold in holds:  # Or later calls of this thread would count as inside a tool.
            books.release(hold)
        return seen

    remembered = walk(f"sqlite:///{tmp_path}/with.db")
    monkeypatch.setattr(sqlite, "_MOST_IN_MEMO", 0)
    assert walk(f"sqlite:///{tmp_path}/without.db") == remembered
