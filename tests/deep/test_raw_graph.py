"""A hand-built graph, metered in each of three ways."""

from collections import Counter
from operator import add
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from langchain_governor import Budget, BudgetExceededError, UsageCallbackHandler, UsageRecorder
from tests.deep.kit import registry_of, sent
from tests.policies.kit import GO, noting_tools, thread
from tests.support.provider import Reply

pytestmark = pytest.mark.usefixtures("provider_env")


class State(TypedDict):
    notes: Annotated[list[str], add]


class Way:
    """The model that nodes call, and the config that the graph needs, for one way of metering."""

    def __init__(self, name, provider, *limits):
        self.registry = registry_of(*limits)
        self.recorder = self.registry.recorder
        runtime = self.registry["default"]
        self.model = {"runtime": runtime, "callback": provider.model()}.get(name) or runtime.runnable
        self.config = {"callbacks": [UsageCallbackHandler(self.recorder)]} if "callback" in name else {}

    def ask(self, state):
        return {"notes": [self.model.invoke("Write.").text]}

    async def aask(self, state, config):
        return {"notes": [(await self.model.ainvoke("Write.", config=config)).text]}

    @property
    def node(self):
        return RunnableLambda(self.ask, self.aask)

    def nodes(self):
        return Counter(event.labels["node"] for event in sent(self.recorder))


@pytest.fixture(params=["runtime", "runnable", "callback", "runnable and callback"])
def metered(request, provider):
    return lambda *limits: Way(request.param, provider, *limits)


def fan_out(way, width):
    inner = StateGraph(State).add_node("polish", way.node).add_edge(START, "polish").compile()
    graph = StateGraph(State).add_node("draft", way.node).add_node("inner", inner)
    graph.add_conditional_edges(START, lambda state: [Send("draft", state) for _ in range(width)])
    return graph.add_edge("draft", "inner").compile()


def test_send_and_a_subgraph_give_one_event_a_call_by_node_in_one_run(provider, mode, metered):
    way = metered()
    mode.invoke(fan_out(way, 4), {"notes": []}, way.config | {"metadata": {"user": "u-17"}})
    assert way.nodes() == {"draft": 4, "polish": 1}
    assert len(way.recorder.breakdown("run")) == 1
    assert way.recorder.summary(user="u-17").cost_usd == provider.bill


def test_a_run_budget_holds_across_a_fan_out_and_is_fresh_for_the_next_run(provider, mode, metered):
    way = metered(Budget(calls=3, per="run"))
    for total in (3, 6):
        with pytest.raises(BudgetExceededError):
            mode.invoke(fan_out(way, 5), {"notes": []}, way.config)
        assert len(provider.requests) == total


def test_tokens_are_streamed_once_each(provider, mode, metered):
    way = metered(Budget(usd=5))
    provider.script("one two three")
    graph = StateGraph(State).add_node("draft", way.node).add_edge(START, "draft").compile()

    chunks = mode.stream(graph, {"notes": []}, way.config, stream_mode="messages")

    assert [(chunk.text, about["langgraph_node"]) for chunk, about in chunks if chunk.text] == [
        (word, "draft") for word in ("one ", "two ", "three")
    ]
    (event,) = way.recorder.events()
    assert (event.count_source, event.cost_usd) == ("provider", provider.bill)


def test_a_resumed_run_is_the_same_run(provider, mode, metered):
    way = metered()
    graph = StateGraph(State).add_sequence(
        [
            ("draft", way.node),
            ("review", lambda state: {"notes": [interrupt("Send it?")]}),
            ("send", way.node),
        ]
    )
    graph = graph.add_edge(START, "draft").compile(checkpointer=InMemorySaver())

    assert mode.invoke(graph, {"notes": []}, way.config | thread())["__interrupt__"]
    state = mode.invoke(graph, Command(resume="yes"), way.config | thread())

    assert (state["notes"], way.nodes()) == (["OK", "yes", "OK"], {"draft": 1, "send": 1})
    assert len(way.recorder.breakdown("run")) == 1
    mode.invoke(graph, {"notes": []}, way.config | thread())
    assert (len(way.recorder.breakdown("run")), len(way.recorder.breakdown("thread"))) == (2, 1)


