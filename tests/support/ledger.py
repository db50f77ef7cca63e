"""Calls made straight on a recorder's ledger, and the fixtures of the tests that make them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

from langchain_governor import UsageEvent, UsageRecorder
from langchain_governor._io import ASYNC, BLOCKING, drive
from langchain_governor.engine.run import new_id
from langchain_governor.limits.demand import Demand
from langchain_governor.models.money import from_picodollars, picodollars

PATIENCE = 60
ORIGIN = {"runtime_uuid": None, "parent_uuid": None, "path": (), "profile_version": None}


def demand(usd="0", *, labels=None, tokens=0, each="0", expected_usd=None, **fields):
    """A call whose input costs `usd`, and each of whose output tokens costs `each`."""
    cost = None if usd is None else picodollars(Decimal(usd))
    defaults = {"id": new_id(), "origin": ORIGIN, "expected_input_tokens": tokens}
    return Demand(
        provider="openai",
        model="gpt-test",
        labels=labels or {},
        input_tokens=tokens,
        input_cost=cost,
        expected_input_cost=picodollars(Decimal((usd or 0) if expected_usd is None else expected_usd)),
        output_rate=picodollars(Decimal(each)),
        **defaults | fields,
    )


def event(call, usd=None, **fields):
    """The event of a hold or a demand. By default the call used exactly its input."""
    asked = getattr(call, "demand", call)
    cost = asked.input_cost
    return UsageEvent(
        id=asked.id,
        time=datetime.now(UTC),
        provider=asked.provider,
        model=asked.model,
        labels=asked.labels,
        kind=asked.kind,
        cost_usd=Decimal(usd) if usd is not None else None if cost is None else from_picodollars(cost),
        **{"input_tokens": asked.input_tokens} | fields,
    )


def until(condition):
    """Wait for something that gives no signal, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return found


class Desk:
    """A recorder, with its ledger's steps as blocking calls."""

    def __init__(self, recorder):
        self.recorder = recorder
        self.ledger = recorder.ledger
        self._threads = ThreadPoolExecutor(32)

    def close(self):
        self._threads.shutdown()
        self.recorder.close()

    def hold(self, *args, **fields):
        return drive(self.ledger.hold(demand(*args, **fields), BLOCKING))

    def swap(self, hold, *args, **fields):
        return drive(self.ledger.hold(demand(*args, id=hold.demand.id, **fields), BLOCKING, hold))

    def settle(self, hold, *args, **fields):
        drive(self.ledger.settle(hold, event(hold, *args, **fields), BLOCKING))

    def release(self, hold):
        drive(self.ledger.release(hold, BLOCKING))

    def call(self, *args, **fields):
        """Make a whole call. Return the refusal, if there is one."""
        hold = self.hold(*args, **fields)
        return hold if hasattr(hold, "reason") else self.settle(hold)

    def start(self, *args, is_async=False, **fields):
        """Ask for a hold elsewhere, and return its future."""
        asking = self.ledger.hold(demand(*args, **fields), ASYNC if is_async else BLOCKING)
        return self._threads.submit(asyncio.run if is_async else drive, asking)

    def queue(self, *args, **fields):
        """Like `start`, for a call that must wait: return once it does."""
        before = self.waiting
        future = self.start(*args, **fields)
        until(lambda: self.waiting > before or future.done())
        assert not future.done(), future.result()
        return future

    @property
    def waiting(self):
        return sum(map(len, list(self.ledger.books.lines.lines.values())))

    def figures(self, **labels):
        """Spent and held, as text, for each limit."""
        return [(str(status.spent), str(status.held)) for status in self.recorder.status(**labels)]


@pytest.fixture
def open_desk():
    """Makes desks on any store, and closes them."""
    desks = []

    def make(url, *limits, **options):
        desks.append(Desk(UsageRecorder(url, limits=limits, **options)))
        return desks[-1]

    yield make
    for made in desks:
        made.ledger.books.open.clear()
        made.close()


@pytest.fixture
def desk(store_url, open_desk):
    """Makes a desk with some limits. The test runs on each store."""
    return lambda *limits, **options: open_desk(store_url, *limits, **options)


class Clock:
    """Sets a store's clock. For PostgreSQL that is the server's alone: the workers' clocks go on."""

    def __init__(self, url, monkeypatch):
        self.now = None
        monkeypatch.setattr("langchain_governor.usage.shared_books._LAST_CHANCE_SECONDS", 0)
        self._url = url if url and url.startswith("postgres") else None
        if self._url:
            self._run("CREATE TABLE test_clock AS SELECT CAST(0 AS BIGINT) AS now")
            monkeypatch.setattr("langchain_governor.stores.postgres.NOW", "(SELECT now FROM test_clock)")
        else:
            monkeypatch.setattr(time, "time", lambda: self.now)
        self.set("2027-03-10T12:00Z")

    def set(self, moment):
        self.now = datetime.fromisoformat(moment).timestamp()
        self.advance(0)

    def advance(self, seconds):
        self.now += seconds
        if self._url:
            self._run(f"UPDATE test_clock SET now = {round(self.now * 1e6)}")

    def _run(self, sql):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(sql)


@pytest.fixture
def clock(store_url, monkeypatch):
    return Clock(store_url, monkeypatch)
