"""How tools run: one at a time, and with retries."""

import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelFallbackMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langchain_governor import ToolPolicy, ToolPolicyMiddleware
from langchain_governor._upstream.hooks import ToolHook
from tests.policies.kit import GO, calling, noting_tools, results, thread
from tests.support.provider import APIS, Reply

SERIAL = ToolPolicyMiddleware(ToolPolicy(allow_parallel_tool_calls=False))


class Meddler(ToolHook):
    """Stands for any other middleware: it holds up step 0, answers step 9 itself, and may change requests."""

    def __init__(self, **overrides):
        super().__init__()
        self.overrides = overrides

    async def around_model(self, request, call, io):
        return await call(request.override(**self.overrides))

    async def around_tool(self, request, call, io):
        if request.tool_call["args"].get("n") == 9:
            return ToolMessage("Skipped.", name="step", tool_call_id=request.tool_call["id"])
        await io.sleep(0.05 if request.tool_call["args"].get("n") == 0 else 0)
        return await call(request)


def stepper(log, trouble=lambda n: None):
    @tool
    def step(n: int) -> str:
        """Do one step."""
        trouble(n)
        log.append(("start", n))
        time.sleep(0.02)
        log.append(("end", n))
        return "ok"

    return step


def steps(*numbers):
    return [("step", {"n": n}) for n in numbers]


def one_by_one(*numbers):
    return [(edge, n) for n in numbers for edge in ("start", "end")]


def flag(request):
    if request.api == "anthropic":
        return False if request.body.get("tool_choice", {}).get("disable_parallel_tool_use") else None
    return request.body.get("parallel_tool_calls")


@pytest.mark.parametrize("api", APIS)
def test_three_calls_run_in_order_and_the_flag_goes_where_it_is_understood(provider, mode, api):
    log = []
    provider.script(Reply(tool_calls=steps(0, 1, 2)), "Done.")

    state = mode.invoke(create_agent(provider.model(api), [stepper(log)], middleware=[SERIAL]), GO)

    assert log == one_by_one(0, 1, 2)
    assert results(state["messages"]) == [("step", "success")] * 3
    assert flag(provider.requests[0]) is (None if api == "gemini" else False)


@pytest.mark.parametrize("api", APIS)
def test_the_flag_is_not_sent_with_no_tools(provider, mode, api):
    model = provider.model(api)
    mode.invoke(create_agent(model, middleware=[SERIAL]), GO)
    mode.invoke(create_agent(model, noting_tools([], "a"), middleware=[SERIAL, Meddler(tools=[])]), GO)
    assert [flag(request) for request in provider.requests] == [None, None]


@pytest.mark.parametrize(
    "options", [{"model": "o4-mini"}, {"disabled_params": {"parallel_tool_calls": None}}]
)
def test_the_flag_is_not_sent_to_a_model_that_rejects_it(provider, options):
    create_agent(provider.model(**options), noting_tools([], "a"), middleware=[SERIAL]).invoke(GO)
    assert flag(provider.requests[0]) is None


@pytest.mark.parametrize("order", [1, -1])
def test_the_flag_follows_a_fallback(provider, mode, order):
    provider.script(Reply(status=400), Reply(status=400), "Done.")
    middleware = [SERIAL, ModelFallbackMiddleware(provider.model("gemini"), provider.model("anthropic"))]
    mode.invoke(create_agent(provider.model(), noting_tools([], "a"), middleware=middleware[::order]), GO)
    assert [(r.api, flag(r)) for r in provider.requests] == [
        ("chat", False),
        ("gemini", None),
        ("anthropic", False),
    ]


@pytest.mark.parametrize("config", [None, {"max_concurrency": 1}, {"max_concurrency": 2}])
def test_order_holds_when_an_outer_middleware_delays_or_answers_calls(mode, config):
    log = []
    agent = create_agent(calling(*steps(0, 9, 1, 2)), [stepper(log)], middleware=[Meddler(), SERIAL])
    state = mode.invoke(agent, GO, config)
    assert (log, len(results(state["messages"]))) == (one_by_one(0, 1, 2), 4)


def test_order_holds_in_a_stream(mode):
    log = []
    agent = create_agent(calling(*steps(0, 1, 2)), [stepper(log)], middleware=[Meddler(), SERIAL])
    mode.stream(agent, GO, stream_mode=["messages", "custom"], subgraphs=True)
    assert log == one_by_one(0, 1, 2)


def test_later_calls_wait_for_an_interrupted_one_and_none_runs_twice(mode):
    log = []
    step = stepper(log, lambda n: n in (1, 2) and interrupt(n))
    agent = create_agent(
        calling(*steps(0, 1, 2, 3)), [step], middleware=[SERIAL], checkpointer=InMemorySaver()
    )

    state = mode.invoke(agent, GO, thread())
    assert (log, [stop.value for stop in state["__interrupt__"]]) == (one_by_one(0), [1])
    state = mode.invoke(agent, Command(resume="yes"), thread())
    assert (log, [stop.value for stop in state["__interrupt__"]]) == (one_by_one(0, 1), [2])
    state = mode.invoke(agent, Command(resume="yes"), thread())
    assert (log, state["messages"][-1].text) == (one_by_one(0, 1, 2, 3), "Done.")


def test_a_rejected_call_does_not_hold_up_the_rest(mode):
    log = []
    middleware = [SERIAL, HumanInTheLoopMiddleware({"step": True})]
    agent = create_agent(
        calling(*steps(0, 1, 2)), [stepper(log)], middleware=middleware, checkpointer=InMemorySaver()
    )
    mode.invoke(agent, GO, thread())
    decisions = [{"type": kind} for kind in ("reject", "approve", "approve")]
    mode.invoke(agent, Command(resume={"decisions": decisions}), thread())
    assert log == one_by_one(1, 2)


def test_calls_after_a_failure_do_not_run(mode):
    log = []
    agent = create_agent(calling(*steps(1, 0, 2)), [stepper(log, lambda n: 1 / n)], middleware=[SERIAL])
    with pytest.raises(ZeroDivisionError):
        mode.invoke(agent, GO)
    assert log == one_by_one(1)


@pytest.mark.parametrize(
    ("retries", "failures", "status"), [(1, 1, "success"), (1, 5, "error"), (0, 5, "error")]
)
def test_a_failing_tool_is_retried_then_reported(mode, monkeypatch, retries, failures, status):
    monkeypatch.setattr("langchain.agents.middleware.tool_retry.calculate_delay", lambda *_, **__: 0)
    attempts = []

    def trouble(n):
        attempts.append(n)
        if len(attempts) <= failures:
            raise ConnectionError("down")

    policy = ToolPolicy(tools=[stepper([], trouble)], max_tool_retries=retries)
    state = mode.invoke(create_agent(calling(*steps(1)), middleware=[ToolPolicyMiddleware(policy)]), GO)
    assert (len(attempts), results(state["messages"])) == (retries + 1, [("step", status)])


def test_the_policies_add_no_graph_node():
    policy = ToolPolicy(when=lambda tool, request: True, allow_parallel_tool_calls=False, max_tool_retries=1)
    agent = create_agent(calling(), noting_tools([], "a"), middleware=[ToolPolicyMiddleware(policy)])
    assert set(agent.nodes) == {"__start__", "model", "tools"}
