"""A pause that passes through a graph with no middleware, or an agent with a thread of its own."""

from contextlib import closing, suppress

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langchain_governor import LLM, Budget, BudgetExceededError, UsageCallbackHandler, UsageRecorder
from tests.accounting.agents import (
    ASK,
    THREAD,
    agent_with,
    assert_well_formed,
    calling,
    first_tool_once,
    held,
    lookup,
    recorder_with,
)

PAUSING = {"exit_behavior": "interrupt", "max_grant": 5}
OWN_THREAD = {"configurable": {"thread_id": "specialist"}}


def graph_of(node):
    graph = StateGraph(MessagesState).add_node("work", node).add_edge(START, "work")
    return graph.compile(checkpointer=InMemorySaver())


def granting(state, amount, by_id=False):
    (asked,) = state["__interrupt__"]
    answer = {"grant": asked.value["needed"] if amount == "needed" else amount}
    return Command(resume={asked.id: answer} if by_id else answer)


@pytest.fixture(params=["runtime", "callback"])
def planning(request, provider):
    """A graph whose node makes a call and then runs an agent, which pauses at its second."""
    provider.respond = first_tool_once
    recorder = recorder_with(Budget(calls=2, per="run"))
    agent, model = agent_with(provider.model(), recorder, accounting=PAUSING), provider.model()
    model = LLM.from_model(model, recorder) if request.param == "runtime" else model
    graph = graph_of(RunnableLambda(lambda state: "Plan.") | model | (lambda plan: ASK) | agent)
    return graph.with_config(callbacks=[UsageCallbackHandler(recorder)] * (request.param == "callback"))


@pytest.mark.parametrize("by_id", [False, True])
def test_a_grant_reaches_a_nodes_call_that_came_before_its_agent(provider, mode, planning, by_id):
    paused = mode.invoke(planning, ASK, THREAD)
    state = mode.invoke(planning, granting(paused, "needed", by_id), THREAD)
    assert (state["messages"][-1].text, "__interrupt__" in state) == ("Done.", False)
    assert [request.text == "Plan." for request in provider.requests] == [True, False, False]


@pytest.mark.parametrize("by_id", [False, True])
def test_such_a_node_pauses_again_until_it_has_room(provider, mode, planning, by_id):
    state = mode.invoke(planning, ASK, THREAD)
    for amount in (0, 0, 2):
        state = mode.invoke(planning, granting(state, amount, by_id), THREAD)
    assert (state["messages"][-1].text, "__interrupt__" in state) == ("Done.", False)
    assert len(provider.requests) == 3


def test_the_agents_max_grant_bounds_a_grant_that_the_node_applies(provider, mode):
    recorder = recorder_with(Budget(calls=1))
    runtime, agent = (
        LLM.from_model(provider.model(), recorder),
        agent_with(provider.model(), recorder, accounting=PAUSING),
    )
    graph = graph_of(lambda state: runtime.invoke("Plan.") and agent.invoke(state))
    mode.invoke(graph, granting(mode.invoke(graph, ASK, THREAD), 1_000), THREAD)
    assert [status.limit for status in recorder.status()] == [6]


def test_a_nodes_own_question_about_a_budget_is_not_taken_for_a_pause(provider, mode):
    runtime = LLM.from_model(provider.model(), recorder_with(Budget(calls=1)))
    graph = graph_of(lambda state: runtime.invoke("a") and interrupt({"type": "budget_exceeded"}))
    mode.invoke(graph, ASK, THREAD)
    with pytest.raises(BudgetExceededError):
        mode.invoke(graph, Command(resume={"grant": 9}), THREAD)


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(("remembers", "calls"), [(False, 4), (True, 5)])
def test_a_pause_leaves_an_agent_that_has_its_own_thread(provider, mode, by_id, remembers, calls):
    provider.respond = first_tool_once
    inner = create_agent(provider.model(), [lookup], checkpointer=InMemorySaver() if remembers else None)

    @tool
    def ask() -> str:
        """Ask the specialist."""
        return inner.invoke(ASK, OWN_THREAD)["messages"][-1].text

    recorder = recorder_with(Budget(calls=2, per="run"))
    agent = agent_with(provider.model(), recorder, [ask], accounting=PAUSING, checkpointer=InMemorySaver())
    paused = mode.invoke(agent, ASK, THREAD)
    state = mode.invoke(agent, granting(paused, 5, by_id), THREAD)

    assert [message.text for message in state["messages"][2:]] == ["Done.", "Done."]
    assert recorder.summary().calls == len(provider.requests) == calls
    assert held(recorder, run=recorder.events()[0].labels["run"]) == 0


def drive(mode, graph, answer):
    """Answer each interrupt by its id until the run ends. Return the state, and what was asked."""
    state, asked = mode.invoke(graph, ASK, THREAD), []
    while "__interrupt__" in state:
        (pending,) = state["__interrupt__"]
        asked.append(pending.value if isinstance(pending.value, str) else "pause")
        assert len(asked) < 8, "The run never ended."
        state = mode.invoke(graph, Command(resume={pending.id: answer(asked[-1])}), THREAD)
    return state, asked


def yes_or_grant(asked):
    return {"grant": 1} if asked == "pause" else True


@pytest.mark.parametrize("own_limit", [0, 100])
def test_a_pause_neither_grants_to_nor_pauses_for_the_nodes_other_recorder(provider, mode, own_limit):
    provider.respond = first_tool_once
    nodes, agents = recorder_with(Budget(calls=own_limit)), recorder_with(Budget(calls=1))
    runtime = LLM.from_model(provider.model(), nodes)
    agent = agent_with(provider.model(), agents, accounting=PAUSING)

    def work(state):
        with suppress(BudgetExceededError):
            runtime.invoke("Plan.")
        return agent.invoke(state)

    assert drive(mode, graph_of(work), yes_or_grant)[1] == ["pause"]
    assert [status.limit for each in (nodes, agents) for status in each.status()] == [own_limit, 2]


