"""A limit that could never apply as written is refused."""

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
    ("limit", "fix"),
    [
        (Budget(usd=1, where={"purpse": "research"}), "Did you mean 'purpose'"),
        (Budget(usd=1, where={"user_id": 7}), "Did you mean 'user'"),
        (Budget(usd=1, where={"MODEL": "x"}), "Did you mean 'model'"),
        (Budget(usd=1, where={"fucntion": "x"}), "Did you mean 'function'"),
        (Budget(usd=1, where={"provider": "openai"}), "only filters reports"),
        (Budget(usd=1, per="uesr"), "Did you mean 'user'"),
        (Budget(usd=1, per="run_id"), "Did you mean 'run'"),
        (RateLimit(requests=1, per=["user", "teams"]), "Did you mean 'team'"),
    ],
)
def test_a_near_miss_of_a_label_is_refused(limit, fix):
    with pytest.raises(ConfigurationError, match=f"{fix}.*labels="):
        UsageRecorder(limits=[limit], labels=["team"])


@pytest.mark.parametrize(
    ("label", "declared"),
    [("tenant", ()), ("code", ()), ("user_id", ["user_id"]), ("mode", "mode"), ("provider", {"provider"})],
)
def test_a_label_of_the_users_own_limits_its_calls(provider, mode, label, declared):
    recorder = UsageRecorder(limits=[Budget(calls=0, where={label: "x"})], labels=declared)
    agent = create_agent(provider.model(), middleware=[AccountingMiddleware(recorder)])
    mode.invoke(agent, {"messages": "Hi"}, {"metadata": {label: "y"}})
    with pytest.raises(BudgetExceededError):
        mode.invoke(agent, {"messages": "Hi"}, {"metadata": {label: "x"}})


def test_labels_may_be_declared_by_a_generator():
    UsageRecorder(limits=[Budget(usd=1, per="user_id")], labels=(name for name in ["user_id"]))


@pytest.mark.parametrize(
    ("where", "fix"),
    [
        ({"ogr": "acme"}, "Did you mean 'org'"),
        ({"purpose": "anwser"}, "Did you mean 'answer'"),
        ({"model": "writer"}, "Write its model, 'openai:gpt-5.4-mini'"),
    ],
)
def test_a_registry_checks_limits_against_its_layers_purposes_and_profiles(tmp_path, where, fix):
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


def test_a_files_limit_may_name_a_label_that_code_declares(tmp_path):
    (path := tmp_path / "governor.toml").write_text(f'{FILE}[[budgets]]\nusd = 1\nper = "user_id"')
    LLMRegistry.from_file(path, labels={"user_id": lambda config: 7})