def test_bound_tools_and_a_tool_node(provider, mode, metered):
    way, ran = metered(), []
    tools = noting_tools(ran, "a")
    provider.script(Reply(tool_calls=["a"]), "Done.")
    think = (
        (lambda state: state["messages"])
        | way.model.bind_tools(tools)
        | (lambda reply: {"messages": [reply]})
    )
    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")

    mode.invoke(graph.compile(), GO, way.config)

    assert (ran, way.nodes(), way.recorder.summary().cost_usd) == (["a"], {"think": 2}, provider.bill)


def test_a_node_can_measure_a_request_before_it_sends_it(provider, runner):
    runtime = registry_of(context_window=1_000)["default"]

    async def answer(state, config):
        if runtime.context_snapshot(messages=state["messages"]).context_used_percent > 80:
            return {"messages": [("ai", "Too long.")]}
        return {"messages": [await runtime.ainvoke(state["messages"], config=config)]}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    states = runner.run(graph.abatch([GO, {"messages": "word " * 900}]))
    assert [state["messages"][-1].text for state in states] == ["OK", "Too long."]
    assert runtime.usage.calls == len(provider.requests) == 1


def test_a_runtime_composes_like_any_runnable(provider, mode):
    registry = registry_of()
    provider.respond = lambda request: f"About {request.text}"
    chain = ChatPromptTemplate.from_template("{topic}") | registry["research"] | StrOutputParser()

    assert mode.batch(chain, [{"topic": "tea"}, {"topic": "jam"}]) == ["About tea", "About jam"]
    assert list(filter(None, mode.stream(chain, {"topic": "oats"}))) == ["About ", "oats"]
    assert (registry.summary().calls, registry.summary().cost_usd) == (3, provider.bill)


def test_a_node_that_is_a_chain_shares_the_runs_budget(provider, mode, metered):
    way = metered(Budget(calls=3, per="run"))
    chain = ChatPromptTemplate.from_template("Write.") | way.model | (lambda reply: {"notes": [reply.text]})
    graph = StateGraph(State).add_node("draft", chain).add_edge(START, "draft").add_edge("draft", "draft")
    with pytest.raises(BudgetExceededError):
        mode.invoke(graph.compile(), {"notes": []}, way.config | {"recursion_limit": 6})
    assert way.nodes() == {"draft": 3}


def test_a_call_on_the_edge_from_the_start_is_in_its_own_turns_run(metered, mode):
    way = metered(Budget(calls=3, per="run"))

    def confirm(state):
        interrupt("Go on?")
        return way.ask(state)

    graph = StateGraph(State).add_sequence([("draft", way.node), confirm])
    graph.add_conditional_edges(START, lambda state: way.ask(state) and "draft")
    graph, config = graph.compile(checkpointer=InMemorySaver()), thread("t") | way.config
    for given in [{"notes": []}, Command(resume=True)] * 3:
        mode.invoke(graph, given, config)
    assert list(Counter(event.labels["run"] for event in way.recorder.events()).values()) == [3, 3, 3]


@pytest.mark.parametrize("recorders", [1, 2])
@pytest.mark.parametrize("outer", ["graph", "chain"])
@pytest.mark.parametrize("how", ["none", "invoke", "with_config", "chain"])
def test_the_callback_sees_a_call_that_has_callbacks_of_its_own(provider, mode, how, outer, recorders):
    model, own = provider.model(), {"callbacks": [] if how == "none" else [UsageMetadataCallbackHandler()]}
    call = {"with_config": model.with_config(own), "chain": model | StrOutputParser()}.get(how, model)

    def work(state):
        for _ in range(3):
            call.invoke("Write.", None if how == "with_config" else own)

    graph = StateGraph(State).add_node(work).add_edge(START, "work").compile()
    books = [UsageRecorder(limits=[Budget(calls=2, per="run")]) for _ in range(recorders)]
    config = {"callbacks": [UsageCallbackHandler(recorder) for recorder in books]}
    with pytest.raises(BudgetExceededError):
        mode.invoke(graph if outer == "graph" else RunnableLambda(work), {"notes": []}, config)
    assert {len(provider.requests), *(recorder.summary().calls for recorder in books)} == {2}


def test_a_runtime_measures_the_tools_that_are_bound_to_it():
    runtime, tools = registry_of()["default"], noting_tools([], "a", "b")
    bound = runtime.bind_tools(tools).with_config(tags=["x"]).context_snapshot(messages="Hi")
    assert bound == runtime.context_snapshot(messages="Hi", tools=tools) != runtime.context_snapshot("Hi")
