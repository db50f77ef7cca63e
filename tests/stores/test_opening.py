"""URLs, first use, the schema and what a reader sees."""

import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest

from langchain_governor import Budget, ConfigurationError, RateLimit, StoreError, UsageRecorder
from langchain_governor.stores import schema
from langchain_governor.stores.database import open_database
from langchain_governor.stores.status import stored_statuses
from tests.support.ledger import PATIENCE, Clock, until
from tests.support.postgres import PASSWORD


def statuses(url):
    with closing(open_database(url, read_only=True)) as database:
        return [
            (s.name, s.labels, str(s.limit), str(s.spent), str(s.held)) for s in stored_statuses(database)
        ]


def test_nothing_starts_before_first_use_and_all_stops_on_close(sql_url, open_desk, tmp_path):
    before = set(threading.enumerate())
    books = open_desk(sql_url, Budget(usd=1))
    assert (set(threading.enumerate()) - before, list(tmp_path.iterdir())) == (set(), [])
    books.settle(books.start("0.5", is_async=True).result(PATIENCE))
    assert "langchain-governor-keeper" in {thread.name for thread in set(threading.enumerate()) - before}
    books.close()
    until(lambda: set(threading.enumerate()) <= before)
    assert books.figures() == [("0.5", "0")]


def test_an_idle_recorder_lets_its_keeper_go_and_starts_another(sqlite_url, open_desk):
    before = set(threading.enumerate())
    books = open_desk(sqlite_url, Budget(usd=1), lease=0.03)
    books.call("0.1")
    until(lambda: set(threading.enumerate()) <= before)
    books.hold("0.1")
    assert set(threading.enumerate()) - before


def test_many_workers_can_be_first_at_once(sql_url, open_desk):
    desks = [open_desk(sql_url, Budget(calls=8)) for _ in range(8)]
    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda books: (start.wait(), books.call())[1], desks)) == [None] * 8
    assert desks[0].figures() == [("8", "0")]


def test_a_restart_with_another_amount_keeps_what_was_spent(sql_url, open_desk):
    first = open_desk(sql_url, Budget(usd=1, per="user", window="month"))
    first.call("0.75", labels={"user": "u"})
    first.close()
    second = open_desk(sql_url, Budget(usd=2, per=["user"], window="month"), Budget(usd=9))
    assert second.figures(user="u") == [("0.75", "0"), ("0", "0")]


def test_a_schema_is_upgraded_once_and_a_newer_one_is_refused(sql_url, open_desk, monkeypatch):
    open_desk(sql_url, Budget(usd=1)).call("0.5")
    with monkeypatch.context() as later:
        later.setattr(
            schema, "MIGRATIONS", [*schema.MIGRATIONS, lambda dialect: ["CREATE TABLE more (n INT)"]]
        )
        later.setattr(schema, "VERSION", 2)
        with pytest.raises(StoreError, match="older schema 1"):
            statuses(sql_url)
        for _ in range(2):
            assert open_desk(sql_url, Budget(usd=1)).figures() == [("0.5", "0")]
    old = UsageRecorder(sql_url, limits=[Budget(usd=1)])
    with pytest.raises(StoreError, match=r"schema version 2.*Upgrade langchain-governor"):
        old.summary()
    old.close()


def test_reading_creates_nothing(sql_url, tmp_path):
    for _ in range(2):
        with pytest.raises(StoreError, match=r"no such file|no usage tables"):
            statuses(sql_url)
    assert list(tmp_path.iterdir()) == []


def test_a_reader_with_only_the_url_lists_live_buckets_fullest_first(sql_url, open_desk, monkeypatch):
    clock = Clock(sql_url, monkeypatch)
    books = open_desk(
        sql_url,
        Budget(usd=lambda labels: 4 if labels["user"] == "pro" else 1, per="user", window="day", name="plan"),
        RateLimit(requests=100, name="rate"),
        Budget(tokens=5, where={"purpose": "rare"}, name="unused"),
    )
    books.call("1", labels={"user": "yesterday"})
    clock.advance(86_400)
    books.call("1", labels={"user": "pro"})
    books.hold("0.5", labels={"user": "free"}, expected_usd=Decimal("0.125"))
    assert statuses(sql_url) == [
        ("plan", {"user": "free"}, "1", "0", "0.5"),
        ("plan", {"user": "pro"}, "4", "1", "0"),
        ("rate", {}, "100", "2", "0"),
        ("unused", {}, "5", "0", "0"),
    ]
    clock.advance(45)
    assert statuses(sql_url)[1] == ("plan", {"user": "free"}, "1", "0.125", "0")


