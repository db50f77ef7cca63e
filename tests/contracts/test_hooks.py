"""What `hooks.py`, `chains.py` and `shortcut.py` rely on in how LangChain chains and traces hooks."""

import gc
import weakref
from unittest import mock

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolRetryMiddleware,
)
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command
from langsmith import run_helpers, tracing_context

from langchain_governor import (
    ContextGuardMiddleware,
    DynamicPromptMiddleware,
    ToolPolicy,
    ToolPolicyMiddleware,
)
from langchain_governor._upstream import shortcut
from langchain_governor._upstream.chains import model_chain
from langchain_governor._upstream.hooks import ModelHook
from langchain_governor.testing import Reply, ScriptedChatModel
from tests.policies.kit import noting_tools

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
    name = ""

    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    def wrap_model_call(self, request, handler):
        self.seen.append(self.name)
        return handler(request)

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


def agent_of(*middleware, **options):
    return create_agent(ScriptedChatModel(), middleware=list(middleware), **options)


def tool_agent(*middleware):
    """An agent whose every run calls `find` and `refund`."""
    tools = noting_tools([], "find", "refund")
    calls = Reply(tool_calls=[(tool.name, {}) for tool in tools])
    return create_agent(ScriptedChatModel(replies=[calls, "OK"] * 2), tools, middleware=list(middleware))


def wrappers_passed(run):
    with mock.patch.object(run_helpers, "_setup_run", wraps=run_helpers._setup_run) as wrapper:
        run()
    return [call.kwargs["container_input"]["name"].partition(".")[0] for call in wrapper.mock_calls]


@pytest.mark.parametrize("names", ["a", "-a", "a-", "ab", "abc-de", "-ab-c-"])
def test_after_its_first_call_an_agent_keeps_only_other_peoples_tracing_wrappers(mode, names):
    seen = []
    names = [f"theirs{at}" if name == "-" else name for at, name in enumerate(names)]
    agent = agent_of(*((Theirs if "theirs" in name else Ours)(name, seen) for name in names))
    assert wrappers_passed(lambda: mode.invoke(agent, HI)) == names
    assert wrappers_passed(lambda: mode.invoke(agent, HI)) == [name for name in names if "theirs" in name], (
        "The closures of `_chain_model_call_handlers` changed"
    )
    assert seen == names * 2


@pytest.mark.parametrize("theirs", [[], [ToolRetryMiddleware()]], ids=["alone", "beside another"])
def test_our_tool_hooks_lose_their_tracing_wrapper_and_still_decide(mode, theirs):
    policies = [ToolPolicyMiddleware(ToolPolicy(deny=[name]), name=name) for name in ("refund", "other")]
    agent = tool_agent(*policies[: 1 + len(theirs)], *theirs)
    mode.invoke(agent, HI)
    states = []
    passed = wrappers_passed(lambda: states.append(mode.invoke(agent, HI)))
    assert passed == [one.name for one in theirs], "ToolNode no longer keeps its chain in `_wrap_tool_call`"
    assert [m.status for m in states[0]["messages"] if m.type == "tool"] == ["success", "error"]


def test_an_agent_that_has_none_of_our_hooks_in_its_chain_is_left_alone(mode):
    seen = []
    ours = Ours("ours", seen)

    class Delegates(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return ours.wrap_model_call(request, handler)

        async def awrap_model_call(self, request, handler):
            return await ours.awrap_model_call(request, handler)

    agent = agent_of(Delegates())
    cell = model_chain(agent.nodes["model"].bound, mode.is_async)
    chain = cell.cell_contents
    mode.invoke(agent, HI)
    assert seen == ["ours"]
    assert cell.cell_contents is chain


def test_a_hook_runs_in_a_hand_built_graph_whose_model_node_is_any_runnable():
    request = ModelRequest(model=ScriptedChatModel(), messages=[HumanMessage("Hi")])

    def ask(state):
        guard = ContextGuardMiddleware()
        reply = guard.wrap_model_call(request, lambda sent: ModelResponse([sent.model.invoke(sent.messages)]))
        return {"messages": reply.result}

    graph = StateGraph(MessagesState).add_node("model", RunnableLambda(ask) | RunnableLambda(dict))
    assert graph.set_entry_point("model").compile().invoke(HI)["messages"][-1].text == "OK"


def test_every_hook_is_traced_without_payloads_once_tracing_is_on(mode):
    client = mock.Mock()
    agent = tool_agent(
        Ours("first", []),
        DynamicPromptMiddleware("A secret.", name="second"),
        ToolPolicyMiddleware(ToolPolicy(), name="third"),
    )
    mode.invoke(agent, HI)
    with tracing_context(enabled=True, client=client), tracing_v2_enabled(client=client):
        assert mode.invoke(agent, HI)["messages"][-1].text == "OK"
    sent = [call.kwargs for call in (*client.create_run.mock_calls, *client.update_run.mock_calls)]
    spans = [span for span in sent if "wrap_" in span["name"]]
    names = {span["name"].replace(".a", ".") for span in spans}
    assert names == {
        *(f"{name}.wrap_model_call" for name in ("first", "second", "third")),
        "third.wrap_tool_call",
    }, "LangChain no longer traces hooks, so `shortcut.py` can go"
    assert not any(span.get("inputs") or span.get("outputs") for span in spans)


def test_a_traced_agent_is_searched_for_its_chains_only_once(mode):
    agent, client = tool_agent(Ours("a", []), Ours("b", []), ToolRetryMiddleware()), mock.Mock()
    with tracing_context(enabled=True, client=client), tracing_v2_enabled(client=client):
        mode.invoke(agent, HI)
        with mock.patch.object(shortcut, "model_chain", wraps=model_chain) as search:
            assert mode.invoke(agent, HI)["messages"][-1].text == "OK"
    assert search.call_count == 0


def test_a_subclass_that_overrides_a_hook_is_not_passed_over(mode):
    seen = []

    class Overrides(Ours):
        def wrap_model_call(self, request, handler):
            seen.append("override")
            return super().wrap_model_call(request, handler)

        def awrap_model_call(self, request, handler):
            seen.append("override")
            return super().awrap_model_call(request, handler)

    agent = agent_of(Ours("a", seen), Overrides("b", seen), Ours("c", seen))
    for _ in range(2):
        mode.invoke(agent, HI)
    assert seen == ["a", "override", "b", "c"] * 2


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
    agent = agent_of(*row, state_schema=State)
    for run in (1, 2):
        state = mode.invoke(agent, HI)
        assert state["note"] == state["other"] == tries * run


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
