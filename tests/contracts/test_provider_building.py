"""What `_upstream/providers*.py` and `_upstream/codex.py` assume of the provider packages."""

import httpx2
import pytest
from langchain.chat_models.base import _BUILTIN_PROVIDERS
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models import codex as upstream_codex

from langchain_governor import ChatModelProfile
from langchain_governor._upstream import codex
from langchain_governor._upstream.providers import build_model
from langchain_governor.models.ids import PROVIDERS, canonical_provider
from tests.support.provider import Reply


def test_we_know_every_provider_that_init_chat_model_knows():
    assert set(map(canonical_provider, _BUILTIN_PROVIDERS)) <= PROVIDERS


def test_a_base_url_is_sent_the_environments_credentials(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: ambient")
    ChatOpenAI(base_url=f"{provider.url}/v1").invoke("Hi")
    sent = {name for name, value in provider.requests[0].headers.items() if "ambient" in value}
    assert sent == {"authorization", "openai-organization", "x-gateway"}


def test_an_http_client_turns_stream_usage_off_but_not_in_a_built_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    stock, built = ChatOpenAI(), build_model(ChatModelProfile(model="openai:gpt-4o"))
    assert (stock.stream_usage, ChatOpenAI(http_client=httpx2.Client()).stream_usage) == (True, None)
    assert built.stream_usage
    assert (
        getattr(built, "_requires_finish_signal", bool)() == getattr(stock, "_requires_finish_signal", bool)()
    )


def test_a_cache_key_says_nothing_of_the_api_key(provider):
    cache = InMemoryCache()
    for key in "ab":
        provider.model(api_key=key, cache=cache).invoke("Hi")
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("api", "requests"), [("openai", 2), ("gemini", 1)])
def test_geminis_max_retries_counts_attempts(provider, api, requests):
    provider.script(Reply(status=503, headers={"retry-after-ms": "1"}))
    with pytest.raises(Exception, match="503"):
        provider.model(api, max_retries=1).invoke("Hi")
    assert len(provider.requests) == requests


def test_our_codex_envelope_is_that_of_langchains_private_class():
    assert (codex.BASE_URL, codex.REQUIRED) == (
        upstream_codex.CHATGPT_CODEX_BASE_URL,
        upstream_codex._FORCED_VALUES,
    )
    assert upstream_codex.ACCOUNT_ID_HEADER == "ChatGPT-Account-Id"
    assert codex.codex_headers("token")[upstream_codex.ORIGINATOR_HEADER] == upstream_codex.ORIGINATOR_VALUE
