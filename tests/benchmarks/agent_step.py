"""What the five middleware add to an agent step, beside what the stock stack adds."""

import asyncio
import contextlib
import itertools
from functools import partial
from typing import NamedTuple

from langgraph.checkpoint.memory import InMemorySaver

from tests.benchmarks import _stacks as stacks
from tests.benchmarks.harness import Row, added_times


class Case(NamedTuple):
    method: str = "invoke"
    messages: int = 0
    steps: int = 20
    tools: int = 3
    checkpointer: bool = False
    runs: int = 1
    new_ids: bool = False
    new_text: int = 0
    tight: bool = False

    @property
    def is_async(self):
        return self.method.startswith("a")

    @property
    def bar(self):
        if self.steps <= 2:
            return 0.7
        return ((0.5, 0.25), (0.55, 0.3))[self.is_async][self.messages == 2_000]

    @property
    def seconds(self):
        """Longest where the stock stack adds least, since the ratio is then the noisiest."""
        return 12 if self.is_async or self.messages >= 2_000 else 45

    def __str__(self):
        words = [f"`{self.method}`", f"{self.messages:,} messages"]
        words += [f"{self.steps}-step runs"] * (self.steps <= 2) + [f"{self.tools} tools"] * (self.tools != 3)
        words += ["with new ids in each run"] * self.new_ids
        words += [f"{self.new_text:,} new bytes a step"] * bool(self.new_text)
        words += ["every cap lowered"] * self.tight
        return ", ".join(
            words + ["checkpointer"] * self.checkpointer + [f"{self.runs} at once"] * (self.runs > 1)
        )


def caller(agent, case, runner, hooks):
    """Return a function that makes the case's runs, each with a new question on the same history."""
    earlier, numbers = stacks.history(case.messages), itertools.count()
    if case.new_ids:  # As from a client that keeps the history itself.
        earlier = [(message.type, message.content) for message in earlier]

    async def drain(stream):
        async for _ in stream:
            pass

    def call():
        numbered = list(itertools.islice(numbers, case.runs))
        inputs = [{"messages": [*earlier, ("user", f"Where is order {n}?")]} for n in numbered]
        configs = [{"metadata": {"user": "u-17"}, "configurable": {"thread_id": str(n)}} for n in numbered]
        method = getattr(agent, case.method)
        with contextlib.nullcontext() if hooks else stacks.without_our_hooks():
            if "batch" in case.method:
                result = method(inputs, configs)
            elif "stream" in case.method:
                result = (drain if case.is_async else list)(
                    method(inputs[0], configs[0], stream_mode="messages")
                )
            else:
                result = method(inputs[0], configs[0])
            if case.is_async:
                runner.run(result)

    return call


def measure(case, seconds):
    """Return the processor time that each stack adds to a step: the median over interleaved rounds."""
    model, tools = stacks.InstantModel(steps=case.steps), stacks.tools(case.tools, case.new_text)
    pack = partial(stacks.pack, usage=stacks.recorder(tight=case.tight))
    with asyncio.Runner() as runner:
        calls = [
            caller(
                build(model, tools, checkpointer=InMemorySaver() if case.checkpointer else None),
                case,
                runner,
                hooks=build is pack,
            )
            for build in (stacks.bare, stacks.stock, pack)
        ]
        _, stock, ours = added_times(calls, seconds)
    return [added * 1e6 / case.steps / case.runs for added in (ours, stock)]


def cases(quick):
    for method in ("invoke", "ainvoke"):
        yield from (Case(method, messages) for messages in (0, 200, 2_000))
        yield from (Case(method, steps=steps) for steps in (1, 2))
    if quick:
        return
    for method in ("invoke", "ainvoke"):
        yield Case(method, 20_000, steps=6)
        yield Case(method, tools=100)
        yield Case(method, 200, checkpointer=True)
        yield Case(method, 2_000, new_ids=True)
        yield Case(method, new_text=1_000)
        yield Case(method, tight=True)
    yield from (Case(method, 200) for method in ("stream", "astream"))
    yield from (Case(method, steps=5, runs=runs) for method in ("batch", "abatch") for runs in (16, 256))


def run(quick):
    for case in cases(quick):
        yield Row(str(case), *measure(case, 2 if quick else case.seconds), case.bar)
