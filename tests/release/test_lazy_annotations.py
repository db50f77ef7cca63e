"""A user's function may name, without quotes, a type that only a type checker imports."""

from typing import TYPE_CHECKING

import pytest
from langchain.agents import create_agent

from langchain_governor import (
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    ModelRoutingMiddleware,
    agentic_function,
)
from langchain_governor import Runtime as Host
from langchain_governor.testing import ScriptedChatModel

if TYPE_CHECKING:
    from collections.abc import Mapping

    from langchain.agents.middleware import ModelRequest

    from langchain_governor import Runtime


def test_a_selector(mode):
    def choose(request: ModelRequest, models: Mapping) -> str:
        return "other"

    router = ModelRoutingMiddleware({"other": ScriptedChatModel(replies=["Chosen."])}, choose)
    agent = create_agent(ScriptedChatModel(), middleware=[router])
    assert mode.invoke(agent, {"messages": "Hi"})["messages"][-1].text == "Chosen."


def test_a_credentials_function(provider, provider_env, mode):
    def key_for(labels: Mapping) -> str:
        return "tenant-key"

    registry = LLMRegistry.from_profiles(
        {"default": ChatModelProfile(model="openai:gpt-5.4-mini")}, api_keys={"default": key_for}
    )
    mode.invoke(registry["default"], "Hi")
    assert provider.requests[0].headers["authorization"] == "Bearer tenant-key"


def test_an_agentic_function_and_its_runtimes_call():
    def call(content: Mapping, **_) -> str:
        return "Green."

    @agentic_function
    def colour(tea: str, runtime: Runtime) -> str:
        """Name a tea's colour."""
        return runtime.exec(tea)

    assert colour("sencha", runtime=Host(call=call, model="openai:gpt-5.4-mini")) == "Green."
    assert list(colour.spec["parameters"]["properties"]) == ["tea"]


def test_a_parameter_that_a_model_fills_needs_its_type():
    @agentic_function
    def count(stock: Mapping) -> int:
        """Count the stock."""
        return len(stock)

    with pytest.raises(ConfigurationError, match="cannot be found"):
        _ = count.spec
