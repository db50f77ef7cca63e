"""One model call, as the callbacks see it: held before it is sent, and settled when it ends."""

import asyncio
import logging
import time
import warnings
import weakref
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, LLMResult

from langchain_governor._io import IO
from langchain_governor._upstream.chunks import EventText, chunk_text, partial_result
from langchain_governor._upstream.model_limits import ModelLimits
from langchain_governor._upstream.schemas import format_in
from langchain_governor._upstream.targets import Params, Shape
from langchain_governor._upstream.usage import Reading, read_error, read_result
from langchain_governor.engine.counting import (
    RequestCount,
    count_reply,
    count_request,
    count_text,
    note_billed,
)
from langchain_governor.engine.demands import (
    bare_demand,
    cache_write_of,
    limits_of,
    load_tables,
    room_of,
    size_demand,
)
from langchain_governor.engine.exits import stop
from langchain_governor.engine.labels import Place, labels_at
from langchain_governor.limits.demand import Demand
from langchain_governor.models.event import Status, UsageEvent
from langchain_governor.models.price_book import Charge, PriceBook
from langchain_governor.models.tokens import TokenUsage
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.ledger import Ledger

logger = logging.getLogger("langchain_governor")

# By LangChain's run id. Every handler of ours on a call finds it here, so it is one event for each ledger.
open_calls: dict[int, "Call"] = {}

_FREE = Charge(Decimal(0), None, Decimal(0))
# A stream is cut off a little early, since its tokens are only estimated.
_CUT_MARGIN = 1.1


class Tab(NamedTuple):
    """What one ledger holds for a call, and the prices that it was held at."""

    hold: Hold
    prices: PriceBook


