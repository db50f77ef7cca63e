"""Holds of workers that die, and commits whose answer is lost."""

import time
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

import pytest

from langchain_governor import Budget, RateLimit, StoreError
from langchain_governor.usage.hold import Hold
from tests.support.ledger import ORIGIN, PATIENCE, Clock, until

LIMITS = (Budget(usd=1), Budget(tokens=10_000), Budget(calls=9))
CALL = {"tokens": 1_100, "expected_input_tokens": 1_000, "expected_usd": Decimal("0.25")}


@pytest.fixture
def stalled(sql_url, open_desk, monkeypatch):
    """A worker whose hold has run out, its hold, and another worker."""
    clock = Clock(sql_url, monkeypatch)
    worker, other = (open_desk(sql_url, *LIMITS, lease=3_000) for _ in range(2))
    origin = ORIGIN | {"runtime_uuid": uuid4(), "path": ("main",)}
    hold = worker.hold("0.9", labels={"user": "u\0"}, origin=origin, **CALL)
    clock.advance(2_999)
    assert other.figures()[0] == ("0", "0.9")
    clock.advance(1)
    return worker, hold, other


def test_a_lapsed_hold_is_lost_and_charged_for_its_input(stalled):
    _, hold, other = stalled
    assert other.figures() == [("0.25", "0"), ("1000", "0"), ("1", "0")]
    [lost] = other.recorder.events()
    assert (lost.id, lost.status, lost.cost_usd) == (hold.demand.id, "lost", Decimal("0.25"))
    assert (lost.labels, lost.runtime_uuid, lost.path) == (
        {"user": "u\0"},
        hold.demand.origin["runtime_uuid"],
        ("main",),
    )


@pytest.mark.parametrize("user", ["plain", 'a"\\\n\x7f', "Zoë 😀", "\ud800"], ids=ascii)
def test_a_hold_is_stored_in_ascii_whatever_its_labels(sql_url, open_desk, monkeypatch, user):
    clock = Clock(sql_url, monkeypatch)
    worker, other = (open_desk(sql_url, Budget(usd=10**9), lease=3_000) for _ in range(2))
    worker.hold("20000000", labels={"user": user})  # More picodollars than 64 bits hold.
    [(call,)] = other.ledger.books.store.database.rows("SELECT call FROM governor_holds")
    assert call.isascii()
    clock.advance(3_000)
    assert other.figures() == [("20000000", "0")]
    assert [event.labels for event in other.recorder.events()] == [{"user": user}]


def test_a_call_that_cannot_wait_is_not_blocked_by_a_lapsed_hold(stalled):
    assert isinstance(stalled[2].hold("0.7", can_wait=False), Hold)


def test_a_worker_gets_a_moment_to_renew_as_after_an_outage_that_the_other_did_not_see(stalled, monkeypatch):
    worker, hold, other = stalled
    renewing = SimpleNamespace(
        monotonic=time.monotonic, sleep=lambda _: worker.ledger.books.store.renew([hold.ticket])
    )
    monkeypatch.setattr("langchain_governor.usage.shared_books.time", renewing)
    assert other.hold("0.7", can_wait=False).reason == "timeout"
    assert other.figures()[0] == ("0", "0.9")


def test_a_late_settlement_replaces_the_loss(stalled):
    worker, hold, other = stalled
    assert other.recorder.summary().cost_usd == Decimal("0.25")
    worker.settle(hold, "0.4", output_tokens=50)
    assert other.figures() == [("0.4", "0"), ("1150", "0"), ("1", "0")]
    assert [(event.status, event.cost_usd) for event in other.recorder.events()] == [("ok", Decimal("0.4"))]


def test_a_late_release_undoes_the_loss(stalled):
    worker, hold, other = stalled
    assert other.recorder.summary().calls == 1
    worker.release(hold)
    assert (other.figures(), other.recorder.events()) == ([("0", "0")] * 3, [])


def test_a_call_longer_than_the_lease_keeps_its_hold(sql_url, open_desk, monkeypatch):
    clock = Clock(sql_url, monkeypatch)
    worker, other = open_desk(sql_url, *LIMITS, lease=0.09), open_desk(sql_url, *LIMITS)
    worker.hold("0.9")
    database = other.ledger.books.store.database
    for _ in range(5):
        clock.advance(0.06)
        renewed = [(round((clock.now + 0.09) * 1e6),)]
        until(lambda wanted=renewed: list(database.rows("SELECT expires_us FROM governor_holds")) == wanted)
        assert other.figures()[0] == ("0", "0.9")


def test_a_waiter_goes_when_a_dead_workers_lease_runs_out(sql_url, open_desk):
    dead, other = (open_desk(sql_url, *LIMITS, lease=0.2) for _ in range(2))
    dead.hold("0.9", **CALL)
    dead.ledger.books.open.clear()
    assert isinstance(other.start("0.7").result(PATIENCE), Hold)
    assert [event.status for event in other.recorder.events()] == ["lost"]


def test_after_an_outage_workers_get_time_to_renew(stalled):
    other = stalled[2]
    other.ledger.books.store.database.failed_at = time.monotonic()
    assert other.figures()[0] == ("0", "0.9")


def lose_next_answer(books, monkeypatch):
    """Let the next transaction commit, and then fail as if the connection had dropped."""
    database = books.ledger.books.store.database
    transact = database.transact

    def commit_unheard(*args, **kwargs):
        monkeypatch.setattr(database, "transact", transact)
        transact(*args, **kwargs)
        raise StoreError("The connection was lost.")

    monkeypatch.setattr(database, "transact", commit_unheard)


@pytest.mark.parametrize("step", ["hold", "swap", "settle", "release"])
def test_a_commit_whose_answer_is_lost_counts_once(sql_url, open_desk, monkeypatch, step):
    books = open_desk(sql_url, Budget(usd=1), RateLimit(tokens=1_000))
    books.call("0.1", tokens=100)
    hold = None if step == "hold" else books.hold("0.2", tokens=200)
    lose_next_answer(books, monkeypatch)
    if step in ("hold", "swap"):
        refusal = books.swap(hold, "0.3", tokens=300) if hold else books.hold("0.3", tokens=300)
        assert (refusal.reason, refusal.retryable) == ("store", True)
    else:
        getattr(books, step)(hold)
    spent, tokens, calls = ("0.3", "300", 2) if step == "settle" else ("0.1", "100", 1)
    assert (books.figures(), books.recorder.summary().calls) == ([(spent, "0"), (tokens, "0")], calls)


def test_an_event_that_the_database_rejects_is_still_charged(sql_url, open_desk, caplog):
    books = open_desk(sql_url, Budget(usd=1))
    books.settle(books.hold("0.5"), output_tokens=10**30)
    assert books.figures() == [("0.5", "0")]
    assert "could not be stored" in caplog.text
