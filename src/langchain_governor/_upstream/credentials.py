"""Decides which credential a request carries."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_governor._io import IO
from langchain_governor.errors import ConfigurationError

KeyFunction = Callable[[], str | Awaitable[str]]

# What a model is built with when its key comes later or it has none. Given nothing, it would look for one.
PLACEHOLDER = "no-key"
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


def clean_key(key: object, origin: str) -> str:
    """Return a key that is fit for a header. An HTTP library's own complaint would quote it."""
    key = key.strip() if isinstance(key, str) else ""
    if not key or not (key.isascii() and key.isprintable()):
        raise ConfigurationError(f"{origin} gave no API key: it must be one line of ASCII text.")
    return key


def key_in(variable: str, model: str) -> str:
    """Return the key in an environment variable."""
    if not os.environ.get(variable):
        raise ConfigurationError(f"{model} needs an API key. Set the environment variable {variable}.")
    return clean_key(os.environ[variable], variable)


def ambient_headers(prefix: str) -> set[str]:
    """Return the headers that an SDK takes from the environment, whichever server it is pointed at.

    Args:
        prefix: `OPENAI` or `ANTHROPIC`.
    """
    lines = os.environ.get(f"{prefix}_CUSTOM_HEADERS", "").split("\n")
    custom = {line.partition(":")[0].strip().lower() for line in lines if ":" in line}
    return {"openai-organization", "openai-project", *custom}


async def current_key(key: str | KeyFunction | None, io: IO) -> str | None:
    """Return the key to use now. A sync function runs off the event loop."""
    if key is None or isinstance(key, str):
        return key
    try:
        value = await io.resolve(await io.call(key))
    except Exception as error:
        raise ConfigurationError(f"The api_key function raised {type(error).__name__}.") from error
    return clean_key(value, "The api_key function")


@dataclass(frozen=True, slots=True)
class Signer:
    """Gives a request one key, or none, in place of whatever the SDK put on it.

    Attributes:
        key: The key, or a function that is asked before each request and once more after a 401.
        headers_for: Turns a key into the provider's headers.
        withheld: Other headers to take off.
    """

    key: str | KeyFunction | None = field(repr=False)
    headers_for: Callable[[str], Mapping[str, str]]
    withheld: Collection[str] = ()

    async def send(self, request: Any, send: Callable[[Any], Awaitable[Any]], io: IO) -> Any:
        """Sign an httpx or httpx2 request and send it."""
        await self._sign(request, io)
        response = await send(request)
        if response.status_code != 401 or not callable(self.key):
            return response
        if io.is_async:
            await response.aclose()
        else:
            response.close()
        await self._sign(request, io)
        return await send(request)

    async def _sign(self, request: Any, io: IO) -> None:
        key = await current_key(self.key, io)
        for name in (*_KEY_HEADERS, *self.withheld):
            request.headers.pop(name, None)
        if key is not None:
            request.headers.update(self.headers_for(key))