class Call:
    """A request that LangChain is about to send.

    Attributes:
        place: Where it is made.
        shape: Its model and output cap.
        messages: Its messages.
        params: Its other parameters.
        tabs: Its hold on each ledger.
        chunks: What has been streamed.
        reading: What the provider reported, once it has ended.
        allowance: The hold whose output cap the stream is cut off at, when the call's own cap is beyond it.
    """

    reading: Reading | None = None
    allowance: Hold | None = None
    _first_chunk: float | None = None
    _events: EventText | None = None
    _task: "asyncio.Task[object] | None" = None
    _written = 0
    _uncounted = ""
    _cut_off = False

    def __init__(
        self, run_id: UUID, place: Place, shape: Shape, messages: Sequence[BaseMessage], params: Params
    ) -> None:
        self.place, self.shape, self.messages, self.params = place, shape, messages, params
        self.tabs: dict[Ledger, Tab] = {}
        self.chunks: list[ChatGenerationChunk] = []
        self._key = run_id.int
        self._began, self._clock = time.time(), time.perf_counter()
        # LangChain sends no end event for some calls. It does let go of their run id.
        self._dropped = weakref.ref(run_id, partial(_dropped, self._key))
        open_calls[self._key] = self

    @cached_property
    def count(self) -> RequestCount:
        """The local count of the request."""
        params = self.params
        return count_request(
            self.shape.target,
            self.messages,
            tools=params.get("tools") or (),
            tool_choice=params.get("tool_choice"),
            response_format=format_in(params),
        )

    async def demand(
        self, ledger: Ledger, can_wait: bool, io: IO, limits: ModelLimits | None = None
    ) -> Demand:
        """Return the call's worst case. A ledger with no limits needs no count."""
        place, shape = self.place, self.shape
        await load_tables(shape.target, ledger.limited, io)
        demand = bare_demand(place, labels_at(place, ledger, shape.target.name), shape.target)
        if ledger.limited:
            demand.can_wait = can_wait
            room = room_of(shape, limits or limits_of(shape.target, place.binding))
            size_demand(demand, ledger, shape, room, self.count, cache_write_of(self.count, self.params))
        return demand

    def admitted(self, ledger: Ledger, hold: Hold) -> None:
        """Note a ledger's hold. Time spent waiting for it is not the call's latency."""
        self.tabs[ledger] = Tab(hold, ledger.prices)
        if hold.open_ended and (self.allowance is None or hold.output_cap < self.allowance.output_cap):
            self.allowance = hold
        self._began, self._clock = time.time(), time.perf_counter()

    @property
    def is_open(self) -> bool:
        """Whether the call has neither ended nor been withdrawn."""
        return open_calls.get(self._key) is self

    def _close(self) -> bool:
        if self._task:
            self._task.remove_done_callback(self._task_done)
            self._task = None
        return self.is_open and open_calls.pop(self._key, None) is self

    def follow_task(self) -> None:
        """Settle the call if the running task is cancelled, which older LangChain does not report."""
        self._task = asyncio.current_task()
        if self._task:
            self._task.add_done_callback(self._task_done)

    def _task_done(self, task: "asyncio.Task[object]") -> None:
        if task.cancelled() and (events := self.abandon(asyncio.CancelledError())):
            self.place.tell(events[0])

    def on_chunk(self, chunk: ChatGenerationChunk) -> None:
        """Keep a streamed chunk, and cut the stream off if the money has run out."""
        chunks = self.chunks
        if not chunks:
            self._first_chunk = time.perf_counter()
        elif chunks[-1] is chunk:  # From a second handler.
            return
        chunks.append(chunk)
        if self.allowance and (text := chunk_text(chunk)):
            self._watch(self.allowance, text)

    def _watch(self, allowance: Hold, text: str) -> None:
        """Count the output only when it could have run out: a character is at most four tokens."""
        self._uncounted += text
        left = allowance.output_cap / _CUT_MARGIN - self._written
        if len(self._uncounted) * (1 if self._uncounted.isascii() else 4) >= left:
            written, self._uncounted = max(1, count_text(self.shape.target, self._uncounted)), ""
            self._written += written
            if written >= left:
                self._cut_off = True
                stop(allowance.stop(), self.place, allowance.output_cap)

    def on_event(self, event: Params) -> None:
        """Take an event of a v3 stream as a chunk, unless the model reports its chunks as well."""
        if self._events is None:
            self._events = EventText()
        if chunk := self._events.chunk(event, self.chunks):
            self.on_chunk(chunk)

    async def withdraw(self, io: IO) -> None:
        """Give the holds back, for a call that was never sent."""
        if self._close():
            for ledger, tab in self.tabs.items():
                await ledger.release(tab.hold, io)

    async def end(
        self, io: IO, result: LLMResult | Reading | None, error: BaseException | None = None
    ) -> None:
        """Settle the call. A fault here is only logged: raising would lose a reply that was paid for."""
        if not self._close():
            return
        try:
            reading = self.reading = self._read(result, error)
            if reading.usage is None and not reading.rejected:
                await load_tables(self.shape.target, True, io)
            events = self._events_for(reading, error)
        except Exception:
            logger.exception(
                "The usage of a call to %s could not be read. It is charged its hold.", self.shape.target
            )
            events = [self._event_from_hold(tab.hold) for tab in self.tabs.values()]
        for (ledger, tab), event in zip(self.tabs.items(), events, strict=True):
            await ledger.settle(tab.hold, event, io)
        self.place.tell(events[0])
        if error is None and self.reading and self.reading.usage is None and not self.reading.cached:
            _warn_no_usage(self)

    def abandon(self, error: BaseException | None) -> list[UsageEvent]:
        """Settle a call that will get no end event, from any thread. With no error, it was never sent."""
        if not self._close():
            return []
        events = self._events_for(self._read(None, error), error) if error else []
        for (ledger, tab), event in zip_longest(self.tabs.items(), events):
            ledger.settle_soon(tab.hold, event)
        return events

    def _read(self, result: LLMResult | Reading | None, error: BaseException | None) -> Reading:
        if isinstance(result, Reading):
            return result
        if error is None and result is not None:
            return read_result(result, self.chunks)
        reading = read_error(error or GeneratorExit(), partial_result(self.chunks) or result, self.chunks)
        reading.rejected = reading.rejected and not self.chunks
        return reading

    def _estimate(self, reading: Reading) -> TokenUsage:
        """Fill in what the provider did not report."""
        usage = reading.usage or TokenUsage()
        if reading.inflated or not usage.input_tokens:  # A streamed compaction reports only what it kept.
            usage.input_tokens = max(usage.input_tokens, self.count.total)
        written = count_reply(self.shape.target, reading.message) if reading.message else 0
        if self.shape.cap:
            written = self.shape.cap if reading.truncated else min(written, self.shape.cap)
        usage.output_tokens = max(usage.output_tokens, written * self.shape.replies)
        return usage

    def _events_for(self, reading: Reading, error: BaseException | None) -> list[UsageEvent]:
        ended, target, binding = time.perf_counter(), self.shape.target, self.place.binding
        status: Status = "cached" if reading.cached else "ok"
        if error is not None:
            status = "error" if isinstance(error, Exception) and not self._cut_off else "cancelled"
        free = reading.cached or reading.rejected
        usage, exact = reading.usage, True
        if free:
            usage = TokenUsage()
        elif usage is None or not reading.complete:
            usage, exact = self._estimate(reading), False
        elif (binding or "count" in self.__dict__) and not reading.inflated:
            note_billed(self.count, usage.input_tokens)

        events = []
        for hold, prices in self.tabs.values():
            if free:
                charge = _FREE
            else:
                lifetime = cache_write_of(self.count, self.params) if usage.cache_write_tokens else None
                charge = prices.charge(target, reading.served_model, usage, self._began, cache_write=lifetime)
            events.append(
                UsageEvent(
                    id=hold.demand.id,
                    time=datetime.fromtimestamp(self._began, UTC),
                    provider=target.provider,
                    model=target.name,
                    labels=hold.demand.labels,
                    status=status,
                    served_model=reading.served_model,
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=usage.cache_read_tokens,
                    cache_write_tokens=usage.cache_write_tokens,
                    reasoning_tokens=usage.reasoning_tokens,
                    web_searches=usage.web_searches,
                    cost_usd=charge.cost_usd,
                    cost_source=charge.source,
                    cache_savings_usd=charge.cache_savings_usd,
                    count_source="provider" if exact else "estimate",
                    latency_ms=(ended - self._clock) * 1000,
                    time_to_first_token_ms=self._first_chunk and (self._first_chunk - self._clock) * 1000,
                    error=None if error is None else error_name(error),
                    response_id=reading.response_id,
                    **self.place.inherited,
                )
            )
        return events

    def _event_from_hold(self, hold: Hold) -> UsageEvent:
        demand = hold.demand
        output = hold.output_cap * demand.replies
        return UsageEvent(
            id=demand.id,
            time=datetime.fromtimestamp(self._began, UTC),
            provider=demand.provider,
            model=demand.model,
            labels=demand.labels,
            input_tokens=demand.input_tokens,
            output_tokens=output,
            cost_usd=None if demand.input_usd is None else demand.input_usd + demand.output_usd * output,
            count_source="estimate",
            **self.place.inherited,
        )


def error_name(error: BaseException) -> str:
    """Return the name of the first public class of an error."""
    return next(
        cls.__name__ for cls in type(error).__mro__ if cls.__name__[0] != "_" and cls.__name__ != "Unwind"
    )


def _dropped(key: int, reference: object) -> None:
    call = open_calls.get(key)
    if call and call._dropped is reference:
        call.abandon(GeneratorExit())


_warned: weakref.WeakKeyDictionary[Ledger, set[str]] = weakref.WeakKeyDictionary()


def _warn_no_usage(call: Call) -> None:
    if call.params.get("_type") == "governor-call":  # A plain function, which need not report usage.
        return
    model = str(call.shape.target)
    seen = _warned.setdefault(next(iter(call.tabs)), set())
    if model not in seen:
        seen.add(model)
        text = (
            f"{model} answered without token counts, so its calls are charged an estimate. "
            "If it streams through ChatOpenAI, pass stream_usage=True."
        )
        try:
            warnings.warn(text, stacklevel=2)
        except UserWarning:  # Warnings are errors here, and the reply must still get through.
            logger.warning(text)
