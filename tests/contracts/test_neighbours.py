"""What the context guard reads of LangChain and Deep Agents."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from langchain_governor._upstream import chains, neighbours, preflight
from langchain_governor._upstream.hooks import ModelHook
from langchain_governor.testing import ScriptedChatModel


class Looks(ModelHook):
    async def around_model(self, request, call, io):
        self.found = neighbours.model_wrappers(chains.agent_node("model"))
        return await call(request)


@pytest.mark.parametrize("names", ["a", "ab", "abcd"])
def test_the_model_node_holds_its_middleware_in_order(mode, names):
    middleware = [Looks(name) for name in names]
    mode.invoke(create_agent(ScriptedChatModel(), middleware=middleware), {"messages": "Hi"})
    assert middleware[0].found == middleware, (
        "create_agent's model node no longer encloses wrap_model_call_handler, made of outer, inner and "
        "single_handler"
    )


def test_the_deep_summariser_is_outside_and_keeps_a_tenth_of_the_first_window(mode):
    looks, model = Looks(), ScriptedChatModel(profile={"max_input_tokens": 100_000})
    mode.invoke(create_deep_agent(model, middleware=[looks]), {"messages": "Hi"})
    at = looks.found.index(looks)
    summarisers = list(filter(neighbours.summarises_on_overflow, looks.found[:at]))
    assert len(summarisers) == 1, "Deep Agents' summariser moved, or lost _determine_cutoff_index"
    thousand_tokens = [HumanMessage("x" * 3980) for _ in range(30)]
    assert neighbours.would_summarise(summarisers[0], thousand_tokens[:5]) == 0, "it keeps less than it did"
    assert 19 <= neighbours.would_summarise(summarisers[0], thousand_tokens) <= 21, "it keeps another share"
    assert neighbours.is_harness(looks.found[at + 1]), (
        "the harness's inner middleware no longer starts with its own"
    )


@pytest.mark.parametrize(("api", "offer"), [("anthropic", "request"), ("gemini", "text"), ("openai", None)])
def test_which_packages_count_remotely(provider, api, offer):
    assert preflight.preflight_offer(provider.model(api)) == offer, "a chat model class was renamed"
