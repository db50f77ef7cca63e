"""The keys and HTTP clients that code gives a registry, since a file cannot hold them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from langchain_governor._settings import signature_of
from langchain_governor.errors import ConfigurationError, suggest
from langchain_governor.models.ids import CODEX, COMPATIBLE

Key = str | Awaitable[str]
KeyFunction = Callable[[], Key] | Callable[[Mapping[str, str]], Key]

_TAKE_A_CLIENT = ("openai", "azure_openai", "xai", COMPATIBLE, CODEX)


class Credentials:
    """Key functions by profile key, and the HTTP clients for the profiles that speak OpenAI's protocol."""

    def __init__(
        self, api_keys: Mapping[str, KeyFunction] | None, http_client: Any, http_async_client: Any
    ) -> None:
        if not isinstance(api_keys, Mapping | None):
            raise ConfigurationError("api_keys must be a dict of functions, such as {'writer': get_key}.")
        self.key_functions = {key: _of_tenant(key, function) for key, function in (api_keys or {}).items()}
        self._clients = {"http_client": http_client, "http_async_client": http_async_client}

    def check_keys(self, known: Collection[str]) -> None:
        """Raise if a key function names no profile, for that profile would send the provider's usual key."""
        for key in self.key_functions.keys() - known:
            raise ConfigurationError(f"api_keys: no profile has the key {key!r}. {suggest(key, known)}")

    def clients_for(self, provider: str) -> Mapping[str, Any]:
        """Return the HTTP clients as `build_model` takes them."""
        return self._clients if provider in _TAKE_A_CLIENT else {}


def _of_tenant(key: str, function: Callable[..., Key]) -> Callable[[Mapping[str, str]], Key]:
    if not callable(function):
        raise ConfigurationError(f"api_keys[{key!r}] must be a function. For a fixed key, set api_key_env.")
    try:
        signature_of(function).bind({})
    except TypeError, ValueError:
        return lambda _: function()
    return function
