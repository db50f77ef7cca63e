"""Buckets, windows, plans, warnings and grants, on each store."""

import math
import time
from datetime import datetime
from decimal import Decimal

import pytest

from langchain_governor import Budget, ConfigurationError, RateLimit
from langchain_governor._io import BLOCKING, drive
from langchain_governor.limits.verdict import LimitWarning
from tests.support.ledger import Clock

AWKWARD = [
    *("a", "A", "a ", "", "null", "None", "a,b", 'a","b', "a\x00", "a\x00b", "a\nb", "\x1a0000", "\x00"),
    *("'; DROP TABLE governor_counters; --", "%s", "?", "\\", "😀" * 256, "\ud800", "é", "e\u0301"),
]


def test_no_two_values_share_a_bucket(desk):
    books = desk(Budget(calls=1, per=["org", "run"]))
    pairs = [{"org": value, "run": "b"} for value in AWKWARD] + [{"org": "a", "run": v} for v in AWKWARD]
    pairs += [{"org": "a"}, {"run": "a"}, {"org": "a,b", "run": "c"}, {"org": "a", "run": "b,c"}]
    assert [books.call(labels=labels) for labels in pairs] == [None] * len(pairs)
    assert [books.call(labels=labels).labels for labels in pairs] == pairs
    assert sorted(sorted(s.labels.items()) for s in books.recorder._statuses()) == sorted(
        sorted(labels.items()) for labels in pairs
    )


def test_17_and_its_text_are_one_user(desk):
    books = desk(Budget(usd=1, per="user", where={"org": 4}))
    books.call("0.5", labels={"user": "17", "org": "4"})
    assert books.figures(user=17, org=4) == [("0.5", "0")]
    assert books.figures(user=17, org=5) == []


def test_calls_without_the_label_share_a_bucket_and_are_told_so(desk):
    books = desk(Budget(calls=1, per="user"))
    books.call()
    assert "no 'user' label" in books.call().message
    books.recorder.grant("calls per user", 1, user=None)
    assert books.call() is None


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("openai:gpt-5.4-mini", "gpt-5.4-mini"),
        ("Anthropic/claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("claude-sonnet-4.6", "claude-sonnet-4-6"),
        ("llama3:8b", "llama3:8b"),
        ("openai/gpt-4o", "openai/gpt-4o"),
    ],
)
def test_where_takes_a_model_as_people_write_it(open_desk, written, label):
    books = open_desk(None, Budget(calls=0, where={"model": written}))
    assert books.call(labels={"model": label}).reason == "exhausted"
    assert books.call(labels={"model": "other"}) is None


def test_an_amount_can_follow_the_plan(desk):
    plans = {"free": 1, "pro": 5, "staff": math.inf}
    books = desk(Budget(usd=lambda labels: plans[labels["plan"]], per="user"), labels=["plan"])
    books.call("1", labels={"user": "u", "plan": "free"})
    assert books.call("1", labels={"user": "u", "plan": "free"}).limit == 1
    assert books.call("4", labels={"user": "u", "plan": "pro"}) is None
    assert books.call("99", labels={"user": "s", "plan": "staff"}) is None
    books.recorder.grant("usd per user", 2, user="u")
    assert [(status.limit, status.spent) for status in books.recorder._statuses()] == [(7, 5)]
    with pytest.raises(ConfigurationError, match=r"KeyError\('plan'\)"):
        books.call("1", labels={"user": "u"})


@pytest.mark.parametrize("result", [None, -1, "lots", math.nan])
def test_a_plan_with_no_amount_is_never_unlimited(open_desk, result):
    with pytest.raises(ConfigurationError, match="amount function"):
        open_desk(None, Budget(usd=lambda labels: result)).call("1")


