"""The guard's time in an agent step, and counting's on input that is huge."""

import itertools
import random
import string
import time

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langchain_governor import ContextBudget, ContextGuardMiddleware
from langchain_governor._io import BLOCKING, drive
from langchain_governor.engine.counting import count_request, load_vocabulary
from langchain_governor.models.target import Target
from langchain_governor.testing import ScriptedChatModel
from tests.benchmarks.harness import Row, best_of

TARGET = Target("openai", "gpt-5.4-mini")
HISTORY = 2000


def history():
    rng = random.Random(0)
    vocabulary = ["order", "parcel", "refund", "the", "customer", "asked", "about", "delivery", "1182"]
    kinds = itertools.cycle([HumanMessage, AIMessage])
    return [next(kinds)(" ".join(rng.choices(vocabulary, k=50))[:200], id=str(n)) for n in range(HISTORY)]


class Stopwatch(AgentMiddleware):
    """Notes the time around whatever is inside it. Two of them time the middleware between."""

    def __init__(self, name):
        self._name = name

    @property
    def name(self):
        return self._name

    def wrap_model_call(self, request, handler):
        start = time.perf_counter()
        response = handler(request)
        self.seconds = time.perf_counter() - start
        return response


def guard_time(guard, histories):
    """The least that a step spends in the guard's hook, LangChain's wrapping of it included.

    Timing it in place keeps the noise of a 2,000-message step, many times larger, out of the figure.
    """
    outer, inner = Stopwatch("outer"), Stopwatch("inner")
    agent = create_agent(ScriptedChatModel(), middleware=[outer, guard, inner])
    times = []
    for number, messages in enumerate(histories):
        agent.invoke({"messages": [*messages, HumanMessage(f"And now question {number}?")]})
        times.append(outer.seconds - inner.seconds)
    return min(times[1:])


def run(quick):
    drive(load_vocabulary(TARGET, BLOCKING))
    rounds = 6 if quick else 25
    messages, serializer = history(), JsonPlusSerializer()
    stored = serializer.dumps_typed(messages)

    # Only the summariser's hook is timed, without the graph step and checkpoints that it also adds.
    summariser = SummarizationMiddleware(ScriptedChatModel(), trigger=("tokens", 10**9))
    stock = best_of({"stock": lambda: summariser.before_model({"messages": messages}, None)}, rounds)["stock"]
    roomy, tight = ContextBudget(context_window=10**6), ContextBudget(context_window=20_000)
    for name, guard, histories, bar in [
        ("guard, 2,000 messages", ContextGuardMiddleware(roomy), [messages] * rounds, 0.25),
        (
            "guard, 2,000 messages just reloaded",
            ContextGuardMiddleware(roomy),
            (serializer.loads_typed(stored) for _ in range(rounds)),
            0.25,
        ),
        (
            "guard, 2,000 messages, trimming",
            ContextGuardMiddleware(tight, on_limit="trim"),
            [messages] * rounds,
            None,
        ),
    ]:
        yield Row(name, guard_time(guard, histories) * 1e6, stock * 1e6, bar)

    letters = "".join(random.Random(0).choices(string.ascii_lowercase, k=10**6))
    prose = " ".join(message.text for message in messages)
    for name, text in [
        ("count a 50 MB tool result", prose * 125),
        ("count a megabyte with no spaces", letters),
        ("count a megabyte of spaces", " " * 10**6),
    ]:
        start = time.process_time()
        count_request(TARGET, [ToolMessage(text, tool_call_id="1")])
        yield Row(name, (time.process_time() - start) * 1e3, 1000, 1, "ms")
