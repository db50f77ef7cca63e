"""A limit that could never apply as written is refused."""

from functools import partial

import pytest
from langchain.agents import create_agent

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    RateLimit,
    UsageRecorder,
)

WRITER = ChatModelProfile(model="openai:gpt-5.4-mini", id="main")
FILE = 'layers = ["org"]\n[profiles.writer]\nmodel = "openai:gpt-5.4-mini"\n[purposes]\nanswer = "writer"\n'


@pytest.mark.parametrize(
    ("where", "fix"),
    [
        ({"purpse": "research"}, "Write 'purpose'"),
        ({"user_id": 7}, "Write 'user'"),
        ({"uesr": 7, "purpose": "research"}, "Write 'user'"),
        ({"teams": "search"}, "Write 'team'"),
        ({"MODEL": "gpt-5.4-mini"}, "Write 'model'"),
        ({"provider": "openai"}, "by model or purpose"),
        ({"provider": "OpenAI"}, "by model or purpose"),
        ({"kind": "chat"}, "by model or purpose"),
    ],
)
@pytest.mark.parametrize("kind", [partial(Budget, usd=1), partial(RateLimit, requests=1)])
def test_a_call_that_a_misnamed_label_would_let_through_is_not_sent(provider, mode, kind, where, fix):
    recorder = UsageRecorder(limits=[kind(where=where)], labels=["team"])
    agent = create_agent(provider.model(), middleware=[AccountingMiddleware(recorder)])
    labels = {"user": 7, "purpose": "research", "team": "search"}
    with pytest.raises(ConfigurationError, match=fix):
        mode.invoke(agent, {"messages": "Hi"}, {"metadata": labels})
    assert not provider.requests


@pytest.mark.parametrize("label", ["tenant", "code", "user_id", "mode", "provider", "status"])
def test_a_label_of_the_users_own_limits_its_calls(provider, mode, label):
    recorder = UsageRecorder(limits=[Budget(calls=0, where={label: "x"}), Budget(calls=5, per=label)])
    agent = create_agent(provider.model(), middleware=[AccountingMiddleware(recorder)])
    mode.invoke(agent, {"messages": "Hi"}, {"metadata": {label: "y", "user": "x"}})
    mode.invoke(agent, {"messages": "Hi"}, {"metadata": {"user": "y", "purpose": "x"}})
    with pytest.raises(BudgetExceededError):
        mode.invoke(agent, {"messages": "Hi"}, {"metadata": {label: "x"}})


@pytest.mark.parametrize(
    ("where", "declared"),
    [
        ({"subaccount": 7}, ["account"]),
        ({"user_id": 7}, ["user_id"]),
        ({"user_id": 7, "purpose": "research"}, []),
        ({"user_id": 8}, []),
    ],
)
def test_a_call_that_is_outside_a_limit_for_a_reason_goes(provider, where, declared):
    recorder = UsageRecorder(limits=[Budget(calls=0, where=where)], labels=declared)
    agent = create_agent(provider.model(), middleware=[AccountingMiddleware(recorder)])
    agent.invoke({"messages": "Hi"}, {"metadata": {"user": 7, "account": 7}})
    assert recorder.summary().calls == 1


def test_a_profiles_key_may_be_its_model_as_people_type_it(provider, monkeypatch):
    for variable, value in provider.env.items():
        monkeypatch.setenv(variable, value)
    name = "claude-sonnet-4.6"
    recorder = UsageRecorder(limits=[Budget(calls=0, where={"model": name})])
    with pytest.raises(BudgetExceededError):
        LLMRegistry.from_profiles({name: ChatModelProfile(model=name)}, recorder)[name].invoke("Hi")


@pytest.mark.parametrize(
    ("where", "fix"),
    [
        ({"purpose": "anwser"}, "Did you mean 'answer'"),
        ({"model": "writer"}, "Write its model, 'openai:gpt-5.4-mini'"),
    ],
)
def test_a_registry_checks_limits_against_its_purposes_and_profiles(tmp_path, where, fix):
    limits, path = [Budget(usd=1, where=where)], tmp_path / "governor.toml"
    with pytest.raises(ConfigurationError, match=fix):
        LLMRegistry.from_profiles(
            {"writer": WRITER}, UsageRecorder(limits=limits), layers=["org"], purposes={"answer": "writer"}
        )

    path.write_text(FILE)
    with pytest.raises(ConfigurationError, match=fix):
        LLMRegistry.from_file(path, limits=limits)

    registry = LLMRegistry.from_file(path, limits=[Budget(usd=1, name="kept")])
    ((label, value),) = where.items()
    path.write_text(f'{FILE}[[budgets]]\nusd = 1\nwhere.{label} = "{value}"')
    for read in (registry.reload, lambda: LLMRegistry.from_file(path)):
        with pytest.raises(ConfigurationError, match=f"governor.toml: .*{fix}"):
            read()
    assert [status.name for status in registry.recorder.status()] == ["kept"]


def test_a_profiles_id_is_no_model_either():
    with pytest.raises(ConfigurationError, match="Write its model"):
        LLMRegistry.from_profiles(
            {"a": WRITER}, UsageRecorder(limits=[Budget(usd=1, where={"model": "main"})])
        )


def test_a_shared_recorder_may_limit_other_purposes_and_a_key_may_be_a_models_name():
    limits = [Budget(usd=1, where={"purpose": "indexing"}), Budget(usd=1, where={"model": "gpt-5.4-mini"})]
    profiles = {"writer": WRITER, "gpt-5.4-mini": ChatModelProfile(model="azure_openai:mine")}
    LLMRegistry.from_profiles(profiles, UsageRecorder(limits=limits), purposes={"answer": "writer"})
