"""Workers that call the loopback provider under a shared cap. A fork server imports this just once."""

import gc
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    UsageCallbackHandler,
    UsageRecorder,
)
from langchain_governor.stores.database import open_database
from tests.support.provider import TARIFF, Provider

CAP = Decimal("0.15")

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__])


def caller(model, recorder, through):
    """Return a runnable, and a function that makes its input of some text."""
    if through == "middleware":
        return create_agent(model, middleware=[AccountingMiddleware(recorder)]), lambda text: {
            "messages": text
        }
    return model.with_config(callbacks=[UsageCallbackHandler(recorder)]), str


def _model(provider_url, max_tokens):
    options = {"api_key": "test-key", "max_retries": 0, "stream_usage": True, "use_responses_api": False}
    return ChatOpenAI(model="gpt-5.4-mini", base_url=f"{provider_url}/v1", max_tokens=max_tokens, **options)


def until_refused(runnable, input):
    while True:
        try:
            runnable.invoke(input)
        except BudgetExceededError as error:
            return error.reason


async def auntil_refused(runnable, input):
    while True:
        try:
            await runnable.ainvoke(input)
        except BudgetExceededError as error:
            return error.reason


def sixteen_threads(store_url, provider_url, through, max_tokens, start):
    with UsageRecorder(store_url, limits=[Budget(usd=CAP)], prices=TARIFF) as recorder:
        runnable, wrap = caller(_model(provider_url, max_tokens), recorder, through)
        start.wait()
        with ThreadPoolExecutor(16) as pool:
            assert set(pool.map(until_refused, [runnable] * 16, [wrap("Hello")] * 16)) == {"exhausted"}


def until_killed(store_url, provider_url, name, replies):
    """Make calls, and note the id of each reply that was returned."""
    recorder = UsageRecorder(store_url, limits=[Budget(usd=1_000)], prices=TARIFF, lease=0.5)
    runnable, _ = caller(_model(provider_url, 100), recorder, "callback")
    with open(replies, "a", buffering=1) as file:
        for number in itertools.count():
            print(runnable.invoke(f"{name} {number}").response_metadata["id"], file=file)


def _warm_up():
    """Load once what each worker's first call would: the catalog, the vocabulary and the SDK's lazy parts."""
    open_database("postgresql://127.0.0.1", read_only=True)  # Only for its imports.
    with (
        Provider() as provider,
        tempfile.TemporaryDirectory() as folder,
        UsageRecorder(f"sqlite:///{folder}/usage.db", limits=[Budget(usd=9)]) as recorder,
    ):
        for through in ("middleware", "callback"):
            runnable, wrap = caller(_model(provider.url, 100), recorder, through)
            runnable.invoke(wrap("Hello"))
    gc.freeze()


if "PYTEST_CURRENT_TEST" in os.environ:  # In the fork server, which starts during a test.
    _warm_up()
