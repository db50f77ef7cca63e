"""A pause that passes through a graph with no middleware, or an agent with a thread of its own."""

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langchain_governor import LLM, Budget, BudgetExceededError, UsageCallbackHandler
from tests.accounting.agents import ASK, THREAD, agent_with, first_tool_once, held, lookup, recorder_with

PAUSING = {"exit_behavior": "interrupt", "max_grant": 5}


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
        return inner.invoke(ASK, {"configurable": {"thread_id": "specialist"}})["messages"][-1].text

    recorder = recorder_with(Budget(calls=2, per="run"))
    agent = agent_with(provider.model(), recorder, [ask], accounting=PAUSING, checkpointer=InMemorySaver())
    paused = mode.invoke(agent, ASK, THREAD)
    state = mode.invoke(agent, granting(paused, 5, by_id), THREAD)

    assert [message.text for message in state["messages"][2:]] == ["Done.", "Done."]
    assert recorder.summary().calls == len(provider.requests) == calls
    assert held(recorder, run=recorder.events()[0].labels["run"]) == 0
