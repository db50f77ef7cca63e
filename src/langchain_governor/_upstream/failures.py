"""Tells a provider's outage from other failures, and whether any of a failed reply had been streamed."""

import re
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import (
    ModelAuthenticationError,
    ModelError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from langchain_governor._upstream.chunks import is_blank
from langchain_governor._upstream.status import causes_of, status_of
from langchain_governor._upstream.usage import read_result
from langchain_governor.errors import GovernorError

# By name, because each SDK brings its own HTTP library and errors in mid-stream come through unwrapped.
_TRANSPORT_ERRORS = frozenset(
    (
        "TimeoutException",
        "NetworkError",
        "RemoteProtocolError",
        "APIConnectionError",
        "ClientConnectionError",
        "ConnectionError",
        "HTTPClientError",
        "Timeout",
    )
)
# Anthropic reports these inside a stream whose status was 200.
_STREAM_ERRORS = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")
_STREAM_CODES = (
    "rate_limit_exceeded",
    "server_error",
    "server_is_overloaded",
    "408",
    "429",
    "500",
    "502",
    "503",
    "504",
)
_CODE = re.compile(r"(?:ResponseError\(code=')?([a-z_]+)[':]")


def is_outage(error: BaseException) -> bool:
    """Return whether the error is a timeout, a 429, a 5xx or a failed connection."""
    chain = causes_of(error)
    # The SDKs report a key function's failure as a connection error, and Gemini's package hides a status.
    return not any(isinstance(each, GovernorError) for each in chain) and any(map(_says_outage, chain))


def _says_outage(error: BaseException) -> bool:
    if isinstance(error, ModelError):
        return error.is_retryable
    if isinstance(error, TimeoutError):
        return True
    if any(cls.__name__ in _TRANSPORT_ERRORS for cls in type(error).__mro__):
        return True
    if (status := status_of(error) or 0) >= 400:
        return status in (408, 429) or status >= 500
    # In a stream, `langchain-openai` gives the code only as the start of a message.
    code = _CODE.match(str(error)) if type(error) is ValueError else None
    if str(code[1] if code else getattr(error, "code", None)).startswith(_STREAM_CODES):
        return True
    body = getattr(error, "body", None)
    detail = body.get("error") if isinstance(body, dict) else None
    return isinstance(detail, dict) and detail.get("type") in _STREAM_ERRORS


def is_unusable(error: BaseException) -> bool:
    """Return whether the provider has no such model, or none for this key."""
    unusable = ModelNotFoundError | ModelAuthenticationError | ModelPermissionDeniedError
    return isinstance(error, unusable) or status_of(error) in (401, 403, 404)


def shows_something(chunk: BaseMessage) -> bool:
    """Return whether a chunk is part of the reply, and not the opening of a stream or of hidden reasoning."""
    content = chunk.content
    if isinstance(content, list):
        content = [block for block in content if not is_blank(block)]
    return bool(
        content or getattr(chunk, "tool_calls", None) or chunk.additional_kwargs.get("reasoning_content")
    )


@dataclass(slots=True)
class Attempt:
    """What a watched model did during one attempt.

    Attributes:
        streamed: Part of the reply went out to whoever was listening.
        failed: The model itself failed, rather than the middleware around it.
        cached: The reply came from a cache, and so says nothing of the provider.
    """

    streamed: bool = False
    failed: bool = False
    cached: bool = False


attempt: ContextVar[Attempt | None] = ContextVar("governor_attempt", default=None)


class _Watcher(BaseCallbackHandler):
    run_inline = True

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Defined so that LangChain does not render the messages as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if (current := attempt.get()) and not current.streamed:
            current.streamed = shows_something(chunk.message) if chunk else bool(token)

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        if (current := attempt.get()) and event.get("event") == "content-block-delta":
            current.streamed = True

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if (current := attempt.get()) and response.llm_output is None:
            current.cached = read_result(response).cached

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        if current := attempt.get():
            current.failed = True


_WATCHER = _Watcher()


def watched(model: BaseChatModel) -> BaseChatModel:
    """Return a copy of a model that `build_model` made, which reports to the current `attempt`."""
    handlers = model.callbacks if isinstance(model.callbacks, list) else []
    return model.model_copy(update={"callbacks": [*handlers, _WATCHER]})
