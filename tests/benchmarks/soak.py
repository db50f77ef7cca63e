"""Many calls with errors and cancellations: memory stays flat, and nothing is left behind."""

import asyncio
import contextlib
import gc
import logging
import os
import sys
import tempfile
import threading
from pathlib import Path

import langchain_governor as governor
from langchain_governor.engine.meter import open_calls
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.harness import Row

WORKERS = 20


class Unreliable(stacks.InstantModel):
    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        question = messages[-1].text
        if question.endswith("3"):
            raise ConnectionError
        if question.endswith("7"):
            await asyncio.sleep(60)
        return self._generate(messages)


async def load(recorder, first, last):
    """One call in ten fails, and one is cancelled. One in eleven is an agent's."""
    model = Unreliable(chunks=5)
    agent = stacks.create_agent(model, middleware=[governor.AccountingMiddleware(recorder)])
    handler = governor.UsageCallbackHandler(recorder)

    async def one(number):
        question, config = f"Order {number}", {"metadata": {"user": number % 50}, "callbacks": [handler]}
        if number % 10 == 5:
            async with contextlib.aclosing(model.astream(question, config)) as stream:
                await anext(stream)
        elif number % 11:
            await model.ainvoke(question, config)
        else:
            await agent.ainvoke({"messages": question}, config)

    async def work(start):
        for number in range(start, last, WORKERS + 1):
            with contextlib.suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(0.03 if number % 10 == 7 else None):
                    await one(number)

    await asyncio.gather(*(work(first + offset) for offset in range(WORKERS + 1)))


def peak_blocks(recorder, first, last):
    """Make some calls, and return the most memory in use between them. A full cache drops half at once."""
    peak, part = 0, (last - first) // 40
    for start in range(first, last, part):
        asyncio.run(load(recorder, start, start + part))
        recorder.summary()
        gc.collect()
        peak = max(peak, sys.getallocatedblocks())
    return peak


def soak(name, url, calls):
    threads, files = threading.active_count(), len(os.listdir("/dev/fd"))
    limits = [governor.Budget(usd=1e6, per="user", window="day"), governor.Budget(usd=5, per="run")]
    with governor.UsageRecorder(url, limits=limits) as recorder:
        warm, late = peak_blocks(recorder, 0, calls // 2), peak_blocks(recorder, calls // 2, calls)
        yield Row(
            f"{name}: peak memory in {calls:,} calls, second half beside first", late, warm, 1.02, "blocks"
        )
        holds = sum(recorder.status(user=user)[0].held > 0 for user in range(50)) + len(open_calls)
    left = holds + threading.active_count() - threads + len(os.listdir("/dev/fd")) - files
    yield Row(f"{name}: holds, threads and connections left", left, unit="")


def run(quick):
    logging.getLogger("langchain_governor").setLevel(logging.ERROR)
    yield from soak("Memory store", None, 30_000 if quick else 200_000)
    with tempfile.TemporaryDirectory() as folder:
        yield from soak("SQLite", f"sqlite:///{Path(folder, 'usage.db')}", 2_000 if quick else 200_000)
