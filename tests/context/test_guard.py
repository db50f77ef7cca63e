"""The guard in real agents."""

import warnings

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRetryMiddleware,
    TodoListMiddleware,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_governor import (
    AccountingMiddleware,
    ConfigurationError,
    ContextBudget,
    ContextGuardMiddleware,
    ContextLimitError,
    ContextWarning,
    DynamicPromptMiddleware,
    MiddlewareOrderWarning,
    ModelRoutingMiddleware,
    ToolPolicy,
    ToolPolicyMiddleware,
    UsageRecorder,
)
from langchain_governor.testing import ScriptedChatModel
from tests.context.helpers import step, words
from tests.support.provider import APIS, Reply


def guarded(on_limit="error", **budget):
    guard, heard = ContextGuardMiddleware(ContextBudget(**budget), on_limit=on_limit), []
    guard.subscribe(heard.append)
    return guard, heard


def windowed(tokens, model="openai:gpt-4o"):
    return ScriptedChatModel(model=model, profile={"max_input_tokens": tokens})


def test_the_whole_request_is_known_before_the_first_call(mode):
    tools = [StructuredTool.from_function(lambda: "", name=f"t{n}", description=words(990)) for n in range(5)]
    guard, _ = guarded(max_used_percent=80)
    model = windowed(10_000)
    with pytest.raises(ContextLimitError) as raised:
        mode.invoke(
            create_agent(model, tools, system_prompt=words(2000), middleware=[guard]),
            {"messages": words(1500)},
        )
    taken = raised.value.snapshot
    assert taken.context_used_percent == pytest.approx(85, abs=0.5)
    assert (taken.system_tokens, taken.tool_tokens, taken.message_tokens) == pytest.approx(
        (2000, 5000, 1500), rel=0.01
    )
    assert (model.calls, raised.value.limit, guard.last_snapshot) == (0, 8000, taken)
    assert isinstance(raised.value, ContextOverflowError)


def test_the_window_is_the_routed_models(mode):
    large, small = windowed(200_000), windowed(32_000)
    router = ModelRoutingMiddleware({"small": small}, selector=lambda request, models: "small")
    with pytest.raises(ContextLimitError, match="156%"):
        mode.invoke(
            create_agent(large, middleware=[router, ContextGuardMiddleware()]), {"messages": words(50_000)}
        )
    assert large.calls == small.calls == 0


@pytest.mark.parametrize("api", APIS)
def test_each_providers_window_is_found(provider, mode, api):
    guard = ContextGuardMiddleware()
    mode.invoke(create_agent(provider.model(api), middleware=[guard]), {"messages": "Hi"})
    assert guard.last_snapshot.max_context_tokens >= 128_000


def test_a_dated_name_has_its_window_from_the_catalog(provider, mode):
    guard, model = ContextGuardMiddleware(), provider.model("anthropic", model="claude-3-haiku-20240307")
    model.profile = None
    mode.invoke(create_agent(model, middleware=[guard]), {"messages": "Hi"})
    assert guard.last_snapshot.max_context_tokens == 200_000


@pytest.mark.parametrize(
    ("budget", "kinds"),
    [
        ({}, []),
        ({"warn_percent": 50}, ["near_limit"]),
        ({"max_used_percent": 60}, ["near_limit"]),
        ({"max_used_percent": 50}, ["over_limit"]),
        ({"reserve_output_tokens": 500}, ["over_limit"]),
        ({"reserve_output_tokens": 100, "warn_percent": 60}, ["near_limit"]),
        ({"max_input_tokens": 500}, ["over_limit"]),
        ({"context_window": 500}, ["over_limit"]),
    ],
)
def test_warn_sends_the_request_whole(mode, budget, kinds):
    (guard, heard), model = guarded("warn", **budget), windowed(1000)
    mode.invoke(create_agent(model, middleware=[guard]), {"messages": words(520)})
    assert [warning.kind for warning in heard] == kinds
    assert model.requests[0].messages[0].text == words(520)


def test_warnings_reach_the_recorder_the_stream_and_the_log(mode, caplog):
    recorder, notices = UsageRecorder(), []
    recorder.subscribe(notices.append)
    guard, heard = guarded()
    guard.subscribe(lambda warning: 1 / 0)
    guard.subscribe(heard.append)()
    agent = create_agent(windowed(1000), middleware=[guard, AccountingMiddleware(recorder)])
    (chunk,) = mode.stream(agent, {"messages": words(900)}, stream_mode="custom")
    assert (chunk["type"], chunk["kind"]) == ("context_warning", "near_limit")
    assert chunk["snapshot"]["context_used_percent"] == pytest.approx(90.7)
    assert [notice for notice in notices if isinstance(notice, ContextWarning)] == heard
    assert len(heard) == 1
    assert heard[0].message in caplog.text


def test_an_unknown_window_is_reported_once_and_never_guessed(mode):
    guard, heard = guarded()
    agent = create_agent(ScriptedChatModel(model="openai:our-deployment"), middleware=[guard])
    for _ in range(2):
        mode.invoke(agent, {"messages": words(300_000)})
    assert [warning.kind for warning in heard] == ["unknown_window"]
    assert guard.last_snapshot.context_used_percent is None


def test_max_input_tokens_needs_no_window(mode):
    guard, _ = guarded(max_input_tokens=100)
    with pytest.raises(ContextLimitError):
        mode.invoke(
            create_agent(ScriptedChatModel(model="openai:ours"), middleware=[guard]), {"messages": words(200)}
        )


