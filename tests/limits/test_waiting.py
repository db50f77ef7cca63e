"""Who waits, in what order, and for how long, on each store."""

import asyncio
import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_governor import Budget, RateLimit, UsageCallbackHandler
from langchain_governor._io import ASYNC
from langchain_governor.usage import gate
from langchain_governor.usage.hold import Hold
from tests.support.ledger import PATIENCE, Clock, demand, event, until
from tests.support.provider import TARIFF


@pytest.mark.parametrize("is_async", [False, True])
def test_waiters_go_in_order_and_a_small_call_does_not_overtake(desk, is_async):
    books = desk(Budget(usd=1))
    hold = books.hold("0.9")
    line = [books.queue(usd, is_async=is_async) for usd in ("0.95", "0.1", "0.95", "0.1")]
    while line:
        books.settle(hold, "0")
        hold = line.pop(0).result(PATIENCE)
        assert isinstance(hold, Hold)
        assert not any(future.done() for future in line)


def test_one_tenants_line_holds_up_no_other(desk, clock):
    books = desk(RateLimit(requests=1, per="user"), RateLimit(requests=9))
    books.call(labels={"user": "busy"})
    line = [books.queue(labels={"user": "busy"}) for _ in range(2)]
    assert books.call(labels={"user": "quiet"}) is None
    for future in line:
        assert not future.done()
        clock.advance(60)
        assert isinstance(future.result(PATIENCE), Hold)


def test_a_waiter_in_another_process_is_not_starved_by_newcomers(sql_url, open_desk, monkeypatch):
    Clock(sql_url, monkeypatch)  # Stopped, so that the waiter's turn does not lapse on a slow machine.
    here, there = open_desk(sql_url, Budget(usd=1, timeout=0)), open_desk(sql_url, Budget(usd=1))
    first, second = here.hold("0.4"), here.hold("0.4")
    waiter = there.queue("0.9")
    database = here.ledger.books.store.database
    until(lambda: list(database.rows("SELECT 1 FROM governor_counters WHERE turn IS NOT NULL")))
    here.settle(first, "0")
    assert here.call("0.2").reason == "timeout"
    here.settle(second, "0")
    assert isinstance(waiter.result(PATIENCE), Hold)


@pytest.mark.parametrize(("timeout", "can_wait"), [(0.05, True), (300, False)])
def test_a_call_that_cannot_wait_longer_is_refused_as_retryable(desk, timeout, can_wait):
    books = desk(Budget(usd=1, timeout=timeout))
    books.hold("1")
    refusal = books.start("0.5", can_wait=can_wait).result(PATIENCE)
    assert (refusal.reason, refusal.retryable, refusal.held, books.waiting) == ("timeout", True, 1, 0)


def test_a_grant_or_a_new_window_lets_a_waiter_go(desk, clock):
    books = desk(Budget(usd=1, window="day"))
    books.hold("1")
    waiter = books.queue("1")
    books.recorder.grant("usd/day", 1)
    assert isinstance(waiter.result(PATIENCE), Hold)
    waiter = books.queue("1")
    clock.advance(86_400)
    assert isinstance(waiter.result(PATIENCE), Hold)


def test_cancelling_at_any_point_leaves_nothing_held_and_loses_no_charge(desk):
    books = desk(Budget(usd=1))
    paid = []

    async def call():
        hold = await books.ledger.hold(demand("0.4"), ASYNC)
        paid.append(hold)
        await books.ledger.settle(hold, event(hold, "0.001"), ASYNC)

    async def main():
        blocker = await books.ledger.hold(demand("1"), ASYNC)
        for delay in range(24):
            if delay == 4:
                await books.ledger.release(blocker, ASYNC)
            tasks = [asyncio.create_task(call()) for _ in range(4)]
            await asyncio.sleep(delay / 2_000)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    books.recorder.close()
    [status] = books.recorder.status()
    assert (status.held, books.waiting) == (0, 0)
    assert status.spent * 1_000 == len(paid) == books.recorder.summary().calls > 0


def test_calls_inside_two_paid_tools_wait_for_neither_tool(desk):
    books = desk(Budget(usd=1))
    both = threading.Barrier(2)

    def tool(_):
        outer = books.hold("0.3", kind="tool")
        both.wait(PATIENCE)
        inner = books.hold("0.1", each="0.001", output_cap=9_000, cap_chosen=False)
        books.settle(inner)
        both.wait(PATIENCE)
        books.settle(outer)
        return inner.output_cap

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(tool, range(2))) == [200, 300]


