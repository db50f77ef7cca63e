"""Builds the provider's own LangChain model from a profile."""

from collections.abc import Callable
from contextvars import Context
from copy import deepcopy
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import ValidationError

from langchain_governor._settings import describe
from langchain_governor._upstream.credentials import KeyFunction, key_in
from langchain_governor._upstream.providers_cache import scoped_cache
from langchain_governor._upstream.providers_direct import DIRECT, build_direct
from langchain_governor._upstream.providers_other import build_other
from langchain_governor._upstream.providers_reasoning import fit_reasoning, with_reasoning
from langchain_governor._upstream.shape import Shape, shape_of_call
from langchain_governor._upstream.windows import imported_profile
from langchain_governor.errors import ConfigurationError, GovernorError
from langchain_governor.models import catalog
from langchain_governor.models.ids import CODEX, COMPATIBLE
from langchain_governor.models.profile import ChatModelProfile
from langchain_governor.models.target import Target


def build_model(
    profile: ChatModelProfile,
    *,
    api_key: KeyFunction | None = None,
    http_client: Any = None,
    http_async_client: Any = None,
    cache: object = None,
    cache_scope: Callable[[], str] | None = None,
    sdk_retries: bool = True,
) -> BaseChatModel:
    """Build a profile's model. This reads its key, and opens no connection.

    Args:
        profile: The model and its settings.
        api_key: A function, sync or async, that gives the key before each request and again after a 401.
        http_client: An httpx or httpx2 client for sync calls, in place of the shared connection pool.
        http_async_client: The same for async calls.
        cache: A LangChain cache, for a profile that does not set `cache` to one or to `False`.
        cache_scope: Names the tenant of the current call. Cached replies are kept apart by it, by the key
            and by the profile.
        sdk_retries: False to stop the provider's SDK from retrying, so that every attempt is seen.

    Raises:
        ConfigurationError: A key is missing, or the provider cannot take a setting.
        MissingExtraError: The provider's package is not installed.
    """
    if api_key is not None and not callable(api_key):
        raise ConfigurationError(
            "api_key must be a function that returns the key. For a fixed key, set the profile's api_key_env."
        )
    fixed_key = key_in(profile.api_key_env, profile.model) if profile.api_key_env and not api_key else None
    key = api_key or fixed_key
    keywords = deepcopy(_keywords(profile, sdk_retries))
    chosen_cache = cache if cache is not None and profile.cache in (None, True) else profile.cache
    keywords["cache"] = scoped_cache(chosen_cache, profile, key, cache_scope)
    # An empty context, or the model would keep the `langsmith_gateway` key of whoever used it first.
    run = Context().run
    try:
        if profile.provider in DIRECT:
            model = run(build_direct, profile, keywords, key, http_client, http_async_client)
        elif api_key or http_client or http_async_client:
            raise ConfigurationError(
                f"{profile.provider} takes no key function or HTTP client. Use {COMPATIBLE} with a base_url."
            )
        else:
            model = run(build_other, profile, keywords, fixed_key)
    except GovernorError:
        raise
    except ValidationError as error:  # Its own text would quote the keywords, and so the key.
        raise ConfigurationError(f"{profile.model} cannot be built: {describe(error, ())}") from None
    except Exception as error:  # Each SDK has its own class for a missing key or a bad client.
        raise ConfigurationError(f"{profile.model} cannot be built: {error}") from error
    if profile.provider == COMPATIBLE:  # What LangChain knows under that name is about OpenAI's model.
        model.profile = None
    fit_reasoning(model, profile)
    if profile.context_window:  # Summarisers read it there.
        model.profile = {**(model.profile or {}), "max_input_tokens": profile.context_window}
    return model


def profile_shape(profile: ChatModelProfile) -> Shape:
    """Return what counting and pricing need to know of a profile, with no key and no client."""
    keywords = _keywords(profile, sdk_retries=True)
    reported = "openai" if profile.provider in (COMPATIBLE, CODEX) else profile.provider
    fields = {"use_responses_api": True} if profile.provider == CODEX else keywords
    shape = shape_of_call(keywords, {"ls_provider": reported}, fields)
    shape.target = shape.target._replace(provider=profile.provider)
    return shape


def profile_window(profile: ChatModelProfile) -> int | None:
    """Return a profile's context window, with no key: its own, its package's or the catalog's."""
    if isinstance(window := profile.context_window or profile.model_kwargs.get("num_ctx"), int):
        return window
    target = Target(profile.provider, profile.name)
    return imported_profile(target).get("max_input_tokens") or catalog.context_window(target)


def _keywords(profile: ChatModelProfile, sdk_retries: bool) -> dict[str, Any]:
    retries = profile.max_retries if sdk_retries else 0
    if retries is not None and profile.provider in ("google", "mistralai"):
        retries += 1  # These count attempts.
    keywords = {
        "model": profile.name,
        "temperature": profile.temperature,
        "num_predict" if profile.provider == "ollama" else "max_tokens": profile.max_tokens,
        "num_ctx": profile.context_window if profile.provider == "ollama" else None,
        "timeout": profile.timeout,
        "max_retries": retries,
        **with_reasoning(profile),
    }
    return {name: value for name, value in keywords.items() if value is not None}
