import asyncio
import os
import sys

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache

from langchain_governor import ChatModelProfile, ConfigurationError, MissingExtraError
from langchain_governor._upstream.providers import build_model
from tests.support.provider import Provider, Reply


def test_settings_reach_the_wire_and_a_stream_reports_usage(provider, build, mode, model_id):
    model = build(model_id, max_tokens=77, temperature=1, timeout=30, model_kwargs={"top_p": 0.5})
    chunks = mode.stream(model, "Hi")
    (request,) = provider.requests
    settings = request.body.get("generationConfig", request.body)
    assert (request.model, request.cap) == (model_id.partition(":")[2], 77)
    assert (settings["temperature"], settings.get("top_p") or settings["topP"]) == (1, 0.5)
    assert sum(chunks[1:], chunks[0]).usage_metadata["input_tokens"] == request.input_tokens
    assert type(model).__module__.startswith(
        ("langchain_openai", "langchain_anthropic", "langchain_xai", "langchain_google")
    )


def test_the_provider_is_sent_its_own_spelling(provider, build):
    build("Anthropic/claude-sonnet-4.6").invoke("Hi")
    assert provider.requests[0].model == "claude-sonnet-4-6"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_keyword_that_the_class_lacks_is_a_field_of_the_request(provider, build):
    build("openai:gpt-4o", model_kwargs={"prompt_cache_key": "k"}).invoke("Hi")
    assert provider.requests[0].body["prompt_cache_key"] == "k"


