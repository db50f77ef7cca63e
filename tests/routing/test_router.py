"""The router alone, on a dict of plain models."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from langchain_governor import (
    LLM,
    AccountingMiddleware,
    ConfigurationError,
    ModelRoutingMiddleware,
    UsageRecorder,
)
from langchain_governor.testing import Reply, ScriptedChatModel


@tool
def look(order: int) -> str:
    """Look an order up."""
    return "shipped"


@pytest.fixture
def models():
    return {
        "small": ScriptedChatModel([Reply(tool_calls=[("look", {"order": 1})])]),
        "large": ScriptedChatModel(["Done"], model="anthropic:claude-sonnet-4-6"),
    }


def by_length(request, models):
    return "small" if len(request.messages) == 1 else "large"


async def by_length_async(request, models):
    return by_length(request, models)


def by_model(request, models):
    return models[by_length(request, models)]


@pytest.mark.parametrize("selector", [by_length, by_length_async, by_model])
def test_each_call_goes_to_the_selected_model_and_its_event_says_so(mode, models, selector):
    own, recorder = ScriptedChatModel(), UsageRecorder()
    router = ModelRoutingMiddleware(models, selector=selector)
    agent = create_agent(own, [look], middleware=[router, AccountingMiddleware(recorder)])

    assert mode.invoke(agent, {"messages": "Where is it?"})["messages"][-1].text == "Done"
    assert (own.calls, models["small"].calls, models["large"].calls) == (0, 1, 1)
    assert [(event.routing.key, event.model) for event in recorder.events()] == [
        ("small", "gpt-5.4-mini"),
        ("large", "claude-sonnet-4-6"),
    ]


def test_a_selector_may_return_a_model_or_runtime_from_elsewhere(mode, models):
    runtime = LLM.from_model(ScriptedChatModel(["From the runtime"]))
    for choice, text in ((runtime, "From the runtime"), (ScriptedChatModel(["Stray"]), "Stray")):
        router = ModelRoutingMiddleware(models, lambda request, models, choice=choice: choice)
        result = mode.invoke(create_agent(ScriptedChatModel(), middleware=[router]), {"messages": "Hi"})
        assert result["messages"][-1].text == text
    assert runtime.usage.calls == 1


def test_a_runtime_in_a_dict_goes_by_the_dicts_key(mode):
    runtime = LLM.from_model(ScriptedChatModel())
    router = ModelRoutingMiddleware({"fast": runtime}, default="fast")
    mode.invoke(create_agent(ScriptedChatModel(), middleware=[router]), {"messages": "Hi"})
    decision = runtime.recorder.events()[0].routing
    assert (decision.key, decision.runtime_uuid) == ("fast", runtime.uuid)


@pytest.mark.parametrize("selector", [None, lambda request, models: request.model])
def test_the_agent_can_keep_its_own_model(mode, models, selector):
    agent = create_agent(ScriptedChatModel(["Own"]), middleware=[ModelRoutingMiddleware(models, selector)])
    assert mode.invoke(agent, {"messages": "Hi"})["messages"][-1].text == "Own"


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("lareg", "Did you mean 'large'"),
        (None, "returned None"),
        (42, "type int"),
        (["small"], "type list"),
        (ScriptedChatModel().bind(stop=["x"]), "Return a key, a runtime or a chat model"),
    ],
)
def test_a_selector_that_returns_nonsense_is_an_error(mode, models, choice, message):
    agent = create_agent(models["large"], middleware=[ModelRoutingMiddleware(models, lambda *_: choice)])
    with pytest.raises(ConfigurationError, match=message):
        mode.invoke(agent, {"messages": "Hi"})
    assert models["large"].calls == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": {}}, "empty"),
        ({"models": [ScriptedChatModel()]}, "dict of models"),
        ({"models": {"a": "openai:gpt-5.4-mini"}}, "init_chat_model"),
        ({"models": {1: ScriptedChatModel()}}, "must be strings"),
        ({"selector": "small"}, "two arguments"),
        ({"selector": lambda request: "small"}, "two arguments"),
        ({"default": "smal"}, "Did you mean 'small'"),
        ({"selecter": by_length}, "Did you mean 'selector'"),
    ],
)
def test_bad_arguments_are_refused_at_construction(models, arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        ModelRoutingMiddleware(**{"models": models, **arguments})


def test_two_named_routers_work_in_one_agent(mode, models):
    routers = [ModelRoutingMiddleware(models, default=key, name=key) for key in ("small", "large")]
    result = mode.invoke(create_agent(ScriptedChatModel(), middleware=routers), {"messages": "Hi"})
    assert result["messages"][-1].text == "Done"
