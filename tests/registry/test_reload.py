"""Switching to a new version of the file."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain.agents import create_agent

from langchain_governor import Budget, BudgetExceededError, ConfigurationError, LLMRegistry
from tests.support.provider import Reply

pytestmark = pytest.mark.usefixtures("provider_env")


def text(version, budget=100, head=""):
    """A configuration whose every part tells its version."""
    return f"""
        {head}
        version = "{version}"
        layers = ["org"]
        cooldown.failures = 1_000_000
        purposes.answer = "main"
        profiles.main = {{ model = "openai:main-{version}", fallbacks = ["spare"] }}
        profiles.spare = {{ model = "openai:spare-{version}" }}
        overrides = [{{ where.org = "acme", profiles.spare.max_tokens = {1_000 + version} }}]
        budgets = [{{ usd = {budget} }}]
        prices."openai:main-{version}" = {{ input = 3, output = 15 }}
        prices."openai:spare-{version}" = {{ input = 3, output = 15 }}
    """


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "governor.toml"
    path.write_text(text(0))
    return path


def test_a_built_agent_follows_a_reload_and_spend_and_identity_are_kept(mode, file, provider):
    provider.script(Reply("OK", input_tokens=100_000, output_tokens=0))
    registry = LLMRegistry.from_file(file)
    uuid = registry["main"].uuid
    agents = [
        create_agent(**registry.augment("answer").to_create_agent_kwargs()),
        create_agent(registry["main"].runnable, middleware=[registry.model_router()]),
    ]
    mode.invoke(agents[0], {"messages": "Hi"})
    file.write_text(text(1, budget=0.8))
    registry.reload()
    for agent in agents:
        mode.invoke(agent, {"messages": "Hi"})

    events = registry.recorder.events()
    assert [(event.model, event.profile_version) for event in events] == [("main-0", "0")] + [
        ("main-1", "1")
    ] * 2
    assert (registry.version, registry["main"].uuid, registry["main"].usage.cost_usd) == (
        "1",
        uuid,
        Decimal("0.9"),
    )
    with pytest.raises(BudgetExceededError):
        mode.invoke(agents[0], {"messages": "Hi"})


@pytest.mark.parametrize(
    "broken",
    [
        "version = 1",
        "version = ",
        text(1, budget=-1),
        text(1, budget=0).replace('["spare"]', '["main"]'),
        text(1, budget=0, head='store = "sqlite:///other.db"'),
        text(1, budget=0, head='rate_limits = [{ requests = 1, name = "from code" }]'),
        text(1, budget=0).replace("spare", "renamed"),
    ],
    ids=["half written", "syntax", "amount", "cycle", "store", "same name", "key function orphaned"],
)
def test_an_invalid_file_changes_nothing(file, broken):
    registry = LLMRegistry.from_file(
        file, limits=[Budget(calls=9, name="from code")], api_keys={"spare": lambda: "key"}
    )
    file.write_text(broken)
    with pytest.raises(ConfigurationError, match=file.name):
        registry.reload()
    registry.resolve("answer").invoke("Hi")
    assert [event.model for event in registry.recorder.events()] == ["main-0"]
    assert [status.limit for status in registry.recorder.status()] == [100, 9]


def test_a_running_call_finishes_on_its_own_version_fallback_and_price_included(file, provider):
    reloaded = threading.Event()
    provider.script(Reply(status=503, gate=reloaded), "Spare")
    registry = LLMRegistry.from_file(file)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(registry.resolve("answer", org="acme").invoke, "Hi")
        provider.wait_for(1)
        for version in (1, 2):
            file.write_text(text(version))
            registry.reload()
        reloaded.set()
    assert call.result().text == "Spare"
    last = registry.recorder.events()[-1]
    assert (last.model, last.profile_version, last.cost_usd) == ("spare-0", "0", provider.bill)


def test_a_label_function_given_in_code_outranks_the_client_and_survives(file, provider):
    registry = LLMRegistry.from_file(file, labels={"org": lambda config: "acme"})
    registry.reload()
    registry["spare"].invoke("Hi", {"metadata": {"org": "globex"}})
    assert (provider.requests[0].cap, registry.recorder.events()[0].labels["org"]) == (1_000, "acme")


def test_100_reloads_under_load_lose_no_event_and_never_mix_versions(file, provider):
    provider.respond = lambda request: Reply(status=503) if request.model.startswith("main") else "OK"
    registry, done = LLMRegistry.from_file(file), threading.Event()
    agent = create_agent(**registry.augment("answer").to_create_agent_kwargs())

    def work(by_agent):
        while not done.is_set():
            if by_agent:
                agent.invoke({"messages": "Hi"}, {"metadata": {"org": "acme"}})
            else:
                registry.resolve("answer", org="acme").invoke("Hi")

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, number % 2) for number in range(4)]
        try:
            for version in range(1, 101):
                provider.wait_for(len(provider.requests) + 2)
                file.write_text(text(version))
                registry.reload()
        finally:
            done.set()
    for worker in workers:
        worker.result()

    events, runs = registry.recorder.events(), {}
    for event in events:
        assert event.model == f"{event.routing.key}-{event.profile_version}"
        runs.setdefault(event.labels["run"], []).append(event.routing.profile_version)
    assert all(first == second for first, second in runs.values())
    assert all(r.cap == 1_000 + int(r.model[6:]) for r in provider.requests if r.model.startswith("spare"))
    assert len({event.profile_version for event in events}) > 10
    assert (len(events), registry.summary().cost_usd) == (len(provider.requests), provider.bill)
    assert registry.recorder.status()[0].spent == provider.bill
