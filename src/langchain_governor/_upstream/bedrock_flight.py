"""Follows an async call to Bedrock on its thread, which a cancellation does not stop.

The package has no async client. LangChain queues its sync call for an executor, and drops the result of one
that was cancelled. botocore's events tell whether it was sent, and what it used.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

from langchain_governor._upstream.answers import starting_model
from langchain_governor._upstream.bedrock import CONVERSE, INVOKE
from langchain_governor._upstream.per_model import Params
from langchain_governor._upstream.status import causes_of, was_rejected
from langchain_governor._upstream.usage import Reading
from langchain_governor.models.tokens import TokenUsage

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")
# Each count's name in Converse's usage, and in InvokeModel's headers.
_COUNTS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadInputTokens": "cache-read-input",
    "cacheWriteInputTokens": "cache-write-input",
}

# The executor's thread gets a copy of the caller's context.
_current: ContextVar[Flight | None] = ContextVar("governor_flight", default=None)
_watched: WeakSet[Any] = WeakSet()


class Flight:
    """What has become of one call's request.

    Attributes:
        operation: The name of the API that it was sent to, once it has been.
        reading: What it used, once that is known.
    """

    def __init__(self, model_id: str) -> None:
        self.operation: str | None = None
        self.reading: Reading | None = None
        self._path = f"/{quote(model_id, safe='')}/"
        self._lock = threading.Lock()
        self._request: object = None  # Other requests from the same context find this flight too.
        self._listener: Callable[[Reading], object] | None = None

    @property
    def _streams(self) -> bool:
        return (self.operation or "").endswith("Stream")

    def follow(self, listener: Callable[[Reading], object]) -> bool:
        """Have the thread tell `listener` of a reply that is yet to come. A stream stops, so it has none."""
        with self._lock:
            if self.reading is None and not self._streams:
                self._listener = listener
            return self._listener is not None

    def _depart(self, request: object, operation: str, path: str) -> None:
        with self._lock:
            if self._path in path and (self.operation is None or (self.reading and self.reading.rejected)):
                self._request, self.operation, self.reading = request, operation, None

    def _land(self, request: object, reading: Reading) -> None:
        if request is not self._request:
            return
        with self._lock:
            self._request, listener, self._listener = None, self._listener, None
            if not self._streams:
                self.reading = reading
        if listener:
            listener(reading)


def starting_flight(params: Params, followed: bool) -> Flight | None:
    """Return the flight of the call that is starting, if it is to Bedrock and is to be followed."""
    if params.get("_type") not in (CONVERSE, INVOKE):
        return None
    _current.set(None)
    model: Any = starting_model() if followed else None
    if model is None or not type(model.client).__module__.startswith("botocore."):
        return None
    if model.client not in _watched:
        _watch(model.client)
    _current.set(flight := Flight(model.model_id))
    return flight


def _watch(client: Any) -> None:
    events = client.meta.events
    # Inside the user's own hooks, so that one which raises cannot leave a request in the air.
    events.register_last("before-call", _sending, unique_id="governor")
    for operation in _OPERATIONS:
        for event, hook in (("after-call", _answered), ("after-call-error", _failed)):
            name = f"{event}.bedrock-runtime.{operation}"
            events.register_first(name, hook, unique_id=f"governor.{name}")
    _watched.add(client)


def _sending(model: Any, params: Params, context: object, **_: Any) -> None:
    if flight := _current.get():
        flight._depart(context, model.name, params["url_path"])


def _answered(http_response: Any, parsed: Params, context: object, **_: Any) -> None:
    if flight := _current.get():
        usage, headers = parsed.get("usage") or {}, getattr(http_response, "headers", {})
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
