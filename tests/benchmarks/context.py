"""The guard's time in an agent step, and counting's on input that is huge."""

import itertools
import random
import string
import time

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langchain_governor import ContextGuardMiddleware
from langchain_governor._io import BLOCKING, drive
from langchain_governor.engine.counting import count_request, load_vocabulary
from langchain_governor.models.target import Target
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.harness import Row, added_times

TARGET = Target("openai", "gpt-5.4-mini")
STEPS = 10


def added_to_a_step(reloaded, seconds):
    """Return the microseconds that the guard adds to a step, and that an untriggered summariser adds."""
    model, tools, history = stacks.InstantModel(steps=STEPS), stacks.tools(3), stacks.history(2000)
    serializer, numbers = JsonPlusSerializer(), itertools.count()
    stored = serializer.dumps_typed(history)
    copies = [serializer.loads_typed(stored) for _ in range(2)]

    class Reload(AgentMiddleware):
        """Hands each step other objects and strings than the step before had, as a checkpointer does."""

        def wrap_model_call(self, request, handler):
            earlier = copies[next(numbers) % 2]
            return handler(request.override(messages=earlier + request.messages[len(earlier) :]))

    def caller(*middleware):
        agent = create_agent(model, tools, middleware=[Reload()] * reloaded + list(middleware))
        return lambda: agent.invoke({"messages": [*history, ("user", f"Where is order {time.time()}?")]})

    stock = SummarizationMiddleware(model, trigger=("tokens", 10**9))
    with stacks.without_our_hooks():
        _, *added = added_times([caller(), caller(ContextGuardMiddleware()), caller(stock)], seconds)
    return [taken * 1e6 / STEPS for taken in added]


def run(quick):
    drive(load_vocabulary(TARGET, BLOCKING))
    seconds = 3 if quick else 15
    yield Row("guard, 2,000 messages", *added_to_a_step(False, seconds), 0.25)
    yield Row("guard, 2,000 messages just reloaded", *added_to_a_step(True, seconds), 0.25)

    letters = "".join(random.Random(0).choices(string.ascii_lowercase, k=10**6))
    prose = " ".join(message.text for message in stacks.history(2000))
    for name, text in [
        ("count a 50 MB tool result", prose * 125),
        ("count a megabyte with no spaces", letters),
        ("count a megabyte of spaces", " " * 10**6),
    ]:
        start = time.process_time()
        count_request(TARGET, [ToolMessage(text, tool_call_id="1")])
        yield Row(name, (time.process_time() - start) * 1e3, 1000, 1, "ms")