def test_a_call_inside_a_fee_goes_before_those_who_wait_for_that_fee(desk):
    books = desk(Budget(usd=1))
    outer = books.hold("0.5", kind="spend")
    outsider = books.queue("0.6")
    assert books.call("0.1") is None
    assert books.call("0.5").reason == "exhausted"
    books.release(outer)
    assert isinstance(outsider.result(PATIENCE), Hold)


def test_a_caller_does_not_wait_out_the_timeout_for_its_own_open_call(desk, monkeypatch):
    monkeypatch.setattr(gate, "OWN_HOLD_SECONDS", 0.05)
    books = desk(Budget(usd=1))
    stream = books.hold("0.6")
    outsider = books.queue("0.6")
    assert books.call("0.1") is None
    assert "own unfinished call" in books.hold("0.6").message
    books.release(stream)
    assert isinstance(outsider.result(PATIENCE), Hold)


def test_a_blocking_call_inside_a_loop_does_not_stand_behind_that_loops_tasks(desk, clock):
    books = desk(RateLimit(tokens=10))

    async def main():
        books.call(tokens=6)
        task = asyncio.create_task(books.ledger.hold(demand(tokens=6), ASYNC))
        while not books.waiting:
            await asyncio.sleep(0.005)
        clock.advance(60)
        assert books.call(tokens=4) is None
        return await task

    assert isinstance(asyncio.run(main()), Hold)


def test_a_finalizer_can_free_a_hold_that_others_wait_for(desk):
    class Stream:
        pass

    books = desk(Budget(usd=1))
    stream, hold = Stream(), books.hold("1")
    weakref.finalize(stream, books.ledger.settle_soon, hold, event(hold, "0.1", status="cancelled"))
    waiter = books.queue("0.5")
    del stream
    gc.collect()
    assert isinstance(waiter.result(PATIENCE), Hold)
    assert [event.status for event in books.recorder.events()] == ["cancelled"]


def test_a_stream_collected_in_the_middle_of_a_step_of_the_store_is_charged(desk, provider):
    books = desk(Budget(usd=1), prices=TARIFF)
    provider.script("word " * 20)
    cycle = [provider.model(max_tokens=50, callbacks=[UsageCallbackHandler(books.recorder)]).stream("Hello")]
    next(cycle[0])
    cycle.append(cycle)
    garbage = [cycle]
    del cycle
    claim = books.ledger.rule("usd").claim({}, 1)
    books.ledger.books.store.change(claim, lambda counter, now: (garbage.clear(), gc.collect()))
    assert [event.status for event in books.recorder.events()] == ["cancelled"]
    assert books.recorder.status()[0].held == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_new_limits_reach_the_calls_that_wait(desk, clock, is_async):
    books = desk(RateLimit(requests=1))
    books.call()
    line = [books.queue(is_async=is_async) for _ in range(2)]
    books.ledger.configure(limits=[RateLimit(requests=9), Budget(calls=1, timeout=0)])
    assert [type(future.result(PATIENCE)).__name__ for future in line] == ["Hold", "Refusal"]


def test_a_waiting_call_is_outside_a_new_limit_on_a_label_that_it_was_not_asked_for(desk, clock):
    books = desk(RateLimit(requests=1))
    books.call()
    line = [books.queue() for _ in range(2)]
    books.ledger.configure(limits=[Budget(calls=1, per="org")])
    assert all(isinstance(future.result(PATIENCE), Hold) for future in line)


def test_new_limits_do_not_start_a_wait_over(desk):
    books, amounts = desk(Budget(usd=1, timeout=0.3)), itertools.count(9)
    books.hold("1")
    waiter = books.start("1")

    def reloaded_and_done():
        books.ledger.configure(limits=[Budget(usd=1, timeout=0.3), Budget(calls=next(amounts))])
        return waiter.done()

    until(reloaded_and_done)
    assert waiter.result().reason == "timeout"


@pytest.mark.parametrize(("limit", "tokens"), [({"requests": 1}, 0), ({"tokens": 100}, 100)])
def test_a_call_that_the_line_would_keep_too_long_is_refused_at_once(desk, clock, limit, tokens):
    books = desk(RateLimit(timeout=150, **limit))
    books.call(tokens=tokens)
    line = [books.queue(tokens=tokens) for _ in range(2)]
    refusal = books.start(tokens=tokens).result(PATIENCE)
    assert (refusal.reason, refusal.retry_after) == ("timeout", 180)
    for future in line:
        clock.advance(60)
        assert isinstance(future.result(PATIENCE), Hold)
    assert books.ledger.books.lines.wanted == {}
