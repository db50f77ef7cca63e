"""The guard beside Deep Agents' summariser, when a router picked a smaller model."""

import pytest
from deepagents import create_deep_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool

from langchain_governor import ContextBudget, ContextGuardMiddleware, ModelRoutingMiddleware
from tests.context.helpers import words
from tests.support.provider import Reply

pytestmark = pytest.mark.filterwarnings("error::langchain_governor.MiddlewareOrderWarning")


@tool
def look() -> str:
    """Look something up."""
    return words(200)


def chat(tokens):
    turns = [
        [HumanMessage(f"q{n} {words(250)}"), AIMessage(f"a{n} {words(250)}")] for n in range(tokens // 500)
    ]
    return {"messages": [*(message for turn in turns for message in turn), HumanMessage("Go on.")]}


def routed(provider, built_on, routed_to, on_limit, steps=0):
    """Return the agent and its warnings. The large model only ever summarises."""

    def respond(request):
        if request.model == "large":
            return "THE SUMMARY"
        return Reply("Done.", tool_calls=["look"] * (len(sent_to(provider, "small")) <= steps))

    provider.respond = respond
    large = provider.model(model="large", profile={"max_input_tokens": built_on})
    small = provider.model(model="small", profile={"max_input_tokens": routed_to})
    guard, heard = ContextGuardMiddleware(ContextBudget(), on_limit=on_limit), []
    guard.subscribe(heard.append)
    router = ModelRoutingMiddleware({"small": small}, selector=lambda request, models: "small")
    return create_deep_agent(large, [look], middleware=[router, guard]), heard


def sent_to(provider, model):
    return [request for request in provider.requests if request.model == model]


@pytest.mark.parametrize("on_limit", ["error", "trim"])
class TestASmallerModel:
    def test_the_harness_summarises(self, provider, mode, on_limit):
        agent, heard = routed(provider, 200_000, 32_000, on_limit)
        assert mode.invoke(agent, chat(50_000))["messages"][-1].text == "Done."
        (sent,) = sent_to(provider, "small")
        assert "THE SUMMARY" in sent.text
        assert sent.input_tokens < 32_000
        assert heard[0].snapshot.context_used_percent > 156
        assert "trimmed" not in [warning.kind for warning in heard]

    def test_what_it_keeps_is_trimmed_and_not_summarised_on_every_step(self, provider, mode, on_limit):
        agent, _ = routed(provider, 200_000, 12_000, on_limit, steps=4)
        assert mode.invoke(agent, chat(50_000))["messages"][-1].text == "Done."
        assert len(sent_to(provider, "large")) == 1
        assert len(sent := sent_to(provider, "small")) == 5
        assert all("THE SUMMARY" in request.text and request.input_tokens < 12_000 for request in sent)

    def test_a_history_too_short_for_the_harness_is_trimmed(self, provider, mode, on_limit):
        agent, _ = routed(provider, 1_000_000, 32_000, on_limit)
        assert mode.invoke(agent, chat(50_000))["messages"][-1].text == "Done."
        assert [request.input_tokens < 32_000 for request in provider.requests] == [True]

    def test_if_nothing_can_fit_it_still_raises(self, provider, mode, on_limit):
        agent, _ = routed(provider, 200_000, 12_000, on_limit)
        with pytest.raises(ContextOverflowError):
            mode.invoke(agent, {"messages": words(20_000)})
        assert not sent_to(provider, "small")


def test_warn_only_reports(provider, mode):
    agent, heard = routed(provider, 200_000, 32_000, "warn")
    mode.invoke(agent, chat(50_000))
    assert [warning.kind for warning in heard] == ["over_limit"]
    assert [request.model for request in provider.requests] == ["small"]
    assert heard[0].snapshot.tool_tokens > 1000
