"""What `Budget`, `RateLimit` and `UsageRecorder` take, and what they say about the rest."""

import asyncio
import copy
import enum
import pickle
import uuid
from datetime import timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from langchain_governor import Budget, ConfigurationError, RateLimit, UsageRecorder
from langchain_governor.limits.label_values import label_text
from tests.support.ledger import Clock


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Budget(), "exactly one of usd=, tokens=, calls="),
        (lambda: Budget(usd=1, calls=1), "exactly one"),
        (lambda: Budget(usd=-1), "zero or more"),
        (lambda: Budget(usd=float("nan")), "zero or more"),
        (lambda: Budget(usd="1e999999999"), "at most"),
        (lambda: Budget(usd="$5"), "plain number"),
        (lambda: Budget(usd=True), "not bool"),
        (lambda: Budget(tokens=1.5), "whole number"),
        (lambda: Budget(usd=1, windw="day"), "Did you mean 'window'"),
        (lambda: Budget(usd=1, window="daily"), "'hour', 'day', 'week' or 'month'"),
        (lambda: Budget(usd=1, window="day", zone="Berlin"), "IANA"),
        (lambda: Budget(usd=1, zone="Europe/Berlin"), "needs a window"),
        (lambda: Budget(usd=1, per="org, user"), "list of labels"),
        (lambda: Budget(usd=1, per=5), "list of labels"),
        (lambda: Budget(usd=1, where={"purpose": ["a"]}), "is a list"),
        (lambda: Budget(usd=1, warn_at=80), "warn_at"),
        (lambda: Budget(usd=1, name="a\0"), "printable"),
        (lambda: Budget(usd=1, timeout=-1), "timeout"),
        (lambda: RateLimit(requests=1, window="hour"), "timedelta"),
        (lambda: RateLimit(requests=1, window=timedelta(0)), "timedelta"),
        (lambda: RateLimit(usd=1), "unknown keyword 'usd'"),
        (lambda: UsageRecorder(limit=[]), "Did you mean 'limits'"),
        (lambda: UsageRecorder(limits=5), "takes a list"),
        (lambda: UsageRecorder(limits=[{"usd": 1}]), "not dict"),
        (lambda: UsageRecorder(limits=[Budget(usd=1), Budget(usd=2)]), "Two limits are named 'usd'"),
        (lambda: UsageRecorder(labels=[5]), "labels= takes"),
        (lambda: UsageRecorder(labels={"org": "acme"}), "labels= takes"),
        (lambda: UsageRecorder(labels={"run": str}), "built in"),
        (lambda: UsageRecorder(lease=0), "above zero"),
        (lambda: UsageRecorder().subscribe(None), "takes a function"),
        (lambda: UsageRecorder().status(usr="u"), "Did you mean 'user'"),
        (lambda: label_text("user", "x" * 257), "longer than 256"),
        (lambda: label_text("user", 10**5_000), "longer than 256"),
        (lambda: label_text("user", {"id": 1}), "is a dict"),
    ],
)
def test_bad_input_names_its_cause(make, problem):
    with pytest.raises(ConfigurationError, match=problem):
        make()


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        (Budget(usd=0.5, per="run"), "usd per run"),
        (Budget(calls=5, per=["user", "org"], window="day", zone="UTC"), "calls/day per org,user"),
        (Budget(usd=5, window="week", zone=ZoneInfo("Asia/Tokyo")), "usd/week (Asia/Tokyo)"),
        (Budget(tokens=5, where={"team": "a,b=c", "org": 7}), 'tokens where org=7,team="a,b=c"'),
        (RateLimit(requests=5, window=timedelta(minutes=1)), "requests/minute"),
        (RateLimit(tokens=5, window=timedelta(hours=1), per="user"), "tokens/3600s per user"),
    ],
)
def test_stored_counters_depend_on_these_default_names(limit, name):
    assert limit.name == name
    assert (
        pickle.loads(pickle.dumps(limit)) == type(limit).model_validate_json(limit.model_dump_json()) == limit
    )


def test_a_float_is_the_decimal_that_was_typed():
    assert Budget(usd=0.1 + 0.2).usd == Decimal("0.3")


def test_a_label_has_one_text():
    plan = enum.Enum("Plan", {"PRO": "pro"}, type=str).PRO
    values = [17, "17", 17.0, True, plan, uuid.UUID(int=0)]
    assert [label_text("k", value) for value in values] == [*["17"] * 3, "true", "pro", str(uuid.UUID(int=0))]


def test_the_labels_to_read_come_from_labels_limits_and_layers():
    recorder = UsageRecorder(limits=[Budget(usd=1, per=["run", "org"], where={"env": "prod"})], labels="plan")
    recorder.ledger.add_label_keys(["team"])
    assert recorder.ledger.label_keys == {"user", "purpose", "org", "env", "plan", "team"}
    assert copy.deepcopy({"recorder": recorder})["recorder"] is recorder


def test_subscribers_may_fail_be_async_read_the_recorder_and_leave(desk, caplog):
    books = desk(Budget(calls=100))
    heard = []

    async def note(event):
        await asyncio.sleep(0)
        heard.append(books.recorder.status()[0].spent)

    books.recorder.subscribe(lambda event: 1 / 0)
    leave = books.recorder.subscribe(note)
    books.call()
    leave()
    books.call()
    assert (heard, caplog.text.count("ZeroDivisionError")) == ([1], 2)


def test_memory_keeps_only_the_counters_that_can_bind(open_desk, monkeypatch):
    clock = Clock(None, monkeypatch)
    limits = (
        Budget(calls=1, per="run"),
        Budget(calls=1, per="user", window="hour"),
        RateLimit(requests=1, per="user"),
    )
    books = open_desk(None, *limits)
    books.call(labels={"run": "paused"})
    for number in range(5_000):
        clock.advance(60)
        assert books.call(labels={"run": str(number), "user": str(number)}) is None
        books.ledger.end_run(str(number))
    store = books.ledger.books.store
    assert len(store._counters) < 1_100
    assert len(store._runs) <= 2
    assert books.call(labels={"run": "paused"}).name == "calls per run"
    assert books.call(labels={"run": "new", "user": "4999"}).name == "calls/hour per user"