def test_another_recorder_on_the_same_store_resumes_the_node(provider, mode, tmp_path):
    provider.respond = first_tool_once
    saver = InMemorySaver()

    def worker(given):
        recorder = UsageRecorder(f"sqlite:///{tmp_path}/usage.db", limits=[Budget(calls=2, per="run")])
        runtime = LLM.from_model(provider.model(), recorder)
        agent = agent_with(provider.model(), recorder, accounting=PAUSING)
        graph = graph_of(lambda state: runtime.invoke("Plan.") and agent.invoke(state)).copy(
            {"checkpointer": saver}
        )
        with closing(recorder):
            return mode.invoke(graph, given, THREAD)

    state = worker(granting(worker(ASK), "needed"))
    assert (state["messages"][-1].text, len(provider.requests)) == ("Done.", 3)
    (note,) = (
        value
        for saved in saver.list(THREAD)
        for _, name, value in saved.pending_writes
        if name == "governor_pauses_1"
    )
    assert note.keys() == {"task", "store", "name", "recorder", "max_grant"}, "a stored format has changed"


def test_a_nodes_own_answer_outlasts_a_pause_with_the_same_answer(provider, mode):
    provider.respond = first_tool_once
    recorder = recorder_with(Budget(calls=3))
    runtime = LLM.from_model(provider.model(), recorder)
    agent = agent_with(provider.model(), recorder, accounting=PAUSING)
    graph = graph_of(lambda state: runtime.invoke("Plan.") and interrupt("Go on?") and agent.invoke(state))

    def answer(asked):
        if asked == "pause":
            recorder.grant("calls", 9)
        return True

    assert drive(mode, graph, answer)[1] == ["Go on?", "pause"]


def test_a_node_that_was_paused_pauses_again_after_its_own_question(provider, mode):
    provider.respond = first_tool_once
    recorder = recorder_with(Budget(calls=2))
    runtime = LLM.from_model(provider.model(), recorder)
    agent = agent_with(provider.model(), recorder, accounting=PAUSING)
    graph = graph_of(
        lambda state: runtime.invoke("Plan.") and agent.invoke(state) and interrupt("Go on?") and {}
    )
    assert drive(mode, graph, yes_or_grant)[1] == ["pause", "Go on?", "pause"]
    assert len(provider.requests) == 3


def asking(function, provider, calls):
    ask = tool("ask", description="Ask the specialist.")(function)
    recorder = recorder_with(Budget(calls=calls, per="run"))
    return agent_with(provider.model(), recorder, [ask], accounting=PAUSING, checkpointer=InMemorySaver())


def test_a_tool_keeps_its_answer_when_an_agent_with_its_own_thread_is_paused(provider, mode):
    provider.respond = first_tool_once
    inner = create_agent(provider.model(), [lookup])
    agent = asking(lambda: inner.invoke(ASK, OWN_THREAD) and interrupt("Go on?"), provider, 3)
    assert drive(mode, agent, lambda asked: {"grant": 5} if asked == "pause" else "Yes.")[1] == [
        "Go on?",
        "pause",
    ]


def test_a_pause_leaves_no_tool_call_unanswered_in_an_agents_own_thread(provider, mode):
    provider.respond = first_tool_once
    inner = create_agent(provider.model(), [calling(provider.model())], checkpointer=InMemorySaver())
    agent = asking(lambda: inner.invoke(ASK, OWN_THREAD)["messages"][-1].text, provider, 2)
    assert drive(mode, agent, lambda asked: {"grant": 5})[1] == ["pause"]
    assert_well_formed(inner.get_state(OWN_THREAD).values["messages"])


@pytest.mark.parametrize("direct", [False, True])
def test_that_pause_comes_although_the_agents_next_call_would_fit(provider, mode, direct):
    provider.respond = first_tool_once
    recorder, model = recorder_with(Budget(usd=1, per="run")), provider.model(max_tokens=50)
    dear = calling(model, "dear", return_direct=direct)
    inner = create_agent(model, [dear], checkpointer=InMemorySaver())
    ask = calling(inner, given=ASK, config=OWN_THREAD)
    accounting = PAUSING | {"tool_prices": {"dear": 2}}
    agent = agent_with(model, recorder, [ask], accounting=accounting, checkpointer=InMemorySaver())
    assert drive(mode, agent, lambda asked: {"grant": 5})[1] == ["pause"]
    assert [event.status for event in recorder.events() if event.kind == "tool"] == ["refused", "ok"]


@pytest.mark.parametrize("within", ["node", "tool"])
def test_a_call_after_the_paused_agent_does_not_ask_again(provider, mode, within):
    provider.respond = first_tool_once
    recorder = recorder_with(Budget(calls=1 if within == "node" else 2))
    runtime = LLM.from_model(provider.model(), recorder)
    inner = agent_with(provider.model(), recorder, accounting=PAUSING)
    work = RunnableLambda(lambda _: inner.invoke(ASK) and runtime.invoke("Sum up.") and {})
    agent = agent_with(
        provider.model(), recorder, [calling(work)], accounting=PAUSING, checkpointer=InMemorySaver()
    )
    graph = graph_of(work) if within == "node" else agent
    assert "__interrupt__" not in mode.invoke(graph, granting(mode.invoke(graph, ASK, THREAD), 5), THREAD)
