"""The five middleware beside each of upstream's, in both orders, with both structured-output strategies."""

import json
from collections.abc import Callable
from typing import NamedTuple

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as upstream
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    ContextBudget,
    ContextGuardMiddleware,
    DynamicPromptMiddleware,
    ModelRoutingMiddleware,
    ToolPolicy,
    ToolPolicyMiddleware,
    UsageRecorder,
)
from tests.policies.kit import noting_tools, thread
from tests.support.provider import TARIFF, Reply


class Answer(BaseModel):
    """The final answer."""

    value: int


class Case(NamedTuple):
    build: Callable  # Takes the provider.
    worked: Callable  # Takes the requests and the final state, and says whether the middleware did its job.
    model_failures: int = 0
    tool_fails_once: bool = False


CASES = {
    "human in the loop": Case(
        lambda p: upstream.HumanInTheLoopMiddleware({"find": True}), lambda requests, state: state["paused"]
    ),
    "model retry": Case(
        lambda p: upstream.ModelRetryMiddleware(initial_delay=0, jitter=False),
        lambda requests, state: [r.api for r in requests] == ["anthropic"] * 3,
        model_failures=1,
    ),
    "tool retry": Case(
        lambda p: upstream.ToolRetryMiddleware(initial_delay=0, jitter=False),
        lambda requests, state: "Found." in requests[-1].text,
        tool_fails_once=True,
    ),
    "fallback": Case(
        lambda p: upstream.ModelFallbackMiddleware(p.model("gemini")),
        lambda requests, state: [r.api for r in requests if r.reply.status == 200] == ["gemini"] * 2,
        model_failures=99,
    ),
    "summarisation": Case(
        lambda p: upstream.SummarizationMiddleware(p.model(), trigger=("messages", 3), keep=("messages", 3)),
        lambda requests, state: "A summary." in requests[-1].text,
    ),
    "to-do": Case(
        lambda p: upstream.TodoListMiddleware(system_prompt="Plan."),
        lambda requests, state: all(
            r.system.count("Plan.") == 1 and "write_todos" in r.tools for r in requests
        ),
    ),
    "PII": Case(
        lambda p: upstream.PIIMiddleware("email"),
        lambda requests, state: all("[REDACTED_EMAIL]" in r.text and "@" not in r.text for r in requests),
    ),
    "prompt caching": Case(
        lambda p: AnthropicPromptCachingMiddleware(),
        lambda requests, state: all("cache_control" in json.dumps(r.body) for r in requests),
    ),
    "tool selector": Case(
        lambda p: upstream.LLMToolSelectorMiddleware(model=p.model()),
        lambda requests, state: (
            [r.api for r in requests] == ["chat", "anthropic"] * 2 and "spare" not in requests[-1].tools
        ),
    ),
}


def respond(request):
    if request.api == "chat":  # Only the summariser and the selector use this model.
        return Reply('{"tools": ["find"]}' if "response_format" in request.body else "A summary.")
    if request.messages[-1][0] != "tool":
        return Reply(tool_calls=["find", "refund"])
    return (
        Reply(tool_calls=[("Answer", {"value": 3})]) if "Answer" in request.tools else Reply('{"value": 3}')
    )


@pytest.mark.filterwarnings("ignore:.*after ContextGuardMiddleware has measured")
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_pack_and_upstreams_middleware_both_do_their_jobs(provider, mode, case, place, strategy):
    ran, failures = [], [ConnectionError()] * case.tool_fails_once

    @tool
    def find() -> str:
        """Find an order."""
        if failures:
            raise failures.pop()
        ran.append("find")
        return "Found."

    def unless_down(request):
        down = request.api == "anthropic" and len(provider.requests) <= case.model_failures
        return Reply(status=503) if down else respond(request)

    provider.respond = unless_down
    model, recorder = (
        provider.model("anthropic"),
        UsageRecorder(limits=[Budget(usd=1, per="run")], prices=TARIFF),
    )
    pack = [
        ModelRoutingMiddleware({"main": model}, selector=lambda request, models: request.model),
        DynamicPromptMiddleware("Be brief."),
        ToolPolicyMiddleware(ToolPolicy(deny=["refund"], allow_parallel_tool_calls=False)),
        ContextGuardMiddleware(ContextBudget(max_used_percent=90)),
        AccountingMiddleware(recorder),
    ]
    agent = create_agent(
        model,
        [find, *noting_tools(ran, "refund", "spare")],
        middleware=[case.build(provider), *pack] if place == "before" else [*pack, case.build(provider)],
        response_format=strategy(Answer),
        checkpointer=InMemorySaver(),
    )

    state = mode.invoke(agent, {"messages": "Find the order of ada@example.com."}, thread())
    if paused := "__interrupt__" in state:
        state = mode.invoke(agent, Command(resume={"decisions": [{"type": "approve"}]}), thread())

    assert (state["structured_response"], ran) == (Answer(value=3), ["find"])
    assert case.worked(provider.requests, state | {"paused": paused})
    for request in provider.requests:
        assert request.api == "chat" or (request.system.count("Be brief."), "refund" in request.tools) == (
            1,
            False,
        )
    assert len(recorder.events()) == len(provider.requests)
    assert (recorder.summary().cost_usd, len(recorder.breakdown("run"))) == (provider.bill, 1)
