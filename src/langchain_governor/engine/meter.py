"""One model call, as the callbacks see it: held before it is sent, and settled when it ends."""

import asyncio
import logging
import time
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from itertools import zip_longest
from uuid import UUID, uuid4

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, LLMResult

from langchain_governor._io import BLOCKING, IO, drive
from langchain_governor._upstream.answers import Answer
from langchain_governor._upstream.bedrock_flight import Flight
from langchain_governor._upstream.chunks import partial_result
from langchain_governor._upstream.model_limits import ModelLimits
from langchain_governor._upstream.per_model import Params
from langchain_governor._upstream.shape import Shape
from langchain_governor._upstream.usage import Reading, read_error, read_result
from langchain_governor.engine.charges import event_of_hold, events_of, warn_no_usage
from langchain_governor.engine.counting import RequestCount, count_request
from langchain_governor.engine.demands import (
    bare_demand,
    limits_of,
    load_tables,
    size_demand,
)
from langchain_governor.engine.frames import Frame
from langchain_governor.engine.labels import Place
from langchain_governor.engine.stream import Stream
from langchain_governor.limits.demand import Demand
from langchain_governor.models.event import UsageEvent
from langchain_governor.models.price_book import PriceBook
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.ledger import Ledger

logger = logging.getLogger("langchain_governor")

# By LangChain's run id. Every handler of ours on a call finds it here, so it is one event for each ledger.
open_calls: dict[int, Call] = {}
# A run id, and the key that stands for it here because a caller gave that id to several calls at once.
_alias: ContextVar[tuple[int, int]] = ContextVar("governor_alias", default=(-1, -1))
# The key of the outermost call that was started in this context.
_outermost: ContextVar[int] = ContextVar("governor_outermost", default=-1)


def open_call(run_id: UUID) -> Call | None:
    """Return the call that an event is about, unless it has ended."""
    key, (shared, alias) = run_id.int, _alias.get()
    return open_calls.get(alias if key == shared else key)


