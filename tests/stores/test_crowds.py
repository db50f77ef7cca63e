"""A cap under many workers, counted at the provider's own bill."""

import asyncio
import gc
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal

import pytest

from langchain_governor import Budget, RateLimit, RateLimitExceededError
from tests.stores import crowd
from tests.stores.crowd import CAP, caller
from tests.support.ledger import PATIENCE, Clock, until
from tests.support.postgres import PgBouncer, require
from tests.support.provider import TARIFF, Reply

# Through what, and with which output cap. A call with 1,000 tokens costs a tenth of the cap.
WAYS = [("middleware", 1_000), ("callback", 1_000), ("middleware", None)]


@pytest.fixture(autouse=True)
def _no_old_clients():
    """An SDK's async client that is collected inside the loop closes descriptors that new sockets reuse."""
    gc.collect()


def check_bill(provider, recorder):
    assert CAP * Decimal("0.85") <= provider.bill <= CAP
    [status] = recorder.status()
    assert (recorder.summary().cost_usd, status.spent, status.held) == (provider.bill, provider.bill, 0)
    assert recorder.summary().calls == len(provider.requests)


@pytest.mark.parametrize(("through", "max_tokens"), WAYS)
def test_64_threads_or_tasks(desk, provider, mode, through, max_tokens):
    provider.script(Reply(fill=True, delay=0.02))
    recorder = desk(Budget(usd=CAP), prices=TARIFF).recorder
    runnable, wrap = caller(provider.model(max_tokens=max_tokens), recorder, through)

    async def tasks():
        return await asyncio.gather(*(crowd.auntil_refused(runnable, wrap("Hello")) for _ in range(64)))

    with ThreadPoolExecutor(64) as pool:
        threads = (
            [] if mode.is_async else pool.map(crowd.until_refused, [runnable] * 64, [wrap("Hello")] * 64)
        )
        assert set(mode.run(tasks()) if mode.is_async else threads) == {"exhausted"}
    check_bill(provider, recorder)


def four_processes(url, provider, through, max_tokens):
    provider.script(Reply(fill=True, delay=0.02))
    start = crowd.processes.Barrier(4, timeout=PATIENCE)
    arguments = (url, provider.url, through, max_tokens, start)
    workers = [crowd.processes.Process(target=crowd.sixteen_threads, args=arguments) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(PATIENCE)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * 4


@pytest.mark.parametrize(("through", "max_tokens"), WAYS)
def test_4_processes_of_16_threads(sql_url, open_desk, provider, through, max_tokens):
    four_processes(sql_url, provider, through, max_tokens)
    check_bill(provider, open_desk(sql_url, Budget(usd=CAP)).recorder)


def test_4_processes_through_pgbouncer(postgres, postgres_url, open_desk, provider):
    require("pgbouncer")
    with PgBouncer(postgres) as pooler:
        url = pooler.url(postgres_url.rpartition("/")[2])
        four_processes(url, provider, "middleware", 1_000)
        with open_desk(url, Budget(usd=CAP)).recorder as recorder:
            check_bill(provider, recorder)


@pytest.mark.parametrize(("through", "max_tokens"), WAYS[1:])
def test_a_roomy_budget_has_64_calls_at_the_provider_at_once(desk, provider, mode, through, max_tokens):
    provider.script(Reply("OK", gate=threading.Barrier(64, timeout=PATIENCE)))
    recorder = desk(Budget(usd=200), prices=TARIFF).recorder
    runnable, wrap = caller(provider.model(max_tokens=max_tokens), recorder, through)
    results = mode.together(runnable, [(wrap("Hello"), None)] * 64)
    assert [result for result in results if isinstance(result, Exception)] == []
    assert (provider.peak, recorder.summary().cost_usd) == (64, provider.bill)


def test_two_calls_that_each_hold_most_of_the_cap_go_one_after_the_other(desk, provider, mode):
    provider.script(Reply("OK", input_tokens=1_000, output_tokens=100, delay=0.05))
    recorder = desk(Budget(usd=1), prices=TARIFF).recorder
    runnable, wrap = caller(provider.model(max_tokens=64_000), recorder, "middleware")
    mode.together(runnable, [(wrap("Hello"), None)] * 2)
    assert ([request.cap for request in provider.requests], provider.peak) == ([64_000] * 2, 1)
    assert provider.bill == Decimal("0.009")


def test_ten_calls_of_30_cents_under_a_dollar(desk, provider, mode):
    provider.script(Reply("OK", output_tokens=20_000, delay=0.02))
    recorder = desk(Budget(usd=1), prices=TARIFF).recorder
    runnable, wrap = caller(provider.model(max_tokens=20_000), recorder, "middleware")
    mode.together(runnable, [(wrap("Hello"), None)] * 10)
    assert [request.cap for request in provider.requests].count(20_000) == 3
    assert provider.bill <= 1


def test_a_rate_limit_lets_only_its_share_of_a_crowd_through(desk, provider, mode):
    recorder = desk(RateLimit(requests=3, per="user", window=3_600), Budget(calls=99)).recorder
    runnable, wrap = caller(provider.model(), recorder, "middleware")
    results = mode.together(runnable, [(wrap("Hi"), {"metadata": {"user": n % 2}}) for n in range(12)])
    assert sum(isinstance(result, RateLimitExceededError) for result in results) == 6
    assert len(provider.requests) == recorder.status()[1].spent == 6


def test_a_call_across_midnight_is_charged_to_one_day(desk, store_url, provider, mode, monkeypatch):
    clock = Clock(store_url, monkeypatch)
    clock.set("2027-01-31T23:59:59Z")
    provider.respond = lambda request: clock.advance(2) or "OK"
    recorder = desk(Budget(usd=1, window="day"), Budget(usd=1), prices=TARIFF).recorder
    runnable, wrap = caller(provider.model(), recorder, "middleware")
    mode.invoke(runnable, wrap("Hello"))
    assert [(status.spent, status.held) for status in recorder.status()] == [(0, 0), (provider.bill, 0)]


def test_100_kills_lose_and_double_no_settled_call(sql_url, open_desk, provider, tmp_path):
    """Half the workers die while the provider has their call, and half at a moment of chance."""
    draw, replies, never = random.Random(9), tmp_path / "replies", threading.Event()
    provider.respond = lambda request: Reply(
        "OK", gate=never if request.text.startswith("stuck") and request.text.endswith(" 1") else None
    )

    def kill(name):
        worker = crowd.processes.Process(
            target=crowd.until_killed, args=(sql_url, provider.url, name, replies)
        )
        with ExitStack() as stack:
            with starting:
                worker.start()
            stack.callback(lambda: (worker.kill(), worker.join()))
            until(lambda: any(request.text == f"{name} 1" for request in list(provider.requests)))
            time.sleep(draw.uniform(0, 0.02))

    starting = threading.Lock()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kill, [f"{kind}-{n}" for n in range(50) for kind in ("stuck", "busy")]))
    never.set()

    recorder = open_desk(sql_url, Budget(usd=1_000)).recorder
    until(lambda: recorder.status()[0].held == 0)
    settled = [event.response_id for event in recorder.events(status="ok")]
    lost = recorder.events(status="lost")
    assert len(set(settled)) == len(settled)
    assert set(replies.read_text().split()) <= set(settled)
    assert 50 <= len(lost) <= 100
    assert len(settled) <= len(provider.requests) <= len(settled) + len(lost)
    assert all(event.cost_usd > 0 for event in lost)
    assert recorder.status()[0].spent == recorder.summary().cost_usd
