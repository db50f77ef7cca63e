"""Each way in, on each store: what it adds to a call, and whether 64 calls still run side by side.

These are elapsed times, since a store's cost is partly waiting.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from langchain.agents import create_agent

from langchain_governor import LLM, AccountingMiddleware, UsageCallbackHandler, UsageRecorder
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.agent_step import Case, caller
from tests.benchmarks.harness import Row, added_times, best_of

CALLS = 20
AT_ONCE = 64
LATENCY = 0.5
CONFIG = {"metadata": {"user": "u-17"}}


class SlowModel(stacks.InstantModel):
    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        time.sleep(LATENCY)
        return super()._generate(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(LATENCY)
        return super()._generate(messages)


def calling(runnable, method, runner):
    """Return a function that makes `CALLS` calls, one after another."""
    questions = [f"Where is order {number}?" for number in range(CALLS)]

    async def in_turn():
        for question in questions:
            if method == "ainvoke":
                await runnable.ainvoke(question, CONFIG)
            else:
                [chunk async for chunk in runnable.astream(question, CONFIG)]

    return {
        "invoke": lambda: [runnable.invoke(question, CONFIG) for question in questions],
        "stream": lambda: [list(runnable.stream(question, CONFIG)) for question in questions],
        "batch": lambda: runnable.batch(questions, CONFIG),
    }.get(method, lambda: runner.run(in_turn()))


def added(name, recorder, runner, seconds):
    model, tools = stacks.InstantModel(steps=CALLS), stacks.tools(3)
    ways = {
        "callback": model.model_copy(update={"callbacks": [UsageCallbackHandler(recorder)]}),
        "runtime": LLM.from_model(model, recorder),
    }
    agents = stacks.bare(model, tools), stacks.pack(model, tools, recorder)
    for method in ("invoke", "ainvoke", "stream", "astream", "batch"):
        calls = [calling(runnable, method, runner) for runnable in (model, *ways.values())]
        _, *times = added_times(calls, seconds / 3, time.perf_counter)
        for way, taken in zip(ways, times, strict=True):
            yield Row(f"{name}: added to `{method}` by the {way}", taken * 1e6 / CALLS)
    for method in ("invoke", "ainvoke"):
        calls = [caller(agent, Case(method), runner, hooks=agent is agents[1]) for agent in agents]
        _, taken = added_times(calls, seconds, time.perf_counter)
        yield Row(f"{name}: added to a step of `{method}` by the five middleware", taken * 1e6 / CALLS)


def side_by_side(name, roomy, unlimited, runner, rounds):
    def in_threads(agent):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda _: agent.invoke({"messages": "Hi"}, CONFIG), range(AT_ONCE)))

    def in_tasks(agent):
        runner.run(agent.abatch([{"messages": "Hi"}] * AT_ONCE, CONFIG))

    agents = [create_agent(SlowModel(), middleware=[AccountingMiddleware(one)]) for one in (roomy, unlimited)]
    for workers, work in (("threads", in_threads), ("tasks", in_tasks)):
        best = best_of({agent: partial(work, agent) for agent in agents}, rounds)
        row = f"{name}: {AT_ONCE} {workers} with a roomy budget, beside none"
        yield Row(row, *(best[agent] * 1e3 for agent in agents), unit="ms")


def run(quick):
    with stacks.store_urls() as urls, asyncio.Runner() as runner:
        for name, url in urls.items():
            with stacks.recorder(url) as roomy, UsageRecorder(url) as unlimited:
                yield from added(name, roomy, runner, 1 if quick else 8)
                yield from side_by_side(name, roomy, unlimited, runner, 1 if quick else 5)