def test_a_sweep_drops_only_counters_that_cannot_bind(sql_url, open_desk, monkeypatch):
    clock = Clock(sql_url, monkeypatch)
    limits = (
        Budget(usd=1, window="hour"),
        Budget(usd=1, window="day"),
        Budget(usd=1, per="run"),
        RateLimit(requests=1),
    )
    books = open_desk(sql_url, *limits)
    books.call("1", labels={"run": "paused"})
    store = books.ledger.books.store
    for seconds, rows in ((59, 4), (3_600, 2), (10**8, 1)):
        clock.advance(seconds)
        store.sweep()
        assert list(store.database.rows("SELECT COUNT(*) FROM governor_counters")) == [(rows,)]
    assert books.call("1", labels={"run": "paused"}).name == "usd per run"


def test_the_status_reader_loads_neither_pydantic_nor_a_driver():
    code = "import sys, langchain_governor.stores.status; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pydantic", "psycopg", "asyncio"}.isdisjoint(loaded)


def test_a_relative_path_is_fixed_when_the_recorder_is_made(tmp_path, monkeypatch, open_desk):
    monkeypatch.chdir(tmp_path)
    books = open_desk("sqlite:///my usage #1 100%.db", Budget(usd=1))
    monkeypatch.chdir(tmp_path.parent)
    books.call("0.5")
    books.recorder.close()
    assert os.listdir(tmp_path) == ["my usage #1 100%.db"]


@pytest.mark.parametrize(
    "url",
    [
        *(
            "usage.db",
            "",
            5,
            "sqlite://usage.db",
            "sqlite:///",
            "sqlite:///:memory:",
            "sqlite:///a.db?mode=ro",
        ),
        "mysql://user:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        "postgresql://user:x@hunter2@127.0.0.1/db",
        "postgresql://user:x/hunter2@127.0.0.1/db",
        "postgresql://user:hunter2%zz@127.0.0.1/db",
        "postgresql://user:hunter2/db",
        "postgresql://user:hunter2@[::1/db",
        "postgresql://user@127.0.0.1/db?password=x&hunter2",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigurationError, match=r"sqlite:///|postgresql://") as caught:
        UsageRecorder(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "form", ["postgresql+psycopg://governor:{}@{}", "postgres://governor@{1}?password={0}"]
)
def test_a_failure_to_connect_gives_the_cause_and_no_password(postgres_url, form, open_desk, caplog):
    place = postgres_url.partition("@")[2]
    assert open_desk(form.format(PASSWORD, place), Budget(usd=1)).call("0.1") is None
    wrong = open_desk(form.format("hunter2", place), Budget(usd=1))
    refusal = wrong.call("0.1")
    assert (refusal.reason, "password authentication failed" in refusal.message) == ("store", True)
    with pytest.raises(StoreError) as caught:
        wrong.recorder.summary()
    shown = [refusal, wrong.recorder, traceback.format_exception(caught.value), caplog.text]
    assert "hunter2" not in repr(shown)
    assert f"governor@{place}" in repr(wrong.recorder)


@pytest.mark.parametrize(("bits", "other_group"), [(0o644, 0), (0o664, 1)])
def test_a_reader_leaves_no_files_that_the_owner_could_not_write(
    tmp_path, open_desk, monkeypatch, bits, other_group
):
    path = tmp_path / "usage.db"
    url = f"sqlite:///{path}"
    books = open_desk(url, Budget(usd=1))
    books.call("0.5")
    path.chmod(bits)
    monkeypatch.setattr(os, "getegid", lambda: path.stat().st_gid + other_group)
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert statuses(url)[0][3] == "0.5"
    books.recorder.close()
    with pytest.raises(StoreError, match="Run this as the owner"):
        statuses(url)
    assert list(tmp_path.iterdir()) == [path]
