"""Agentic functions among other code: chains, graphs, tools and other decorators."""

import asyncio
import builtins
import contextvars
import functools
from collections import deque
from types import MappingProxyType
from typing import Annotated, TypedDict, get_type_hints

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import StateGraph
from pydantic import BaseModel, Field

from langchain_governor import (
    LLM,
    Budget,
    BudgetExceededError,
    ConfigurationError,
    Runtime,
    UsageCallbackHandler,
    UsageRecorder,
    agentic_function,
    cost_labels,
)
from langchain_governor.functions import session_scope
from langchain_governor.testing import ScriptedChatModel

FROZEN = getattr(builtins, "frozendict", MappingProxyType)


@agentic_function
def rate(ticket: str, runtime=None) -> str:
    """Rate a ticket."""
    return runtime.exec(ticket)


@agentic_function
def count[T](items: "list[T]", most: Annotated[int, Field(le=MOST)] = 1) -> int:  # noqa: UP037
    """Count items."""
    return len(items)


MOST = 5


@agentic_function
def delegate(model):
    return create_agent(model).invoke({"messages": "Hi"})


@pytest.mark.parametrize(
    "call",
    [
        lambda llm: rate("late", runtime=Runtime(llm)),
        lambda llm: rate.as_tool(Runtime(llm)).invoke({"ticket": "late"}),
        lambda llm: Runtime(llm).exec("late"),
        lambda llm: delegate(llm.runnable),
    ],
    ids=["function", "tool", "exec", "agent"],
)
def test_calls_in_a_chain_that_has_the_callback_share_its_run(call):
    recorder, model = UsageRecorder(limits=[Budget(calls=3, per="run")]), ScriptedChatModel()
    llm = LLM.from_model(model, recorder)
    chain = RunnableLambda(lambda _: [call(llm) for _ in range(5)])
    with pytest.raises(BudgetExceededError):
        chain.invoke(None, {"callbacks": [UsageCallbackHandler(recorder)]})
    assert model.calls == 3


def test_an_async_function_behind_a_plain_decorator_keeps_its_run_prompt_and_secrets(script, store):
    recorder = UsageRecorder(limits=[Budget(calls=2, per="run")])

    async def review(runtime):
        """Review the contract."""
        for _ in range(3):
            await runtime.aexec("the secret clause")

    wrapped = agentic_function(expose="hidden")(functools.wraps(review)(lambda runtime: review(runtime)))
    with session_scope(store, "s") as session, pytest.raises(BudgetExceededError):
        asyncio.run(wrapped(Runtime(call=script, model="gpt-5.4-mini", recorder=recorder)))
    assert ["Review the contract." in prompt for prompt in script.prompts] == [True, True]
    assert "secret" not in (store.root_path / session.id / "session.jsonl").read_text()


def test_langchain_can_make_a_tool_of_one():
    @agentic_function
    def add(a: int, b: int = 2) -> int:
        """Add."""
        return a + b

    assert get_type_hints(add) == {"a": int, "b": int, "return": int}
    assert tool(add).invoke({"a": "1"}) == 3


class Shown(BaseModel):
    ticket: str


class State(TypedDict):
    ticket: str


def run_node(node):
    graph = StateGraph(State).add_node("node", node).set_entry_point("node").compile()
    return graph.invoke({"ticket": "late"})


def test_a_node_gets_the_state_as_its_annotation_says():
    @agentic_function
    def shout(state: Shown):
        return {"ticket": state.ticket.upper()}

    assert run_node(shout) == {"ticket": "LATE"}


def test_a_node_that_gets_langgraphs_runtime_is_told_the_fix():
    with pytest.raises(ConfigurationError, match="lambda state: fn"):
        run_node(rate)


def test_a_schema_has_type_parameters_and_constants_that_are_defined_later():
    properties = count.spec["parameters"]["properties"]
    assert (properties["items"]["type"], properties["most"]["maximum"]) == ("array", 5)


@pytest.mark.parametrize("kind", [FROZEN, MappingProxyType, set, frozenset, deque])
def test_the_model_sees_all_of_any_built_in_collection(kind, runtime, script):
    names = {f"name{number}.": number for number in range(100)}
    agentic_function(lambda data, runtime: runtime.exec("Pick."))(kind(names), runtime)
    assert all(name in script.prompts[0] for name in names)


@pytest.mark.parametrize(
    "form",
    [FROZEN({"type": "object", "required": ["n"]}), Annotated[dict[str, int], {"unit": "kg"}]],
    ids=repr,
)
def test_a_format_may_be_frozen_or_unhashable(form, runtime, script):
    script.replies = ['{"n": 3}']
    assert runtime.exec("Weigh.", response_format=form) == {"n": 3}


def test_two_tasks_can_be_inside_one_scope(store, runtime):
    scope, both = session_scope(store, "s"), asyncio.Barrier(2)

    async def task():
        async with scope as session:
            await both.wait()
            rate("late", runtime)
        return session

    async def main():
        return await asyncio.gather(task(), task())

    session, _ = asyncio.run(main())
    assert (store.root_path / session.id / "session.jsonl").read_text().count('"rate"') == 2


def test_a_scope_in_a_generator_that_gets_a_new_context_for_each_item_is_told_the_fix(store):
    def items():
        with session_scope(store, "s"):
            yield

    generator = items()
    contextvars.Context().run(next, generator)
    with pytest.raises(ConfigurationError, match="between one yield and the next"):
        contextvars.Context().run(next, generator)


def test_a_returned_coroutine_has_the_labels_around_its_await(runtime):
    job = agentic_function(lambda runtime: runtime.aexec("Hi"))(runtime)
    with cost_labels(user="u-17"):
        asyncio.run(job)
    assert runtime.recorder.summary(user="u-17").calls == 1


def test_a_function_that_outlasts_its_chain_stays_one_run(runtime):
    begun, chain_over = asyncio.Event(), asyncio.Event()

    @agentic_function
    async def work(runtime):
        await runtime.aexec("First.")
        begun.set()
        await chain_over.wait()
        await runtime.aexec("Second.")

    async def start(_):
        task = asyncio.create_task(work(runtime))
        await begun.wait()
        return [task]

    async def main():
        config = {"callbacks": [UsageCallbackHandler(runtime.recorder)]}
        [task] = await RunnableLambda(start).ainvoke(None, config)
        chain_over.set()
        await task

    asyncio.run(main())
    first, second = runtime.recorder.events()
    assert first.labels["run"] == second.labels["run"]


def test_a_set_of_other_objects_does_not_hide_what_is_beside_it(runtime, script):
    data = {"text": "word " * 999, "seen": {bytes([number]) for number in range(250)}}
    agentic_function(lambda data, runtime: runtime.exec("Pick."))(data, runtime)
    assert data["text"] in script.prompts[0]


def test_agents_in_a_function_share_its_run_in_a_context_with_no_variables():
    recorder = UsageRecorder()
    model = LLM.from_model(ScriptedChatModel(), recorder).runnable
    contextvars.Context().run(agentic_function(lambda: [delegate(model) for _ in range(2)]))
    first, second = recorder.events()
    assert first.labels["run"] == second.labels["run"]
