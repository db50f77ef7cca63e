"""Agentic functions. The baselines are OpenProgram 0.7.1's quoted figures, and are not measured in this run.

Times are CPU time, and leave out a scope's one commit, which has its own rows.
"""

import asyncio
import contextlib
import itertools
import tempfile
import time

from langchain_governor import Runtime, agentic_function
from langchain_governor.functions import SessionStore, session_scope
from tests.benchmarks.harness import Row

BOUNDED = {"callers": 5, "subcalls": 5}


@agentic_function
def leaf(text, number, runtime=None):
    """Do nothing."""
    return number


@agentic_function
async def async_leaf(text, number, runtime=None):
    """Do nothing."""
    return number


def rate(ticket, number, runtime=None):
    """Rate a support ticket as low, normal or urgent."""
    return runtime.exec(ticket)


def timed(function, calls, **keywords):
    start = time.process_time()
    for number in range(calls):
        function("The parcel never came.", number, **keywords)
    return time.process_time() - start


@agentic_function
def nested(calls):
    return timed(leaf, calls)


@agentic_function
async def async_nested(calls):
    start = time.process_time()
    for number in range(calls):
        await async_leaf("The parcel never came.", number)
    return time.process_time() - start


def run(quick):
    runtime = Runtime(call=lambda content, model, response_format: "urgent", model="openai:gpt-5.4-mini")
    unbounded, bounded = agentic_function(rate), agentic_function(render_range=BOUNDED)(rate)
    unbounded("Load the vocabulary and the prices.", 0, runtime=runtime)
    rounds, calls = (3, 100) if quick else (15, 1000)
    with tempfile.TemporaryDirectory() as folder:
        store, ids = SessionStore(root_path=folder), itertools.count()

        def best(measure, stored, rounds=rounds):
            times = []
            for _ in range(rounds):
                id = store.create_session(str(next(ids))).id
                with session_scope(store, id) if stored else contextlib.nullcontext():
                    times.append(measure())
            return min(times)

        for stored, where, call, one_exec in (
            (False, "no store", (25, 8), (4200, 1000)),
            (True, "stored", (5500, 50), (16_600, 1200)),
        ):
            for name, measure, count, (baseline, bar) in (
                ("A nested call", lambda: nested(calls, runtime=runtime), calls, call),
                (
                    "A nested async call",
                    lambda: asyncio.run(async_nested(calls, runtime=runtime)),
                    calls,
                    call,
                ),
                ("A call with one exec", lambda: timed(unbounded, 20, runtime=runtime), 20, one_exec),
            ):
                yield Row(
                    f"{name}, {where}",
                    best(measure, stored) / count * 1e6,
                    baseline,
                    round(bar / baseline, 4),
                )

        whole = best(lambda: timed(unbounded, calls, runtime=runtime), True, 2)
        peer = () if quick else (314, round(5 / 314, 4))
        yield Row(f"{calls:,} such calls in one session", whole, *peer, unit="s")
        few = best(lambda: timed(bounded, calls, runtime=runtime), True, 3)
        many = best(lambda: timed(bounded, 10 * calls, runtime=runtime), True, 2)
        yield Row(f"{10 * calls:,} with a bounded render_range, against {calls:,}", many, few, 12, "s")

        for id, size in ((store.create_session("empty").id, 0), (str(next(ids) - 1), 10 * calls)):
            times = []
            for _ in range(3):
                start = time.perf_counter()
                with session_scope(store, id):
                    leaf("x", 0, runtime=runtime)
                times.append(time.perf_counter() - start)
            yield Row(
                f"A scope and its commit, after {size:,} calls (wall time)", min(times) * 1e3, unit="ms"
            )
