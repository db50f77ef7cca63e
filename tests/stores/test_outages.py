"""A store that is locked, full, restarted or silent."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from langchain.agents import create_agent

from langchain_governor import AccountingMiddleware, Budget, BudgetExceededError, StoreError
from langchain_governor._io import ASYNC
from langchain_governor.stores import postgres_wire, sqlite
from tests.support.ledger import PATIENCE, demand, event, until
from tests.support.postgres import PgBouncer, require
from tests.support.provider import TARIFF


@pytest.fixture
def outage(sql_url, request, monkeypatch):
    """A context manager, in which the store is down."""
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.2)

    @contextmanager
    def down():
        if sql_url.startswith("sqlite"):
            path = sql_url.removeprefix("sqlite:///")
            with closing(sqlite3.connect(path, timeout=PATIENCE, check_same_thread=False)) as other:
                other.execute("BEGIN EXCLUSIVE")
                yield
            return
        server = request.getfixturevalue("postgres")
        server.stop()
        try:
            yield
        finally:
            server.start()

    return down


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_are_refused_while_it_is_down_and_charged_when_it_is_back(sql_url, open_desk, outage, is_async):
    books = open_desk(sql_url, Budget(usd=1, where={"purpose": "paid"}))
    paid, heard = {"purpose": "paid"}, []
    books.recorder.subscribe(heard.append)
    hold = books.hold("0.5", labels=paid)
    with outage():
        for future in [books.start("0.1", labels=paid, is_async=is_async) for _ in range(16)]:
            refusal = future.result(PATIENCE)
            assert (refusal.reason, refusal.retryable) == ("store", True)
            assert "locked" in refusal.message or "connection" in refusal.message
        books.settle(hold)
        assert books.call("0.25") is None
        with pytest.raises(StoreError, match="still being retried: 2"):
            books.recorder.close()
    assert books.call("0.1", labels=paid) is None
    other = open_desk(sql_url).recorder
    until(lambda: other.summary().calls == 3)
    assert books.figures(**paid) == [("0.6", "0")]
    assert sorted(event.id for event in heard) == sorted(event.id for event in other.events())


def test_an_outage_under_load_loses_and_doubles_nothing(sql_url, open_desk, outage):
    desks = [open_desk(sql_url, Budget(calls=10**6), Budget(usd=10**6)) for _ in range(2)]
    stop, sent, refused = threading.Event(), [], []

    def work(books):
        while not stop.wait(0.002):
            refusal = books.call("1")
            (refused if refusal else sent).append(refusal)

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(work, books) for books in desks * 4]
        try:
            until(lambda: len(sent) > 30)
            with outage():
                until(lambda: len(refused) > 16)
                before = len(sent)
            until(lambda: len(sent) > before + 30)
        finally:
            stop.set()
    assert [future.result() for future in futures] == [None] * 8
    desks[1].recorder.close()
    assert {refusal.reason for refusal in refused} == {"store"}
    assert desks[0].figures() == [(str(len(sent)), "0")] * 2
    assert desks[0].recorder.summary().calls == len(sent)


def test_a_restart_between_two_calls_refuses_neither(postgres, postgres_url, open_desk):
    books = open_desk(postgres_url, Budget(usd=1))
    assert books.call("0.1") is None
    postgres.stop()
    postgres.start()
    assert books.call("0.1") is None


def test_a_pooler_that_goes_silent_is_given_up_on(postgres, postgres_url, open_desk, monkeypatch):
    require("pgbouncer")
    with PgBouncer(postgres) as pooler:
        books = open_desk(pooler.url(postgres_url.rpartition("/")[2]), Budget(usd=1))
        assert books.call("0.1") is None
        with monkeypatch.context() as impatient:
            impatient.setattr(postgres_wire, "ANSWER_SECONDS", 0.2)
            pooler.process.send_signal(signal.SIGSTOP)
            try:
                assert "gave no answer" in books.call("0.1").message
            finally:
                pooler.process.send_signal(signal.SIGCONT)
        until(lambda: books.call("0.1") is None)
        assert books.figures() == [("0.2", "0")]
        books.recorder.close()


def test_postgres_sets_its_time_limits_then_locks_then_reads_the_clock(postgres_url, open_desk):
    database = open_desk(postgres_url).ledger.books.store.database
    database.fetch()
    settings = (
        "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')"
    )
    seen = []

    def work(now, rows, memo):
        seen.append((now, rows))
        return []

    with psycopg.connect(postgres_url) as other, ThreadPoolExecutor(1) as pool:
        other.execute("SELECT pg_advisory_xact_lock(10)")
        waiter = pool.submit(database.transact, ["a"], [(settings, ())], work)
        until(lambda: other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        [(freed,)] = other.execute("SELECT clock_timestamp()")
        other.commit()
        waiter.result(PATIENCE)
        [(now, rows)] = seen
        assert now >= freed.timestamp()
        assert rows == [[("5s", "4s")]]
        assert database.fetch((settings, ()))[1] == [[("0", "0")]]
        other.execute("SELECT pg_advisory_xact_lock(10)")
        with pytest.raises(StoreError, match="lock timeout"):
            database.transact(["a"], (), work)


def test_a_full_disk_refuses_calls_and_the_charge_is_written_at_exit(sqlite_url, open_desk):
    worker = """
        import resource, sys
        from langchain_governor import Budget, UsageRecorder
        from langchain_governor.usage.keeper import Keeper
        from tests.support.ledger import Desk

        Keeper.start = lambda self: None  # So that only the exit can write what is pending.
        books = Desk(UsageRecorder(sys.argv[1], limits=[Budget(usd=1)]))
        hold = books.hold("0.5")
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, room[1]))
        books.settle(hold)
        print(books.hold("0.1").reason)
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        print(books.call("0.1"))
    """
    output = subprocess.run([sys.executable, "-c", textwrap.dedent(worker), sqlite_url], capture_output=True)
    assert output.stdout.split() == [b"store", b"None"], output.stderr
    books = open_desk(sqlite_url, Budget(usd=1))
    assert (books.figures(), books.recorder.summary().calls) == ([("0.6", "0")], 2)


def test_a_missing_folder_is_named_and_may_be_made_later(tmp_path, open_desk):
    books = open_desk(f"sqlite:///{tmp_path}/data/usage.db", Budget(usd=1))
    assert f"the folder {tmp_path}/data does not exist" in books.call("0.1").message
    (tmp_path / "data").mkdir()
    until(lambda: books.call("0.1") is None)  # A call shares the failure of a retry that began before it.


def test_no_store_call_runs_on_the_loop_or_needs_its_executor(sql_url, open_desk, monkeypatch):
    books = open_desk(sql_url, Budget(usd=1, name="cap"))
    database, threads = books.ledger.books.store.database, set()
    transact = database._transact
    monkeypatch.setattr(
        database, "_transact", lambda *a: (threads.add(threading.current_thread()), transact(*a))[1]
    )

    async def call():
        hold = await books.ledger.hold(demand("0.6"), ASYNC)
        await books.ledger.settle(hold, event(hold, "0.1"), ASYNC)

    async def main():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, done.wait, PATIENCE)
        await asyncio.gather(call(), call(), books.recorder.agrant("cap", 0.1))
        [status] = await books.recorder.astatus()
        done.set()
        return await busy, str(status.spent)

    assert asyncio.run(main()) == (True, "0.2")
    assert threads
    assert threading.current_thread() not in threads


def test_sqlite_waits_for_the_disk_when_it_writes_a_charge(sqlite_url, open_desk):
    books = open_desk(sqlite_url, Budget(usd=1))
    for _ in range(2):
        books.call("0.1")
        assert books.ledger.books.store.database.fetch(("PRAGMA synchronous", ()))[1] == [[(2,)]]


def test_a_reply_paid_for_during_an_outage_is_returned_and_charged(
    sql_url, open_desk, outage, provider, mode
):
    recorder = open_desk(sql_url, Budget(usd=1), prices=TARIFF).recorder
    agent = create_agent(provider.model(), middleware=[AccountingMiddleware(recorder)])
    with ExitStack() as stack:
        provider.respond = lambda request: stack.enter_context(outage()) or "Paid for."
        assert mode.invoke(agent, {"messages": "Hello"})["messages"][-1].text == "Paid for."
        with pytest.raises(BudgetExceededError, match="can't be checked"):
            mode.invoke(agent, {"messages": "Hello"})
    provider.script("Back.")
    mode.invoke(agent, {"messages": "Hello"})
    assert (len(provider.requests), recorder.summary().calls) == (2, 2)
    assert recorder.status()[0].spent == recorder.summary().cost_usd == provider.bill