@pytest.mark.parametrize(
    ("window", "zone", "before", "reset", "next_reset"),
    [
        ("day", None, "2027-03-10T23:59:59Z", "2027-03-11T00:00Z", "2027-03-12T00:00Z"),
        ("week", None, "2027-01-03T23:59:59Z", "2027-01-04T00:00Z", "2027-01-11T00:00Z"),
        ("month", None, "2028-01-31T23:59:59Z", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("month", "Asia/Tokyo", "2027-12-31T14:59:59Z", "2027-12-31T15:00Z", "2028-01-31T15:00Z"),
        ("day", "Europe/Berlin", "2027-03-27T22:59:59Z", "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
        ("day", "America/Havana", "2027-03-14T04:59:59Z", "2027-03-14T05:00Z", "2027-03-15T04:00Z"),
        ("hour", "Europe/Berlin", "2027-10-31T00:59:59Z", "2027-10-31T01:00Z", "2027-10-31T02:00Z"),
        ("hour", "Asia/Kolkata", "2027-03-10T10:29:59Z", "2027-03-10T10:30Z", "2027-03-10T11:30Z"),
    ],
)
def test_a_call_across_a_boundary_is_charged_to_the_window_it_began_in(
    desk, clock, window, zone, before, reset, next_reset
):
    books = desk(Budget(usd=1, window=window, zone=zone))
    clock.set(before)
    early, late = books.hold("0.5"), books.hold("0.5")
    refusal = books.hold("2")
    assert (refusal.resets_at, refusal.retry_after) == (datetime.fromisoformat(reset), 1)
    clock.set(reset)
    books.settle(early)
    fresh = books.hold("1")
    books.settle(late)
    assert books.figures() == [("0", "1")]
    books.settle(fresh)
    assert books.figures() == [("1", "0")]
    assert books.recorder.status()[0].resets_at == datetime.fromisoformat(next_reset)
    assert books.recorder.summary().cost_usd == 2


def test_a_clock_that_goes_back_refills_nothing(desk, clock):
    books = desk(Budget(usd=1, window="day"))
    clock.set("2027-03-11T00:00:01Z")
    books.call("1")
    for moment in ("2027-03-10T23:59:58Z", "2027-03-11T00:00:02Z"):
        clock.set(moment)
        assert books.call("1").resets_at == datetime.fromisoformat("2027-03-12T00:00Z")


def test_a_warning_and_a_grant_last_one_window(desk, clock):
    books = desk(Budget(usd=1, per="user", window="day", name="daily"))
    heard = []
    books.recorder.subscribe(lambda notice: isinstance(notice, LimitWarning) and heard.append(notice))
    books.recorder.grant("daily", 1, user="u")
    for usd in ("1.5", "0.1", "0.4"):
        assert books.call(usd, labels={"user": "u"}) is None
    clock.advance(86_400)
    assert books.call("1.5", labels={"user": "u"}).limit == 1
    books.call("0.8", labels={"user": "u"})
    assert [(w.spent, w.limit, w.labels) for w in heard] == [
        (Decimal("1.6"), 2, {"user": "u"}),
        (Decimal("0.8"), 1, {"user": "u"}),
    ]


def test_grants_stop_at_their_ceiling(desk):
    books = desk(Budget(usd=1))
    for _ in range(3):
        drive(books.ledger.grant("usd", 0.25, {}, BLOCKING, at_most=0.6))
    assert books.recorder.status()[0].limit == Decimal("1.6")


@pytest.mark.parametrize(
    ("name", "amount", "labels", "problem"),
    [
        ("dayly", 1, {"user": "u"}, "Did you mean 'daily'"),
        ("daily", -1, {"user": "u"}, "zero or more"),
        ("daily", 1, {}, "say who gets the grant"),
        ("daily", 1, {"user_id": "u"}, "Did you mean 'user'"),
        ("requests/minute", 1, {}, "Only a budget"),
    ],
)
def test_a_wrong_grant_says_what_is_wrong(open_desk, name, amount, labels, problem):
    books = open_desk(None, Budget(usd=1, per="user", name="daily"), RateLimit(requests=1))
    with pytest.raises(ConfigurationError, match=problem):
        books.recorder.grant(name, amount, **labels)


def test_a_reload_keeps_spend_and_holds_and_a_new_limit_starts_at_nothing(desk):
    books = desk(Budget(usd=1))
    books.call("0.5")
    hold = books.hold("0.25")
    books.ledger.configure(limits=[Budget(usd=2, warn_at=0.9), Budget(calls=9)])
    books.settle(hold)
    with pytest.raises(ConfigurationError):
        books.ledger.configure(limits=[], prices="cheap")
    assert books.figures() == [("0.75", "0"), ("0", "0")]


def test_a_name_keeps_its_spend_across_windows_but_not_across_units(desk):
    books = desk(Budget(usd=1, window="day", name="cap"))
    books.call("0.5")
    books.ledger.configure(limits=[Budget(usd=9, name="cap")])
    assert books.figures() == [("0.5", "0")]
    books.ledger.configure(limits=[Budget(tokens=9, name="cap")])
    assert books.figures() == [("0", "0")]


def sweep(books):
    store = books.ledger.books.store
    store.sweep() if hasattr(store, "sweep") else store._sweep(time.time())


@pytest.mark.parametrize(("window", "reset"), [("month", "2027-04-01T00:00Z"), (None, None)])
def test_a_longer_window_keeps_an_idle_buckets_spend(desk, clock, window, reset):
    books = desk(Budget(usd=1, per="user", name="cap", window="day"))
    books.call("0.9", labels={"user": "idle"})
    books.ledger.configure(limits=[Budget(usd=1, per="user", name="cap", window=window)])
    for moment in ("2027-03-12T00:00Z", "2027-03-31T23:59Z"):
        clock.set(moment)
        assert books.ledger.books.store.statuses()[0].spent == Decimal("0.9")
        sweep(books)
        assert books.figures(user="idle") == [("0.9", "0")]
    clock.set(reset or "2030-01-01T00:00Z")
    sweep(books)
    assert books.figures(user="idle") == [("0" if reset else "0.9", "0")]


@pytest.mark.parametrize("is_old", [False, True])
def test_no_worker_sweeps_what_it_or_the_latest_worker_still_counts(sql_url, open_desk, monkeypatch, is_old):
    clock = Clock(sql_url, monkeypatch)
    old, new = (open_desk(sql_url, Budget(usd=1, per="user", name="cap", window=w)) for w in ("day", "month"))
    for books in (old, new) if is_old else (new, old):
        books.call("0", labels={"user": "other"})
    old.call("0.9", labels={"user": "idle"})
    clock.advance(2 * 24 * 3600)
    sweep(old if is_old else new)
    assert new.figures(user="idle") == [("0.9", "0")]


def test_pruning_refunds_nothing(desk):
    books = desk(Budget(usd=1, per="run"))
    books.call("1", labels={"run": "r"})
    assert books.recorder.prune("now") == 1
    assert books.call("0.1", labels={"run": "r"}).spent == 1


def test_a_runs_counters_go_when_it_has_ended_and_its_holds_have_settled(desk):
    books = desk(Budget(usd=1, per="run"), Budget(usd=1, per="thread"))
    books.call("0.1", labels={"run": "paused", "thread": "paused"})
    books.call("0.1", labels={"run": "done", "thread": "chat"})
    straggler = books.hold("0.1", labels={"run": "late", "thread": "late"})

    def kept():
        books.recorder.close()
        return sorted(value for status in books.recorder._statuses() for value in status.labels.values())

    books.ledger.end_run("done")
    books.ledger.end_run("late")
    assert kept() == ["chat", "late", "late", "paused", "paused"]
    books.settle(straggler)
    assert kept() == ["chat", "paused", "paused"]
