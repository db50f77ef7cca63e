import base64
import itertools
import json
import logging
import threading
import traceback

import httpx
import httpx2
import pytest
import vcr

from langchain_governor import LLM, Budget, ChatModelProfile, ConfigurationError, UsageRecorder
from langchain_governor._upstream.providers import build_model
from langchain_governor._upstream.usage import read_error
from tests.support.provider import Provider, Reply

AMBIENT = [
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "XAI_API_KEY"),
    *(
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "GOOGLE_API_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_CLOUD_PROJECT",
    ),
    *("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "LANGSMITH_GATEWAY_API_KEY"),
]


def key_of(request):
    return request.key or request.headers.get("api-key")


def clients(library, **options):
    return {"http_client": library.Client(**options), "http_async_client": library.AsyncClient(**options)}


@pytest.mark.parametrize("key", [None, "its-own"])
def test_no_credential_of_the_environment_goes_to_a_base_url(
    provider, build, mode, model_id, monkeypatch, key
):
    for name in AMBIENT:
        monkeypatch.setenv(name, "planted")
    for sdk in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "X-Gateway: planted\nAuthorization: Bearer planted")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("ITS_KEY", "its-own\r\n")
    mode.invoke(build(model_id, url=True, api_key_env=key and "ITS_KEY"), "Hi")
    (request,) = provider.requests
    assert key_of(request) == key
    assert "planted" not in repr(request)


@pytest.mark.parametrize("seller", ["openai", "anthropic", "xai", "google"])
def test_the_usual_key_goes_to_its_own_provider(provider, build, seller):
    build(f"{seller}:any").invoke("Hi")
    assert provider.requests[0].key == f"test-{seller}-key"


def test_xai_is_not_told_the_openai_account(provider, build, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "planted")
    build("xai:grok-4").invoke("Hi")
    assert "planted" not in repr(provider.requests)


def test_a_key_does_not_follow_a_redirect(provider, build, mode):
    with Provider() as elsewhere:
        provider.script(Reply(status=307, headers={"location": f"{elsewhere.url}/v1/messages"}))
        mode.together(
            build("anthropic:claude-haiku-4-5", url=True, options={"api_key": lambda: "k"}), [("Hi",)]
        )
    assert (len(provider.requests), elsewhere.requests) == (1, [])


@pytest.fixture(params=["def", "async def"])
def next_key(request):
    numbers = itertools.count(1)

    async def later():
        return f"key-{next(numbers)}"

    return later if request.param == "async def" else lambda: f"key-{next(numbers)}"


def test_a_key_function_is_asked_for_each_request_and_again_after_a_401(
    provider, build, mode, model_id, next_key
):
    provider.script("One", Reply(status=401), "Two")
    model = build(model_id, options={"api_key": next_key})
    assert mode.invoke(model, "Hi").text == "One"
    assert "".join(chunk.text for chunk in mode.stream(model, "Hi")) == "Two"
    assert list(map(key_of, provider.requests)) == ["key-1", "key-2", "key-3"]


@pytest.mark.parametrize(("options", "requests"), [({"api_key": lambda: "k"}, 2), ({}, 1)])
def test_a_401_that_stays_reaches_the_caller(provider, build, mode, model_id, options, requests):
    provider.script(Reply(status=401))
    with pytest.raises(Exception, match="401"):
        mode.invoke(build(model_id, options=options), "Hi")
    assert len(provider.requests) == requests


def test_a_sync_key_function_does_not_block_the_event_loop(build, runner):
    threads = []
    model = build(
        "openai:gpt-4o", options={"api_key": lambda: threads.append(threading.current_thread()) or "k"}
    )
    runner.run(model.ainvoke("Hi"))
    assert threads != [threading.current_thread()] and len(threads) == 1


@pytest.mark.parametrize("function", [lambda: None, lambda: "planted\nkey", lambda: 1 / 0])
def test_a_key_function_that_fails_is_named_and_costs_nothing(provider, build, mode, model_id, function):
    (error,) = mode.together(build(model_id, options={"api_key": function}), [("Hi",)])
    assert read_error(error, None).rejected
    assert provider.requests == []
    if model_id.startswith("anthropic"):  # Its SDK wraps whatever a transport raises, and LangChain that.
        error = error.__cause__.__cause__
    assert isinstance(error, ConfigurationError)
    assert "api_key function" in str(error)
    assert "planted" not in str(error)