@pytest.mark.parametrize(
    ("model", "level", "fields", "sent"),
    [
        ("openai:gpt-5.4-mini", "high", {}, {"reasoning": {"effort": "high"}}),
        ("openai:gpt-5.4-mini", "high", {"url": True}, {"reasoning_effort": "high"}),
        ("openai:gpt-5.4-mini", "minimal", {}, {"reasoning": {"effort": "low"}}),
        ("openai:gpt-5.4-mini", "max", {}, {"reasoning": {"effort": "xhigh"}}),
        ("openai:gpt-5.4-mini", False, {}, {"reasoning_effort": "none"}),
        ("openai:gpt-4o", False, {}, {"reasoning_effort": None}),
        ("openai:gpt-5.4-mini-2026-03-17", "max", {}, {"reasoning": {"effort": "xhigh"}}),
        ("openai:gpt-5-mini", False, {}, {"reasoning_effort": "minimal"}),
        ("openai:o3", "max", {}, {"reasoning": {"effort": "high"}}),
        ("xai:grok-3-mini", "medium", {}, {"reasoning_effort": "low"}),
        ("xai:grok-4.5", False, {}, {"reasoning_effort": "low"}),
        ("openai-compatible:gpt-4o", "low", {}, {"reasoning_effort": "low"}),
        ("xai:grok-4.3", "low", {}, {"reasoning_effort": "low"}),
        (
            "anthropic:claude-sonnet-4-6",
            "xhigh",
            {"temperature": 0.2},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}, "temperature": None},
        ),
        ("anthropic:claude-sonnet-4-6", "none", {}, {"thinking": {"type": "disabled"}}),
        ("anthropic:claude-fable-5", "none", {}, {"output_config": {"effort": "low"}}),
        ("anthropic:claude-haiku-4-5", "low", {}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            "anthropic:claude-sonnet-4-5-20250929",
            "high",
            {"max_tokens": 6000},
            {"thinking": {"type": "enabled", "budget_tokens": 3000}, "max_tokens": 6000},
        ),
        ("anthropic:claude-sonnet-4-20250514", "high", {}, {"max_tokens": 16_384 + 4096}),
        ("google:gemini-3.5-flash", "high", {}, {"thinkinglevel": "HIGH"}),
        ("google:gemini-3.1-pro-preview", "none", {}, {"thinkinglevel": "LOW"}),
        ("google:gemini-2.5-flash", "low", {}, {"thinkingbudget": 2048}),
        ("google:gemini-2.5-pro", "none", {}, {"thinkingbudget": 128}),
    ],
)
def test_reasoning_becomes_the_providers_own_setting(provider, build, model, level, fields, sent):
    build(model, reasoning=level, **fields).invoke("Hi")
    body = provider.requests[0].body
    if model.startswith("google"):  # Its API takes either camel or snake case.
        body = {k.replace("_", "").lower(): v for k, v in body["generationConfig"]["thinkingConfig"].items()}
    assert {key: body.get(key) for key in sent} == sent


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        ("openai:gpt-4o", {"reasoning": "high"}, "does not reason"),
        ("xai:grok-4", {"reasoning": "high"}, "takes no reasoning level"),
        ("anthropic:claude-haiku-4-5", {"reasoning": "low", "max_tokens": 500}, "Raise max_tokens"),
        ("openai:gpt-4o", {"model_kwargs": {"n": 0}}, "n must be at least 1"),
        ("google:gemini-2.5-pro", {"url": True, "model_kwargs": {"vertexai": True}}, "takes no base_url"),
        ("google:gemini-2.5-pro", {"options": {"http_client": object()}}, "no HTTP client"),
        ("bedrock:some-model", {"url": True}, "cannot safely be given a base_url"),
        ("groq:some-model", {"options": {"api_key": str}}, "no key function"),
        ("openai:gpt-4o", {"options": {"api_key": "sk-Planted"}}, "must be a function"),
        ("openai:gpt-4o", {"options": {"http_client": "http://proxy"}}, "httpx"),
        ("anthropic:claude-haiku-4-5", {"options": {"http_async_client": object()}}, "httpx"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(build, model, fields, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        build(model, **fields)
    assert "Planted" not in str(caught.value)
    assert "test-openai-key" not in str(caught.value)


@pytest.mark.parametrize("seller", ["openai", "anthropic", "xai", "google"])
def test_a_missing_key_names_its_variable(seller):
    with pytest.raises(ConfigurationError, match=f"{seller.upper()}_API_KEY"):
        build_model(ChatModelProfile(model=f"{seller}:any"))


def test_a_missing_named_key_does_not_fall_back_on_the_usual_one(build):
    with pytest.raises(ConfigurationError, match="TENANT_KEY"):
        build("openai:gpt-4o", api_key_env="TENANT_KEY")


@pytest.mark.parametrize(
    ("model", "module", "message"),
    [
        ("xai:grok-4", "langchain_xai", r"langchain-governor\[xai\]"),
        ("groq:any", "langchain_groq", "langchain-groq"),
    ],
)
def test_a_missing_package_is_named(build, monkeypatch, model, module, message):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=message):
        build(model)


def test_another_provider_is_built_by_init_chat_model_and_gets_no_ambient_key(provider, build, monkeypatch):
    for name in ("LANGSMITH_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, "planted")
    build("langsmith:vendor/model", url=True, max_tokens=9).invoke("Hi")
    (request,) = provider.requests
    assert (request.model, request.cap, request.key) == ("vendor/model", 9, None)
    assert "planted" not in repr(request)


@pytest.mark.parametrize(("retries", "sdk_retries", "requests"), [(1, True, 2), (1, False, 1), (0, True, 1)])
@pytest.mark.parametrize("model", ["openai:gpt-4o", "anthropic:claude-haiku-4-5", "google:gemini-2.5-pro"])
def test_max_retries_means_the_same_everywhere(provider, build, model, retries, sdk_retries, requests):
    provider.script(Reply(status=503, headers={"retry-after-ms": "1"}))
    with pytest.raises(Exception, match="503"):
        build(model, max_retries=retries, options={"sdk_retries": sdk_retries}).invoke("Hi")
    assert len(provider.requests) == requests


def test_the_profiles_window_is_the_models(build):
    assert build("openai:gpt-4o", context_window=5000).profile["max_input_tokens"] == 5000
    assert build("openai-compatible:gpt-4o").profile is None


def test_tenants_share_a_connection_but_no_key_or_cookie(provider, build, mode, model_id, monkeypatch):
    connections = set()

    def respond(request):
        connections.update(provider._connections)
        return Reply("OK", headers={"set-cookie": f"session={request.body}".replace(" ", "")[:40]})

    provider.respond = respond
    for n in range(4):
        monkeypatch.setenv("TENANT_KEY", f"key-{n}")
        mode.invoke(build(model_id, api_key_env="TENANT_KEY", max_tokens=10 + n), "Hi")
    assert [r.key or r.headers["api-key"] for r in provider.requests] == [f"key-{n}" for n in range(4)]
    assert not any("cookie" in request.headers for request in provider.requests)
    assert len(connections) == 1


def test_a_model_works_in_one_event_loop_after_another(build, model_id):
    model = build(model_id)
    assert [asyncio.run(model.ainvoke("Hi")).text for _ in range(3)] == ["OK"] * 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_opens_its_own_connection(provider, build):
    model, connections = build("openai:gpt-4o"), set()
    provider.respond = lambda _: connections.update(provider._connections) or "OK"
    model.invoke("Hi")
    if not (child := os.fork()):
        try:
            model.invoke("Hi")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert len(connections) == 2


@pytest.mark.parametrize("variable", ["http_proxy", "OPENAI_PROXY"])
def test_a_proxy_in_the_environment_is_used(provider, build, mode, monkeypatch, variable):
    with Provider() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        mode.invoke(build("openai:gpt-4o"), "Hi")
    assert ([request.path for request in proxy.requests], provider.requests) == (
        [f"{provider.url}/v1/chat/completions"],
        [],
    )


def test_cache_true_needs_no_set_up(provider, build, mode, model_id):
    model = build(model_id, cache=True)
    assert [mode.invoke(model, "Hi").text for _ in range(2)] == ["OK", "OK"]
    assert len(provider.requests) == 1


@pytest.fixture(params=["given", "global"])
def cache_field(request):
    if request.param == "given":
        yield InMemoryCache()
        return
    set_llm_cache(InMemoryCache())
    yield None
    set_llm_cache(None)


def test_a_cached_reply_reaches_only_its_own_tenant(provider, build, mode, cache_field, model_id):
    tenant = "a"
    provider.respond = lambda _: f"For {tenant}"
    tenants = {"by scope": {"cache_scope": lambda: tenant}, "by key": {"api_key": lambda: f"key-{tenant}"}}
    for options in tenants.values():
        replies = []
        for tenant in "abab":  # noqa: B007
            replies.append(mode.invoke(build(model_id, cache=cache_field, options=options), "Hi").text)
        assert replies == ["For a", "For b"] * 2
    assert len(provider.requests) == 4


def test_a_global_cache_set_later_does_not_mix_tenants(provider, build, monkeypatch):
    models = [build("openai:gpt-4o", options={"api_key": lambda key=key: key}) for key in "ab"]
    set_llm_cache(InMemoryCache())
    try:
        for model in models:
            model.invoke("Hi")
    finally:
        set_llm_cache(None)
    assert [request.key for request in provider.requests] == ["a", "b"]
