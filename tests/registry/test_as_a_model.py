"""A runtime used where LangChain expects a model or a runnable."""

import copy
import pickle
import traceback

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.tools import tool
from pydantic import BaseModel

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    ChatModelProfile,
    ConfigurationError,
    ContextGuardMiddleware,
    ContextLimitError,
    LLMRegistry,
    MeteredEmbeddings,
    Runtime,
    UsageCallbackHandler,
)
from tests.support.provider import APIS


class Order(BaseModel):
    """An order."""

    number: int


def test_the_guard_knows_the_window_of_a_runtime_given_as_the_model(provider_env, mode):
    llm = LLM(ChatModelProfile(model="openai:gpt-5.4-mini", context_window=100))
    with pytest.raises(ContextLimitError):
        mode.invoke(create_agent(llm, middleware=[ContextGuardMiddleware()]), {"messages": "word " * 200})
    assert provider_env.requests == []


def test_a_deep_copy_counts_towards_the_same_totals(provider_env):
    llm = LLM(ChatModelProfile(model="openai:gpt-5.4-mini"))
    copy.deepcopy(llm).invoke("Hi")
    assert llm.usage.calls == 1


def test_input_that_is_not_messages_is_not_quoted_in_the_error(provider_env, mode):
    given = {"messages": "A planted prompt."}
    with pytest.raises(ConfigurationError, match="role and content") as caught:
        mode.invoke(LLM(ChatModelProfile(model="openai:gpt-5.4-mini")), given)
    assert "planted" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("api", APIS)
def test_an_agent_with_no_tools_still_sends_its_response_format(provider, mode, api):
    agent = create_agent(LLM.from_model(provider.model(api)), response_format=ProviderStrategy(Order))
    assert mode.invoke(agent, {"messages": "Which order?"})["structured_response"] == Order(number=1)


def test_binding_no_tools_keeps_the_other_settings(provider, mode):
    llm = LLM.from_model(provider.model())
    mode.invoke(llm.bind_tools([], tool_choice="any", parallel_tool_calls=False, max_tokens=70), "Hi")
    (request,) = provider.requests
    assert request.cap == 70
    assert not request.body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}


@pytest.mark.parametrize("method", ["bind_tools", "structured", "with_structured_output"])
def test_labels_from_with_config_are_kept(provider, mode, method):
    llm = LLM.from_model(provider.model())
    labelled = llm.with_config(metadata={"user": "u-17"})
    mode.invoke(getattr(labelled, method)([Order] if method == "bind_tools" else Order), "Which order?")
    assert llm.recorder.summary(user="u-17").calls == 1


@pytest.mark.parametrize(
    "one", [Order, "look", {"type": "web_search"}, tool(lambda: "", description="Look.")]
)
def test_binding_a_tool_that_is_not_in_a_list_is_refused(one):
    with pytest.raises(ConfigurationError, match=r"Write \[tool\]"):
        LLM("openai:gpt-5.4-mini").bind_tools(one)


@pytest.mark.parametrize(
    "holder",
    [
        lambda registry: registry,
        lambda registry: registry.recorder,
        lambda registry: registry["main"],
        lambda registry: registry.model_router(),
        lambda registry: Runtime(registry["main"]),
        lambda registry: AccountingMiddleware(registry.recorder),
        lambda registry: UsageCallbackHandler(registry.recorder),
        lambda registry: MeteredEmbeddings(FakeEmbeddings(size=2), registry.recorder),
    ],
    ids=["registry", "recorder", "runtime", "router", "functions", "middleware", "callback", "embeddings"],
)
def test_what_holds_a_recorder_can_be_copied_but_not_pickled(holder):
    held = holder(LLMRegistry.from_profiles({"main": ChatModelProfile(model="openai:gpt-5.4-mini")}))
    assert type(copy.copy(held)) is type(copy.deepcopy(held)) is type(held)
    with pytest.raises(ConfigurationError, match=r"cannot be pickled.*Build it in each process"):
        pickle.dumps(held)


def test_a_deep_copy_of_a_registry_spends_from_the_same_recorder(provider_env):
    registry = LLMRegistry.from_profiles({"main": ChatModelProfile(model="openai:gpt-5.4-mini")})
    copy.deepcopy(registry)["main"].invoke("Hi")
    copy.deepcopy(Runtime(registry["main"])).exec("Hi")
    assert registry.summary().calls == 2
