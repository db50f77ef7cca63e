"""What `_upstream/hooks.py` and `shortcut.py` rely on in how LangChain chains and traces hooks."""

import gc
import weakref
from unittest import mock

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ExtendedModelResponse
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.types import Command
from langsmith import run_helpers, tracing_context

from langchain_governor import DynamicPromptMiddleware
from langchain_governor._upstream.hooks import ModelHook
from langchain_governor.testing import ScriptedChatModel

HI = {"messages": "Hi"}


class Ours(ModelHook):
    returns_reply_as_is = True

    def __init__(self, name, seen, tries=1):
        super().__init__(name)
        self.seen, self.tries = seen, tries

    async def around_model(self, request, call, io):
        self.seen.append(self.name)
        return [await call(request) for _ in range(self.tries)][-1]


class Theirs(AgentMiddleware):
    def __init__(self, seen):
        self.seen = seen

    def wrap_model_call(self, request, handler):
        self.seen.append("theirs")
        return handler(request)

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


def agent_of(*middleware, **options):
    return create_agent(ScriptedChatModel(), middleware=list(middleware), **options)


def test_only_the_first_of_our_hooks_in_a_row_passes_the_tracing_wrapper(mode):
    seen = []
    agent = agent_of(*(Theirs(seen) if name == "-" else Ours(name, seen) for name in "abc-de"))
    with mock.patch.object(run_helpers, "_setup_run", wraps=run_helpers._setup_run) as wrapper:
        mode.invoke(agent, HI)
    wrapped = [call.kwargs["container_input"]["name"].partition(".")[0] for call in wrapper.mock_calls]
    assert seen == ["a", "b", "c", "theirs", "d", "e"]
    assert wrapped == ["a", "Theirs", "d"], "The closures of `_chain_model_call_handlers` changed"


def test_every_hook_is_traced_without_payloads_once_tracing_is_on(mode):
    client = mock.Mock()
    agent = agent_of(Ours("first", []), DynamicPromptMiddleware("A secret.", name="second"))
    mode.invoke(agent, HI)
    with tracing_context(enabled=True, client=client), tracing_v2_enabled(client=client):
        assert mode.invoke(agent, HI)["messages"][-1].text == "OK"
    sent = [call.kwargs for call in (*client.create_run.mock_calls, *client.update_run.mock_calls)]
    spans = [span for span in sent if "wrap_model_call" in span["name"]]
    names = {span["name"].partition(".")[0] for span in spans}
    assert names == {"first", "second"}, "LangChain no longer traces hooks, so `hooks.py` can be simpler"
    assert not any(span.get("inputs") or span.get("outputs") for span in spans)


def test_a_subclass_that_overrides_a_hook_is_not_passed_over(mode):
    seen = []

    class Overrides(Ours):
        def wrap_model_call(self, request, handler):
            seen.append("override")
            return super().wrap_model_call(request, handler)

        def awrap_model_call(self, request, handler):
            seen.append("override")
            return super().awrap_model_call(request, handler)

    mode.invoke(agent_of(Ours("a", seen), Overrides("b", seen), Ours("c", seen)), HI)
    assert seen == ["a", "override", "b", "c"]


@pytest.mark.parametrize("tries", [1, 2])
def test_only_the_last_tries_commands_reach_the_state(mode, tries):
    class State(AgentState):
        note: int
        other: int

    class Notes(Ours):
        returns_reply_as_is = False

        async def around_model(self, request, call, io):
            response = await super().around_model(request, call, io)
            return ExtendedModelResponse(response, Command(update={self.name: len(self.seen)}))

    row = Ours("a", []), Ours("b", [], tries), Notes("note", []), Ours("c", []), Notes("other", [])
    state = mode.invoke(agent_of(*row, state_schema=State), HI)
    assert state["note"] == state["other"] == tries


def test_one_hook_in_two_agents_goes_on_to_each_agents_own(mode):
    seen = []
    shared = Ours("shared", seen)
    agents = [agent_of(shared, Ours(name, seen)) for name in "xy"]
    for agent in agents * 2:
        mode.invoke(agent, HI)
    assert seen == ["shared", "x", "shared", "y"] * 2


def test_the_copy_of_a_chain_goes_with_its_agent(mode):
    shared, inner = Ours("shared", []), Ours("inner", [])
    mode.invoke(agent_of(shared, inner), HI)
    alive = weakref.ref(inner)
    del inner
    gc.collect()
    assert alive() is None
