"""Rate limits, on each store."""

import random
from datetime import timedelta

import pytest

from langchain_governor import RateLimit
from langchain_governor.limits.admission import Admitted, Request, admit
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.rule import claims_of
from tests.support.ledger import PATIENCE, demand


def test_the_window_slides_and_a_refusal_says_when_to_come_back(desk, clock):
    books = desk(RateLimit(requests=2, window="minute", timeout=10))
    clock.advance(40)
    books.call()
    clock.advance(15)
    books.call()
    clock.advance(10)
    refusal = books.call()
    assert (refusal.kind, refusal.reason, refusal.retryable) == ("rate", "timeout", True)
    assert (refusal.retry_after, refusal.resets_at.timestamp()) == (35, clock.now + 35)
    clock.advance(35)
    assert books.call() is None
    assert books.call().retry_after == 15


def test_a_request_that_was_given_up_and_sent_after_all_is_counted(desk):
    books = desk(RateLimit(requests=2, timeout=0))
    hold = books.hold()
    books.release(hold)
    assert books.figures() == [("0", "0")]
    books.settle(hold)
    assert books.figures() == [("1", "0")]


def test_tokens_are_admitted_on_input_and_output_is_added_when_known(desk, clock):
    books = desk(RateLimit(tokens=1_000, timeout=0))
    hold = books.hold(tokens=600, output_cap=100_000, cap_chosen=False, can_lower=True)
    assert (hold.lowered, books.figures()) == (None, [("600", "0")])
    clock.advance(30)
    books.settle(hold, input_tokens=500, output_tokens=700)
    assert books.call(tokens=1).spent == 1_200
    clock.advance(30)
    assert books.figures() == [("700", "0")]


def test_a_call_larger_than_the_rate_is_not_kept_waiting(desk):
    refusal = desk(RateLimit(tokens=1_000)).call(tokens=1_001)
    assert (refusal.reason, refusal.retryable, refusal.retry_after) == ("exhausted", False, None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_waits_for_its_turn_in_real_time(desk, is_async):
    books = desk(RateLimit(requests=2, window=timedelta(milliseconds=100)))
    holds = [future.result(PATIENCE) for future in [books.start(is_async=is_async) for _ in range(7)]]
    times = sorted(hold.ticket.admitted.taken[0][1] for hold in holds)
    assert all(early + 0.1 <= late for early, late in zip(times, times[2:], strict=False))


@pytest.mark.parametrize("limit", [3, 60, 2_000])
def test_no_span_admits_more_than_the_limit_and_little_room_is_wasted(limit):
    rules, counter, draw = (RateLimit(requests=limit).rule(),), Counter(), random.Random(limit)
    now, admitted = 1.8e9, []
    while now < 1.8e9 + 300:
        now += draw.expovariate(limit / 12)
        call = demand()
        if isinstance(admit(Request(call, claims_of(rules, call)), [counter], now), Admitted):
            admitted.append(now)
        assert len(counter.log) <= 102
    assert all(early + 60 <= late for early, late in zip(admitted, admitted[limit:], strict=False))
    assert len(admitted) >= 4.5 * limit
