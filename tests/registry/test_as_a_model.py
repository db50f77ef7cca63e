"""A runtime used where LangChain expects a model or a runnable."""

import copy
import traceback

import pytest
from langchain.agents import create_agent

from langchain_governor import (
    LLM,
    ChatModelProfile,
    ConfigurationError,
    ContextGuardMiddleware,
    ContextLimitError,
)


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
