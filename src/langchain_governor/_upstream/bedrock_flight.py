"""Follows an async call to Bedrock on its thread, which a cancellation does not stop.

The package has no async client. LangChain queues its sync call for an executor, and drops the result of one
that was cancelled. botocore's events tell whether it was sent, and what it used.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from langchain_governor._upstream.answers import starting_model
from langchain_governor._upstream.bedrock import CONVERSE, INVOKE
from langchain_governor._upstream.per_model import Params
from langchain_governor._upstream.status import causes_of, was_rejected
from langchain_governor._upstream.usage import Reading
from langchain_governor.models.tokens import TokenUsage

# Each count's name in Converse's usage, and in InvokeModel's headers.
_COUNTS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadInputTokens": "cache-read-input",
    "cacheWriteInputTokens": "cache-write-input",
}

# The executor's thread gets a copy of the caller's context.
_current: ContextVar[Flight | None] = ContextVar("governor_flight", default=None)


class Flight:
    """What has become of one request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._operation: str | None = None
        self._request: object = None  # A later call from the same context finds this flight too.
        self._reading: Reading | None = None
        self._listener: Callable[[Reading], object] | None = None

    def follow(self, listener: Callable[[Reading], object]) -> bool:
        """Tell `listener` the outcome, now or from the thread. Return false for a stream, which does stop."""
        with self._lock:
            if self._operation is None:
                self._reading = Reading(rejected=True)
            elif self._operation.endswith("Stream"):
                return False
            if (reading := self._reading) is None:
                self._listener = listener
        if reading:
            listener(reading)
        return True

    def _depart(self, request: object, operation: str) -> None:
        with self._lock:
            if self._operation is None:
                self._request, self._operation = request, operation

    def _land(self, request: object, reading: Reading) -> None:
        if request is not self._request:
            return
        with self._lock:
            self._request, self._reading = None, reading
            listener, self._listener = self._listener, None
        if listener:
            listener(reading)


def starting_flight(params: Params) -> Flight | None:
    """Return the flight of the async call that is starting, if it is one of these."""
    if params.get("_type") not in (CONVERSE, INVOKE):
        return None
    client = getattr(starting_model(), "client", None)
    if not type(client).__module__.startswith("botocore."):
        return None
    for event, hook in (("before-call", _sending), ("after-call", _answered), ("after-call-error", _failed)):
        client.meta.events.register(event, hook, unique_id=f"governor-{event}")  # type: ignore[union-attr]
    _current.set(flight := Flight())
    return flight


def _sending(model: Any, context: object, **_: Any) -> None:
    if flight := _current.get():
        flight._depart(context, model.name)


def _answered(http_response: Any, parsed: Params, context: object, **_: Any) -> None:
    if flight := _current.get():
        usage, headers = parsed.get("usage") or {}, http_response.headers
        fresh, output, reads, writes = (
            int(usage.get(key) or headers.get(f"x-amzn-bedrock-{header}-token-count") or 0)
            for key, header in _COUNTS.items()
        )
        used = TokenUsage(fresh + reads + writes, output, cache_read_tokens=reads, cache_write_tokens=writes)
        flight._land(
            context, Reading(used if used.input_tokens else None, rejected=http_response.status_code >= 300)
        )


def _failed(exception: BaseException, context: object, **_: Any) -> None:
    if flight := _current.get():
        flight._land(context, Reading(rejected=was_rejected(causes_of(exception))))
