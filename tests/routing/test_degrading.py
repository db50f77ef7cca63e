"""Fallbacks, cheaper and larger models, by every way of calling."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call
from langchain_core.exceptions import ModelError
from langchain_core.tools import tool

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    ContextBudget,
    ContextGuardMiddleware,
    ContextLimitError,
    LLMRegistry,
    UsageRecorder,
)
from langchain_governor.engine import failover
from tests.pricing import bodies
from tests.support.provider import MODELS, TARIFF, Reply

CLAUDE, GPT, GEMINI, GROK = (MODELS[api] for api in ("anthropic", "openai", "gemini", "xai"))
LONG = "word " * 3_000
DOWN = Reply("The server is down.", status=503)

pytestmark = pytest.mark.usefixtures("provider_env")


@tool
def look(order: int) -> str:
    """Look an order up."""
    return "shipped"


def registry_of(limits=(), cooldown=None, **profiles):
    profiles = {key: ChatModelProfile(**fields) for key, fields in profiles.items()}
    recorder = UsageRecorder(limits=limits, prices=TARIFF)
    return LLMRegistry.from_profiles(profiles, recorder, cooldown=cooldown or {})


def with_fallback(model=CLAUDE, limits=(), **fields):
    return registry_of(
        limits, main={"model": model, "fallbacks": ["spare"], **fields}, spare={"model": "openai:spare"}
    )


def agent_on(registry, *inner, tools=()):
    return create_agent(registry["main"].runnable, tools, middleware=[registry.model_router(), *inner])


@pytest.fixture(params=["invoke", "stream", "router"])
def ask(request, mode):
    """Asks the runtime `main`, and returns the reply's text."""

    def ask(registry, text="Hi", config=None):
        if request.param == "router":
            return mode.invoke(agent_on(registry), {"messages": text}, config)["messages"][-1].text
        if request.param == "stream":
            return "".join(chunk.text for chunk in mode.stream(registry["main"], text, config))
        return mode.invoke(registry["main"], text, config).text

    ask.way = request.param
    return ask


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_000.0)
    monkeypatch.setattr(failover, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def fail_all_but(provider, survivor, failure=DOWN):
    provider.respond = lambda request: Reply("Spare") if request.model == survivor else failure


def served(registry):
    return [(event.routing.key, event.status) for event in registry.recorder.events()]


@pytest.mark.parametrize("model", [CLAUDE, GPT, GEMINI, GROK])
@pytest.mark.parametrize(
    "failure",
    [Reply(status=429), Reply(status=500), Reply(status=529), Reply(drop=True)],
    ids=["429", "500", "529", "dropped"],
)
def test_an_outage_falls_back_and_each_request_is_one_event(provider, ask, model, failure):
    fail_all_but(provider, "spare", failure)
    registry = with_fallback(model)

    assert ask(registry) == "Spare"
    assert len(provider.requests) == 2
    assert served(registry) == [("main", "error"), ("spare", "ok")]
    failed, answered = registry.recorder.events()
    assert failed.labels["run"] == answered.labels["run"]
    assert answered.routing.reason.startswith("fallback for 'main'")
    assert [key for key, _ in answered.routing.passed_over] == ["main"]


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_timeout_falls_back(provider, ask, model):
    fail_all_but(provider, "spare", Reply(delay=60))
    assert ask(with_fallback(model, timeout=0.05)) == "Spare"


def test_a_refused_connection_falls_back(provider, ask):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert ask(with_fallback(GPT, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")) == "OK"


@pytest.mark.parametrize("status", [400, 401, 403, 404, 422])
def test_a_bad_request_never_falls_back(provider, ask, status):
    fail_all_but(provider, "spare", Reply("No.", status=status))
    with pytest.raises(Exception, match=str(status)):
        ask(with_fallback())
    assert len(provider.requests) == 1


def test_our_own_refusal_never_falls_back(provider, ask):
    registry = with_fallback(limits=[Budget(usd=0, where={"model": "claude-sonnet-4-6"})])
    with pytest.raises(BudgetExceededError):
        ask(registry)
    assert (provider.requests, served(registry)) == ([], [("main", "refused")])


def test_a_fallback_with_no_price_is_refused_under_a_dollar_limit(provider, ask):
    fail_all_but(provider, "spare")
    with pytest.raises(BudgetExceededError, match="price"):
        ask(with_fallback(limits=[Budget(usd=5)]))
    assert len(provider.requests) == 1


def test_a_failure_of_other_middleware_is_not_blamed_on_the_provider(provider):
    class Flaky(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            calls.append(request.model)
            raise TimeoutError("The prompt's database is slow.")

    calls = []
    with pytest.raises(TimeoutError):
        agent_on(with_fallback(), Flaky()).invoke({"messages": "Hi"})
    assert len(calls) == 1


def test_a_key_function_that_fails_does_not_move_the_call_to_another_key(provider, mode):
    profiles = {
        "main": ChatModelProfile(model=GPT, fallbacks=["spare"]),
        "spare": ChatModelProfile(model=CLAUDE),
    }
    registry = LLMRegistry.from_profiles(profiles, api_keys={"main": lambda: {}["unknown tenant"]})
    with pytest.raises((ModelError, ConfigurationError)):
        mode.invoke(registry["main"], "Hi")
    assert provider.requests == []


def test_fallbacks_are_tried_depth_first_and_once_each_and_the_last_error_tells_the_story(provider, ask):
    provider.script(DOWN)
    registry = registry_of(
        main={"model": "openai:a", "fallbacks": ["b", "c"]},
        b={"model": "openai:b", "fallbacks": ["d", "c"]},
        c={"model": "openai:c"},
        d={"model": "openai:d"},
    )
    with pytest.raises(ModelError) as caught:
        ask(registry)
    assert [request.model for request in provider.requests] == ["a", "b", "d", "c"]
    assert "Tried in turn: 'main', unavailable" in caught.value.__notes__[0]


def test_a_model_that_is_only_a_fallback_keeps_its_sdk_retries_for_direct_calls(provider):
    provider.script(Reply(status=503, headers={"retry-after-ms": "1"}), "Second try")
    assert with_fallback()["spare"].invoke("Hi").text == "Second try"


def test_a_runtime_with_fallbacks_shares_its_cache_with_its_runnable(provider):
    runtime = with_fallback(cache=True)["main"]
    runtime.invoke("Hi")
    runtime.runnable.invoke("Hi")
    assert len(provider.requests) == 1


def anthropic_stream(*events):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "content": []}
    opening = {
        "type": "message_start",
        "message": {**message, "usage": {"input_tokens": 5, "output_tokens": 1}},
    }
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    lines = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in (opening, block, *events, error)]
    return Reply(body="".join(lines))


@pytest.fixture(params=["runtime", "agent", "agent-v3"])
def listen(request, mode):
    """Streams from the runtime `main` into a list."""

    def listen(registry, heard):
        if request.param == "agent-v3":
            for message in agent_on(registry).stream_events({"messages": "Hi"}, version="v3").messages:
                heard.extend(message.text)
            return
        source, given, options = registry["main"], "Hi", {}
        if request.param == "agent":
            source, given, options = agent_on(registry), {"messages": "Hi"}, {"stream_mode": "messages"}

        def hear(item):
            heard.append((item[0] if isinstance(item, tuple) else item).text)

        async def consume():
            async for item in source.astream(given, **options):
                hear(item)

        if mode.is_async:
            mode.run(consume())
        else:
            for item in source.stream(given, **options):
                hear(item)

    listen.way = request.param
    return listen


@pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")
def test_nothing_falls_back_once_text_has_been_streamed(provider, listen):
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Half"}}
    fail_all_but(provider, "spare", anthropic_stream(delta))
    heard = []
    with pytest.raises(Exception, match="Overloaded"):
        listen(with_fallback(), heard)
    assert ("".join(heard), len(provider.requests)) == ("Half", 1)


@pytest.mark.parametrize("listen", ["runtime", "agent"], indirect=True)
def test_a_stream_that_fails_before_its_first_word_falls_back(provider, listen):
    fail_all_but(provider, "spare", anthropic_stream())
    heard = []
    listen(with_fallback(), heard)
    assert "".join(heard) == "Spare"


@pytest.mark.parametrize("listen", ["runtime", "agent"], indirect=True)
@pytest.mark.parametrize("thought", ["", "Let me see."])
def test_reasoning_stops_a_fallback_only_if_some_could_be_read(provider, listen, thought):
    block = {"type": "thinking", "thinking": "", "signature": ""}
    opening = {"type": "content_block_start", "index": 1, "content_block": block}
    delta = {
        "type": "content_block_delta",
        "index": 1,
        "delta": {"type": "thinking_delta", "thinking": thought},
    }
    fail_all_but(provider, "spare", anthropic_stream(opening, delta))
    heard = []
    with pytest.raises(Exception, match="Overloaded") if thought else contextlib.nullcontext():
        listen(with_fallback(reasoning="low"), heard)
    assert "".join(heard) == ("" if thought else "Spare")


def test_a_dead_provider_gets_one_probe_a_period_until_it_is_back(provider, ask, clock):
    fail_all_but(provider, "spare")
    registry = with_fallback()

    def tries(calls):
        provider.requests.clear()
        for _ in range(calls):
            ask(registry)
        return sum(request.api == "anthropic" for request in provider.requests)

    assert tries(5) == 3
    assert "cooling down" in registry.recorder.events()[-1].routing.reason
    clock.now += 29
    assert tries(1) == 0
    clock.now += 2
    assert tries(3) == 1
    provider.script("Back")
    clock.now += 31
    assert tries(3) == 3


def test_a_slow_reply_from_before_the_outage_does_not_end_the_cool_down(provider, clock):
    slow = threading.Event()
    provider.script(Reply("Late", gate=slow), lambda request: DOWN if request.api == "anthropic" else "Spare")
    runtime = with_fallback()["main"]
    with ThreadPoolExecutor() as pool:
        late = pool.submit(runtime.invoke, "Hi")
        provider.wait_for(1)
        for _ in range(3):
            runtime.invoke("Hi")
        slow.set()
    runtime.invoke("Hi")
    assert late.result().text == "Late"
    assert sum(request.api == "anthropic" for request in provider.requests) == 4


def test_with_every_model_cooling_down_one_is_still_tried(provider, ask, clock):
    provider.script(DOWN)
    registry = with_fallback()
    for _ in range(3):
        with pytest.raises(ModelError):
            ask(registry)
    provider.script("Back")
    assert ask(registry) == "Back"
    assert [request.model for request in provider.requests[6:]] == ["spare"]


def test_a_refused_call_does_not_use_up_the_probe(provider, clock):
    fail_all_but(provider, "spare")
    registry = with_fallback(limits=[Budget(calls=0, where={"user": "broke"})])
    for _ in range(3):
        registry["main"].invoke("Hi")
    clock.now += 31
    provider.script("Back")
    with pytest.raises(BudgetExceededError):
        registry["main"].invoke("Hi", {"metadata": {"user": "broke"}})
    registry["main"].invoke("Hi")
    assert provider.requests[-1].api == "anthropic"


def test_200_runs_finish_on_another_provider_when_theirs_dies_in_a_tool_loop(provider, mode, clock):
    everyone = threading.Barrier(200)

    def respond(request):
        if request.api != "anthropic":
            return Reply("Done") if request.turn == 2 else Reply(tool_calls=[("look", {"order": 2})])
        return DOWN if request.turn else Reply("Looking.", tool_calls=[("look", {"order": 1})], gate=everyone)

    provider.respond = respond
    registry = registry_of(
        [Budget(usd=100)],
        main={"model": CLAUDE, "fallbacks": ["spare"], "max_tokens": 99},
        spare={"model": GPT},
    )
    agent = create_agent(**registry.augment("main", tools=[look]).to_create_agent_kwargs())

    results = mode.together(agent, [({"messages": f"Order {number}?"},) for number in range(200)])

    assert [result["messages"][-1].text for result in results] == ["Done"] * 200
    summary = registry.summary()
    assert (summary.calls, summary.cost_usd) == (len(provider.requests), provider.bill)

    provider.requests.clear()
    provider.respond = lambda request: DOWN if request.api == "anthropic" else Reply("Done")
    clock.now += 31
    mode.together(agent, [({"messages": "Again?"},)] * 20)
    assert sum(request.api == "anthropic" for request in provider.requests) == 1


@pytest.mark.parametrize("spare", [GPT, GEMINI, GROK])
def test_with_accounting_outside_the_router_the_fallback_still_keeps_to_the_cap(provider, mode, spare):
    provider.respond = lambda request: DOWN if request.api == "anthropic" else Reply(fill=True)
    registry = registry_of(
        [Budget(usd=0.02)], main={"model": CLAUDE, "fallbacks": ["spare"]}, spare={"model": spare}
    )
    middleware = [AccountingMiddleware(registry.recorder), registry.model_router()]
    with pytest.raises(BudgetExceededError):
        mode.invoke(create_agent(registry["main"].runnable, middleware=middleware), {"messages": "Hi"})
    assert 0 < provider.bill <= 0.02
    assert registry.summary().cost_usd == provider.bill


def with_cheaper(*limits, **cheap):
    return registry_of(
        limits, main={"model": CLAUDE, "cheaper": "cheap"}, cheap={"model": GPT, "larger": "main", **cheap}
    )


def spend(registry, usd, **labels):
    with registry.recorder.spend("earlier", usd=usd, **labels):
        pass


def test_only_the_user_whose_budget_is_low_gets_the_cheaper_model(provider, ask):
    registry = with_cheaper(Budget(usd=1, per="user", name="daily"))
    spend(registry, 0.80, user="low")
    spend(registry, 0.79, user="fine")
    for user in ("fine", "low"):
        ask(registry, config={"metadata": {"user": user}})

    assert [request.api for request in provider.requests] == ["anthropic", "chat"]
    decision = registry.recorder.events()[-1].routing
    assert decision.reason == "cheaper than 'main', as the budget 'daily' is running low"
    assert decision.passed_over == (("main", "the budget 'daily' is running low"),)


def test_a_budget_that_cannot_pay_for_this_request_is_low(provider, ask):
    ask(with_cheaper(Budget(usd=0.015)))
    assert [request.api for request in provider.requests] == ["chat"]


def test_a_run_budget_moves_the_rest_of_the_run_to_the_cheaper_model(provider, mode):
    provider.script(Reply(tool_calls=[("look", {"order": 1})], input_tokens=280_000), "Done")
    registry = with_cheaper(Budget(usd=1, per="run"))
    agent = create_agent(**registry.augment("main", tools=[look]).to_create_agent_kwargs())
    for _ in range(2):
        mode.invoke(agent, {"messages": "Hi"})
    assert [request.api for request in provider.requests] == ["anthropic", "chat", "anthropic"]


@pytest.mark.parametrize(
    ("budget", "second"),
    [({}, "anthropic"), ({"per": "model"}, "chat"), ({"where": {"model": "claude-sonnet-4-6"}}, "chat")],
)
def test_a_token_budget_counts_only_if_another_model_would_spare_it(provider, budget, second):
    provider.script(Reply("Long", input_tokens=90_000), "Short")
    runtime = with_cheaper(Budget(tokens=100_000, **budget))["main"]
    runtime.invoke("Hi")
    runtime.invoke("Hi")
    assert provider.requests[1].api == second


def test_the_call_stays_when_the_cheaper_model_is_too_small_and_returns_when_it_is_down(provider, ask):
    fail_all_but(provider, "claude-sonnet-4-6")
    registry = with_cheaper(Budget(usd=10), context_window=1_000)
    spend(registry, 9)
    ask(registry, LONG)
    ask(registry)
    assert [request.api for request in provider.requests] == ["anthropic", "chat", "anthropic"]


def with_larger(**large):
    return registry_of(
        main={"model": GPT, "context_window": 1_000, "larger": "large"}, large={"model": CLAUDE, **large}
    )


def test_a_request_that_outgrows_the_window_goes_to_the_larger_model_unsent(provider, ask):
    registry = with_larger()
    ask(registry)
    ask(registry, LONG)
    assert served(registry) == [("main", "ok"), ("large", "ok")]
    assert registry.recorder.events()[1].routing.reason.startswith("larger than 'main'")


@pytest.mark.parametrize("history", [0, 40])
def test_messages_that_other_middleware_added_as_dicts_or_pairs_are_counted_and_sent(provider, history):
    @wrap_model_call
    def add(request, handler):
        added = [("system", "Be brief."), *request.messages, {"role": "user", "content": LONG}]
        return handler(request.override(messages=added))

    registry = with_larger()
    agent = create_agent(registry["main"].runnable, middleware=[add, registry.model_router()])
    agent.invoke({"messages": ["Hi"] * (history + 1)})
    assert (served(registry), provider.requests[0].system) == ([("large", "ok")], "Be brief.")


def test_the_providers_own_word_that_a_request_is_too_long_also_counts(provider, ask):
    provider.script(Reply("This model's maximum context length is 900 tokens.", status=400), "Large")
    registry = with_larger()
    assert ask(registry) == "Large"
    assert served(registry) == [("main", "error"), ("large", "ok")]


def test_the_guards_stricter_limit_also_moves_the_call(provider, mode):
    registry = with_larger()
    guard = ContextGuardMiddleware(ContextBudget(max_used_percent=10))
    mode.invoke(agent_on(registry, guard), {"messages": "word " * 300})
    assert served(registry) == [("large", "ok")]


def test_a_request_too_large_for_every_model_is_not_sent(provider, mode):
    registry = with_larger(context_window=2_000)
    with pytest.raises(ContextLimitError, match="2,000"):
        mode.invoke(registry["main"], LONG)
    with pytest.raises(ContextLimitError, match="2,000"):
        mode.invoke(create_agent(**registry.augment("main").to_create_agent_kwargs()), {"messages": LONG})
    assert provider.requests == []


def test_a_fallback_whose_window_is_too_small_is_passed_over(provider, ask):
    fail_all_but(provider, "roomy")
    registry = registry_of(
        main={"model": CLAUDE, "fallbacks": ["tight", "roomy"]},
        tight={"model": "openai:tight", "context_window": 1_000},
        roomy={"model": "openai:roomy"},
    )
    assert ask(registry, LONG) == "Spare"
    assert [key for key, _ in registry.recorder.events()[-1].routing.passed_over] == ["main", "tight"]


def test_the_guard_may_trim_a_request_to_fit_the_only_fallback(provider, mode):
    fail_all_but(provider, "tight")
    registry = registry_of(
        main={"model": CLAUDE, "fallbacks": ["tight"]},
        tight={"model": "openai:tight", "context_window": 2_000},
    )
    agent = create_agent(**registry.augment("main", on_limit="trim").to_create_agent_kwargs())
    turns = [(role, "word " * 200) for role in ("user", "assistant") * 15]
    assert mode.invoke(agent, {"messages": [*turns, ("user", "Well?")]})["messages"][-1].text == "Spare"
    assert provider.requests[-1].input_tokens < 2_000


LIMITED = {"code": "rate_limit_exceeded", "message": "Slow down."}
RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.4-mini", "output": []}


@pytest.mark.parametrize(
    ("event", "moves"),
    [
        ({"type": "response.failed", "response": RESPONSE | {"status": "failed", "error": LIMITED}}, True),
        ({"type": "error", **LIMITED}, True),
        ({"type": "error", "error": LIMITED}, True),
        ({"error": {"code": 502, "message": "Bad gateway."}}, True),
        ({"type": "error", "code": "invalid_prompt", "message": "rate_limit_exceeded: no."}, False),
    ],
)
def test_an_outage_inside_openais_stream_falls_back(provider, mode, event, moves):
    fail_all_but(provider, "spare", bodies.events(event))
    registry = with_fallback(GPT, model_kwargs={"use_responses_api": True})
    with contextlib.nullcontext() if moves else pytest.raises(ValueError, match="invalid_prompt"):
        mode.stream(registry["main"], "Hi")
    assert len(provider.requests) == 1 + moves


def test_one_model_on_two_tiers_cools_down_on_each_apart(provider, ask):
    provider.respond = lambda request: DOWN if request.body.get("service_tier") else Reply("Standard")
    flex = {"model": GPT, "model_kwargs": {"service_tier": "flex"}, "fallbacks": ["standard"]}
    registry = registry_of(main=flex, standard={"model": GPT})
    assert [ask(registry) for _ in range(5)] == ["Standard"] * 5
    assert len(provider.requests) == 5 + 3


def test_a_cached_reply_does_not_show_that_a_provider_is_up(provider):
    registry = with_fallback(GPT, cache=True)
    registry["main"].invoke("Known")
    fail_all_but(provider, "spare")
    for number in range(6):
        registry["main"].invoke(f"New {number}")
        registry["main"].invoke("Known")
    assert sum(request.model != "spare" for request in provider.requests) == 1 + 3


@pytest.mark.parametrize("link", ["fallbacks", "cheaper"])
@pytest.mark.parametrize(
    "broken", [{"model": GPT, "api_key_env": "UNSET_KEY"}, {"model": GPT}], ids=["key", "404"]
)
def test_a_stand_in_that_cannot_be_used_is_passed_over(provider, ask, caplog, link, broken):
    answers = {
        "spare": Reply("Served"),
        "claude-sonnet-4-6": DOWN if link == "fallbacks" else Reply("Served"),
    }
    provider.respond = lambda request: answers.get(request.model, Reply(status=404))
    links = {"fallbacks": ["broken", "spare"]} if link == "fallbacks" else {"cheaper": "broken"}
    limits = [Budget(usd=100, where={"user": "u"})]
    registry = registry_of(
        limits, main={"model": CLAUDE, **links}, broken=broken, spare={"model": "openai:spare"}
    )
    with registry.recorder.spend("ocr", usd=85, user="u"):
        pass
    assert ask(registry, config={"metadata": {"user": "u" if link == "cheaper" else "other"}}) == "Served"
    assert "'broken' cannot stand in" in caplog.text


def test_a_stand_in_that_cannot_be_used_does_not_keep_a_cooling_model_from_its_last_try(provider, ask):
    registry, answer = with_fallback(GPT), DOWN
    provider.respond = lambda request: Reply(status=401) if request.model == "spare" else answer
    for _ in range(3):
        with pytest.raises(ModelError, match="The server is down"):
            ask(registry)
    answer = Reply("Back")
    assert ask(registry) == "Back"


def test_a_cheaper_model_with_no_price_is_passed_over(provider, ask):
    registry = registry_of(
        [Budget(usd=100)], main={"model": CLAUDE, "cheaper": "free"}, free={"model": "openai:mine"}
    )
    with registry.recorder.spend("ocr", usd=85):
        pass
    ask(registry)
    assert ("free", "cheaper, but it has no price") in registry.recorder.events()[-1].routing.passed_over


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("required", {"type": "any"}),
        (True, {"type": "any"}),
        ("none", {"type": "none"}),
        ({"type": "function", "function": {"name": "look"}}, {"type": "tool", "name": "look"}),
    ],
)
@pytest.mark.parametrize("routed", [False, True])
def test_a_fallback_gets_the_tool_choice_in_its_own_form(provider, choice, sent, routed):
    fail_all_but(provider, "claude-sonnet-4-6")
    registry = registry_of(main={"model": GPT, "fallbacks": ["spare"]}, spare={"model": CLAUDE})
    if routed:
        forcing = wrap_model_call(lambda request, handler: handler(request.override(tool_choice=choice)))
        agent = create_agent(registry["main"].runnable, [look], middleware=[forcing, registry.model_router()])
        agent.invoke({"messages": "Hi"})
    else:
        registry["main"].bind_tools([look], tool_choice=choice).invoke("Hi")
    assert provider.requests[-1].body["tool_choice"] == sent
