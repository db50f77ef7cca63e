"""Builds the models of the other providers that `init_chat_model` knows."""

import math
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from langchain_governor._upstream.credentials import PLACEHOLDER
from langchain_governor._upstream.providers_direct import DIRECT, connect, foreign_signer
from langchain_governor.errors import ConfigurationError, MissingExtraError
from langchain_governor.models.ids import COMPATIBLE
from langchain_governor.models.profile import ChatModelProfile

# These sign with whatever cloud credentials they find, which no keyword switches off.
_FINDS_CREDENTIALS = ("anthropic_bedrock", "azure_ai", "bedrock", "google_", "huggingface", "ibm", "litellm")
_TIMEOUT_NAMES = {"cohere": "timeout_seconds", "litellm": "request_timeout"}
# The providers whose class has turned out to be built on `ChatOpenAI`'s base.
_on_openai_sdk: set[str] = set()


def build_other(profile: ChatModelProfile, keywords: dict[str, Any], key: str | None) -> BaseChatModel:
    """Build a model through `init_chat_model`, adding to `keywords`."""
    if profile.provider == "cohere" and "max_tokens" in keywords:
        raise ConfigurationError(
            "Cohere's class ignores max_tokens. Remove it from the profile, and pass it to the call instead."
        )
    if profile.base_url:
        if profile.provider.startswith(_FINDS_CREDENTIALS):
            raise _unsafe_url(profile)
        keywords["base_url"], key = profile.base_url, key or PLACEHOLDER
    if key and profile.provider == "ollama":  # Without the header, its client sends OLLAMA_API_KEY.
        keywords.setdefault("client_kwargs", {}).setdefault("headers", {})["authorization"] = f"Bearer {key}"
    elif key and profile.provider == "anthropic_bedrock":
        raise ConfigurationError(
            "anthropic_bedrock signs with AWS credentials, and would ignore api_key_env. "
            "Remove it, or use bedrock_converse."
        )
    elif key:
        keywords["bedrock_api_key" if profile.provider == "bedrock_mantle_anthropic" else "api_key"] = (
            SecretStr(key)
        )
    if profile.timeout:
        _respell_timeout(profile.provider, keywords)
    if profile.provider not in _on_openai_sdk:
        model = _init(profile, keywords)
        if "root_async_client" in type(model).model_fields:
            _on_openai_sdk.add(profile.provider)
    if profile.provider in _on_openai_sdk:  # That SDK would add the OpenAI account's headers.
        openai = DIRECT[COMPATIBLE]
        sent = None if key == PLACEHOLDER else key
        signer = foreign_signer(openai, keywords, sent, openai.headers_for) if key else None
        connect(openai, keywords, signer, None, None)
        model = _init(profile, keywords)
    if profile.provider == "openrouter" and keywords.get("max_retries") == 0:
        vars(model)["client"].sdk_configuration.retry_config = None  # Left unset, it retries for an hour.
    values = list(vars(model).values())
    # A class that knows its URL by another keyword would ignore ours, and call its own provider.
    if profile.base_url and not any(
        isinstance(v, str) and v.startswith(profile.base_url.rstrip("/")) for v in values
    ):
        raise _unsafe_url(profile)
    return model


def _respell_timeout(provider: str, keywords: dict[str, Any]) -> None:
    if provider == "openrouter":
        keywords["timeout"] = math.ceil(keywords["timeout"] * 1000)
    elif provider in ("bedrock", "bedrock_converse", "mistralai"):
        keywords["timeout"] = math.ceil(keywords["timeout"])
    elif provider in _TIMEOUT_NAMES:
        keywords.setdefault(_TIMEOUT_NAMES[provider], keywords.pop("timeout"))
    elif provider == "ollama":
        keywords.setdefault("client_kwargs", {}).setdefault("timeout", keywords.pop("timeout"))


def _init(profile: ChatModelProfile, keywords: dict[str, Any]) -> BaseChatModel:
    try:
        model: BaseChatModel = init_chat_model(model_provider=profile.provider, **keywords)
    except ImportError as error:
        raise MissingExtraError(str(error)) from error
    return model


def _unsafe_url(profile: ChatModelProfile) -> ConfigurationError:
    return ConfigurationError(
        f"{profile.provider} cannot safely be given a base_url. Use {COMPATIBLE}, "
        "or set the address in the provider's own environment variable."
    )