@pytest.mark.parametrize("options", [{}, {"api_key": lambda: "".join(["plan", "ted"])}])
def test_a_key_is_in_no_repr_log_or_error(provider, build, mode, model_id, monkeypatch, caplog, options):
    monkeypatch.setenv("ITS_KEY", "planted")
    caplog.set_level(logging.DEBUG)
    provider.script(Reply(status=401))
    model = build(model_id, api_key_env="ITS_KEY", cache=True, options=options)
    (error,) = mode.together(model, [("Hi",)])
    assert key_of(provider.requests[0]) == "planted"
    assert "planted" not in repr(model) + repr(model.to_json()) + caplog.text + "".join(
        traceback.format_exception(error)
    )


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("model", ["openai:gpt-4o", "xai:grok-4", "openai-compatible:any"])
def test_tenants_can_share_the_users_http_client(provider, build, mode, library, model):
    shared = clients(library, headers={"x-mine": "yes"})
    provider.script(Reply(status=401), "OK")
    for key in "ab":
        mode.stream(build(model, options=shared | {"api_key": lambda key=key: key}), "Hi")
    assert [(r.key, r.headers["x-mine"]) for r in provider.requests] == [
        ("a", "yes"),
        ("a", "yes"),
        ("b", "yes"),
    ]
    assert not any("send" in vars(client) or client.is_closed for client in shared.values())


@pytest.mark.parametrize("stream", [False, True])
def test_record_and_replay_with_no_key_in_the_recording(mode, tmp_path, stream):
    cassette = tmp_path / "reply.yaml"

    def ask(url, record_mode):
        profile = ChatModelProfile(model="openai-compatible:any", base_url=f"{url}/v1")
        with vcr.use_cassette(cassette, record_mode=record_mode, filter_headers=["authorization"]):
            model = build_model(profile, api_key=lambda: "planted", sdk_retries=False, **clients(httpx2))
            return (
                "".join(c.text for c in mode.stream(model, "Hi")) if stream else mode.invoke(model, "Hi").text
            )

    with Provider() as server:
        server.script("From the server")
        assert ask(server.url, "once") == "From the server"
    assert ask(server.url, "none") == "From the server"
    assert [request.key for request in server.requests] == ["planted"]
    assert "planted" not in cassette.read_text()


def token(account):
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": account}})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


def test_the_codex_envelope(provider, build, mode):
    tokens = iter([token("old"), token("new")])
    provider.script(Reply(status=401), "OK")
    model = build("openai-codex:gpt-5.4", temperature=1, options={"api_key": lambda: next(tokens)})
    reply = mode.invoke(model, [("system", "Be brief."), ("user", "Hi")], max_completion_tokens=5)
    request = provider.requests[-1]
    assert (request.path, request.key) == ("/v1/responses", token("new"))
    assert (request.headers["chatgpt-account-id"], request.headers["originator"]) == ("new", "langchain")
    assert [(item["role"], item["content"]) for item in request.body.pop("input")] == [
        ("developer", "Be brief."),
        ("user", "Hi"),
    ]
    assert request.body == {"model": "gpt-5.4", "stream": True, "store": False}
    assert reply.usage_metadata["output_tokens"] == 1


def test_codex_counts_tokens_and_has_no_price(provider, mode):
    recorder = UsageRecorder(limits=[Budget(tokens=10_000)])
    profile = ChatModelProfile(model="openai-codex:gpt-5.4", base_url=f"{provider.url}/v1")
    provider.script(Reply("OK", input_tokens=10, output_tokens=3))
    mode.invoke(LLM(profile, recorder=recorder, api_key=lambda: token("mine")), "Hi")
    (event,) = recorder.events()
    assert (event.provider, event.output_tokens, event.cost_usd) == ("openai-codex", 3, None)
    assert (provider.requests[0].cap, recorder.status()[0].spent) == (None, 13)


def test_codex_never_takes_the_api_key(build):
    with pytest.raises(ConfigurationError, match="OAuth token"):
        build("openai-codex:gpt-5.4")