def test_each_thread_has_its_latest_snapshot(mode):
    guard = ContextGuardMiddleware()
    agent = create_agent(windowed(10_000), middleware=[guard], checkpointer=InMemorySaver())
    mode.together(
        agent, [({"messages": words(100 * n)}, {"configurable": {"thread_id": n}}) for n in range(1, 9)]
    )
    assert [guard.snapshot_for(n).estimated_input_tokens for n in range(1, 9)] == [
        100 * n + 7 for n in range(1, 9)
    ]
    assert guard.snapshot_for("other") is None


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"budget": 1000}, "ContextBudget"),
        ({"on_limit": "trimm"}, "Did you mean 'trim'"),
        ({"limit": 1}, "on_limit"),
    ],
)
def test_bad_arguments(arguments, named):
    with pytest.raises(ConfigurationError, match=named):
        ContextGuardMiddleware(**arguments)


class TestPreflight:
    def run(self, provider, mode, api, counted, text="Hello", on_limit="error", **budget):
        provider.respond = lambda request: counted(request) if request.api == "count" else "OK"
        guard, _ = guarded(on_limit, **{"preflight": "always", **budget})
        system = [{"type": "text", "text": "Be brief."}]
        mode.invoke(
            create_agent(provider.model(api), middleware=[guard]),
            {"messages": [("system", system), *text] if isinstance(text, list) else text},
        )
        return guard.last_snapshot

    def test_anthropic_counts_the_request(self, provider, mode):
        taken = self.run(provider, mode, "anthropic", lambda _: Reply(input_tokens=777), ["Hello"])
        assert (taken.estimated_input_tokens, taken.count_source) == (777, "provider")
        assert provider.requests[0].messages == [("system", "Be brief."), ("user", "Hello")]

    def test_gemini_counts_the_text(self, provider, mode):
        taken = self.run(provider, mode, "gemini", lambda _: Reply(input_tokens=777))
        assert (taken.estimated_input_tokens, taken.count_source) == (778, "provider_text")

    def test_openai_offers_none(self, provider, mode):
        self.run(provider, mode, "openai", None)
        assert [request.api for request in provider.requests] == ["chat"]

    @pytest.mark.parametrize("api", ["anthropic", "gemini"])
    def test_a_failure_falls_back_and_says_so(self, provider, mode, api):
        taken = self.run(provider, mode, api, lambda _: Reply("No.", status=403))
        assert taken.count_source.endswith("estimate+preflight_failed")
        assert taken.estimated_input_tokens < 20

    def test_only_near_the_limit(self, provider, mode):
        options = {"preflight": "near_limit", "context_window": 1000}
        self.run(provider, mode, "anthropic", None, words(100), **options)
        with pytest.raises(ContextLimitError):
            self.run(provider, mode, "anthropic", lambda _: Reply(input_tokens=1001), words(900), **options)
        assert [request.api for request in provider.requests] == ["anthropic", "count"]

    def test_trimming_goes_on_until_the_providers_count_fits(self, provider, mode):
        history = ["task", *(message for _ in range(8) for message in step(words(200)))]
        dearer = lambda request: Reply(input_tokens=3 * request.input_tokens)  # noqa: E731
        self.run(provider, mode, "anthropic", dearer, history, "trim", context_window=2500)
        assert 200 < provider.requests[-1].input_tokens <= 2500 / 3


class Changes(AgentMiddleware):
    def __init__(self, **overrides):
        self.overrides = overrides

    def wrap_model_call(self, request, handler):
        return handler(request.override(**self.overrides))

    async def awrap_model_call(self, request, handler):
        return await handler(request.override(**self.overrides))


TOOLS = [StructuredTool.from_function(lambda: "", name=name, description="A tool.") for name in "ab"]
CHANGERS = {
    "router": (lambda: ModelRoutingMiddleware({"a": windowed(9000)}, selector=lambda *_: "a"), "the model"),
    "prompt": (lambda: DynamicPromptMiddleware("Be brief."), "the system prompt"),
    "policy": (lambda: ToolPolicyMiddleware(ToolPolicy(deny=["a"])), "the tools"),
    "upstream's": (TodoListMiddleware, "the prompt"),
    "own router": (lambda: Changes(model=windowed(9000, "openai:gpt-4.1")), "the model"),
    "own filter": (lambda: Changes(tools=TOOLS[:1]), "the tools"),
}


@pytest.mark.parametrize("changer", CHANGERS)
def test_a_wrong_order_is_told_once_with_its_fix(provider, mode, changer):
    make, change = CHANGERS[changer]
    guard, other = ContextGuardMiddleware(), make()
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for order in ([other, guard], [guard, other]):
            agent = create_agent(provider.model(), TOOLS, middleware=order)
            for _ in range(2):
                mode.invoke(agent, {"messages": "Hi"})
    (text,) = [str(warning.message) for warning in told if warning.category is MiddlewareOrderWarning]
    assert f"changes {change}" in text
    assert f"put ContextGuardMiddleware after {other.name}" in text


@pytest.mark.filterwarnings("error::langchain_governor.MiddlewareOrderWarning")
@pytest.mark.parametrize("api", APIS)
def test_middleware_that_changes_nothing_may_follow(provider, mode, api):
    order = [ContextGuardMiddleware(), ModelRetryMiddleware(), AccountingMiddleware(UsageRecorder())]
    agent = create_agent(provider.model(api), TOOLS, system_prompt="Be brief.", middleware=order)
    assert mode.invoke(agent, {"messages": "Hi"})["messages"][-1].text == "OK"