class Call:
    """A request that LangChain is about to send.

    Attributes:
        place: Where it is made.
        shape: Its model and output cap.
        messages: Its messages.
        params: Its other parameters.
        tabs: Its hold on each ledger, and the prices that it was held at.
        stream: What it has streamed, once it has begun to.
        batch: The metadata that it shares with the other prompts of one `generate`, if it has any.
        counted: Its local count, once that was needed.
        began: When it was sent, by the calendar.
        clock: The same, by the performance counter.
        reading: What the provider reported, once it has ended.
        allowance: The hold whose output cap the stream is cut off at, when the call's own cap is beyond it.
        answer: The reply that it had before its task was paused.
        flight: Its request, if that goes on when the call is cancelled.
    """

    __slots__ = (
        "__weakref__", "_dropped", "_inner", "_key", "_task", "allowance", "answer", "batch", "began",
        "clock", "counted", "flight", "messages", "params", "place", "reading", "shape", "stream", "tabs",
    )  # fmt: skip

    def __init__(
        self, run_id: UUID, place: Place, shape: Shape, messages: Sequence[BaseMessage], params: Params
    ) -> None:
        self.place, self.shape, self.messages, self.params = place, shape, messages, params
        self.tabs: dict[Ledger, tuple[Hold, PriceBook]] = {}
        self.stream: Stream | None = None
        self.batch: Params | None = None
        self.counted: RequestCount | None = None
        self.reading: Reading | None = None
        self.allowance: Hold | None = None
        self.answer: Answer | None = None
        self.began = self.clock = 0.0
        self._task: asyncio.Task[object] | None = None
        self.flight: Flight | None = None
        self._inner: tuple[Call, ...] = ()
        self._key = key = run_id.int
        if _alias.get()[0] == key or open_calls.setdefault(key, self) is not self:
            self._key = uuid4().int
            open_calls[self._key] = self
            _alias.set((key, self._key))
        # LangChain sends no end event for some calls. It does let go of their run id.
        self._dropped = weakref.ref(run_id, partial(_dropped, self._key))

    def wrapper(self) -> Call | None:
        """Return the call whose model makes this one: it began in this context and has delivered nothing."""
        outer = open_calls.get(_outermost.get())
        if outer and not outer.chunks and (self.batch is None or outer.batch is not self.batch):
            return outer
        _outermost.set(self._key)
        return None

    async def make_way(self, inner: Call, io: IO) -> None:
        """Give up the holds, which a call that this one's model makes would otherwise wait for."""
        self._inner += (inner,)
        await self._release(io)

    async def _release(self, io: IO) -> None:
        for ledger, (hold, _) in self.tabs.items():
            await ledger.release(hold, io)

    def _passed_on(self, ledger: Ledger, reading: Reading | None) -> bool:
        """Return whether this call only reports what inner calls have been charged for on a ledger."""
        inner = [call.reading for call in self._inner if ledger in call.tabs]
        counts = [each.usage.input_tokens for each in inner if each and each.usage]
        own = reading.usage if reading else None
        return bool(inner) and (own is None or own.input_tokens in (*counts, sum(counts)))

    def count(self) -> RequestCount:
        """Return the local count of the request."""
        if self.counted is None:
            shape = self.shape
            self.counted = count_request(
                shape.target, self.messages, None, *shape.extras, None, shape.instructions
            )
        return self.counted

    async def demand(
        self, ledger: Ledger, can_wait: bool, io: IO, limits: ModelLimits | None = None
    ) -> Demand:
        """Return the call's worst case. A ledger with no limits needs no count."""
        place, shape = self.place, self.shape
        await load_tables(shape.target, ledger.limited, io)
        demand = bare_demand(place, ledger, shape.target)
        if ledger.limited:
            demand.can_wait, demand.in_batch = can_wait, self.batch is not None
            limits = limits or limits_of(shape.target, place.binding)
            size_demand(demand, ledger, shape, limits, self.count())
        return demand

    def admitted(self, ledger: Ledger, hold: Hold) -> None:
        """Note a ledger's hold. Time spent waiting for it is not the call's latency."""
        self.tabs[ledger] = hold, ledger.prices
        if hold.open_ended and (self.allowance is None or hold.output_cap < self.allowance.output_cap):
            self.allowance = hold
        self.began, self.clock = time.time(), time.perf_counter()

    def look_for_answer(self, frame: Frame) -> None:
        """Offer the call, once it is held, the reply that it had before its task was paused."""
        if self.tabs and self.answer is None:
            replay, task = frame.replay_at(self.place.task)
            self.answer = replay.answer(self, task)

    def is_open(self) -> bool:
        """Whether the call has neither ended nor been withdrawn."""
        return open_calls.get(self._key) is self

    def _close(self) -> bool:
        if self.answer:
            self.answer.close()
        if self._task:
            self._task.remove_done_callback(self._task_done)
            self._task = None
        return open_calls.get(self._key) is self and open_calls.pop(self._key, None) is self

    def follow_task(self) -> None:
        """Settle the call if the running task is cancelled, which older LangChain does not report."""
        self._task = asyncio.current_task()
        if self._task:
            self._task.add_done_callback(self._task_done)

    def _task_done(self, task: asyncio.Task[object]) -> None:
        if task.cancelled() and (events := self.abandon(asyncio.CancelledError())):
            self.place.tell(events[0])

    def open_stream(self) -> Stream:
        """Begin the call's stream."""
        ledger = next((each for each, (hold, _) in self.tabs.items() if hold is self.allowance), None)
        self.stream = Stream(self.shape.target, self.place, self.allowance, ledger)
        return self.stream

    @property
    def chunks(self) -> Sequence[ChatGenerationChunk]:
        """What has been streamed."""
        return self.stream.chunks if self.stream else ()

    async def withdraw(self, io: IO) -> None:
        """Give the holds back, for a call that was never sent."""
        if self._close():
            await self._release(io)

    async def end(
        self, io: IO, result: LLMResult | Reading | None, error: BaseException | None = None
    ) -> None:
        """Settle the call, once."""
        if not self._close():
            return
        if not (self.flight and self._goes_on(self.flight, error)):
            await self._settle(io, result, error)
        elif not self.flight.operation:
            await self._release(io)

    async def _settle(self, io: IO, result: LLMResult | Reading | None, error: BaseException | None) -> None:
        """A fault here is only logged: raising would lose a reply that was paid for."""
        try:
            reading = self.reading = self._read(result, error)
            if self.answer and self.answer.taken:
                await self._release(io)
                return
            if reading.usage is None and not reading.rejected:
                await load_tables(self.shape.target, True, io)
            events = events_of(self, reading, error)
        except Exception:
            logger.exception(
                "The usage of a call to %s could not be read. It is charged its hold.", self.shape.target
            )
            events = [event_of_hold(self, hold) for hold, _ in self.tabs.values()]
        if self._inner and all(self._passed_on(ledger, self.reading) for ledger in self.tabs):
            return
        for (ledger, (hold, _)), event in zip(self.tabs.items(), events, strict=True):
            if not (self._inner and self._passed_on(ledger, self.reading)):
                await ledger.settle(hold, event, io)
        self.place.tell(events[0])
        if error is None and (frame := self.place.frame) and frame.pauses and not self._inner:
            self._keep_reply(frame, result)
        if error is None and self.reading and self.reading.usage is None and not self.reading.cached:
            warn_no_usage(self)

    def _keep_reply(self, frame: Frame, result: object) -> None:
        if frame.policy or any(ledger.interrupts for ledger in self.tabs):
            replay, task = frame.replay_at(self.place.task)
            replay.note(self, task, result)

    def abandon(self, error: BaseException | None) -> list[UsageEvent]:
        """Settle a call that will get no end event, from any thread. With no error, it was never sent."""
        if not self._close():
            return []
        if self.flight and self._goes_on(self.flight, error):
            if self.flight.operation:
                return []
            error = None
        events = events_of(self, self._read(None, error), error) if error else []
        for (ledger, (hold, _)), event in zip_longest(self.tabs.items(), events):
            ledger.settle_soon(hold, event)
        return events

    def _goes_on(self, flight: Flight, error: BaseException | None) -> bool:
        """Leave a cancelled call for its thread to settle, which it does even if the holds were released."""
        return isinstance(error, asyncio.CancelledError) and flight.follow(
            lambda reading: drive(self._settle(BLOCKING, reading, asyncio.CancelledError()))
        )

    def _read(self, result: LLMResult | Reading | None, error: BaseException | None) -> Reading:
        if isinstance(result, Reading):
            return result
        if self.flight and self.flight.reading and isinstance(error, asyncio.CancelledError):
            return self.flight.reading
        if error is None and result is not None:
            return read_result(result, self.chunks)
        reading = read_error(error or GeneratorExit(), partial_result(self.chunks) or result, self.chunks)
        reading.rejected = reading.rejected and not self.chunks
        return reading


def _dropped(key: int, reference: object) -> None:
    call = open_calls.get(key)
    if call and call._dropped is reference:
        call.abandon(GeneratorExit())
