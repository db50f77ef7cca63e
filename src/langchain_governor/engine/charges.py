"""Turns what a provider reported about a call, or an estimate of it, into events."""

import logging
import time
import warnings
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from langchain_governor._upstream.errors import Unwind
from langchain_governor._upstream.usage import Reading
from langchain_governor.engine.counting import count_reply, note_billed
from langchain_governor.engine.demands import cache_write_of
from langchain_governor.models.event import Status, UsageEvent, new_event
from langchain_governor.models.price_book import Charge
from langchain_governor.models.tokens import TokenUsage
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.ledger import Ledger

if TYPE_CHECKING:
    from langchain_governor.engine.meter import Call

_FREE = Charge(Decimal(0), None, Decimal(0))
_warned: WeakKeyDictionary[Ledger, set[str]] = WeakKeyDictionary()


def _estimate(call: "Call", reading: Reading) -> TokenUsage:
    """Fill in what the provider did not report."""
    usage, shape = reading.usage or TokenUsage(), call.shape
    if reading.inflated or not usage.input_tokens:  # A streamed compaction reports only what it kept.
        usage.input_tokens = max(usage.input_tokens, call.count().total)
    written = count_reply(shape.target, reading.message) if reading.message else 0
    if shape.cap:
        written = shape.cap if reading.truncated else min(written, shape.cap)
    usage.output_tokens = max(usage.output_tokens, written * shape.replies)
    return usage


def events_of(call: "Call", reading: Reading, error: BaseException | None) -> list[UsageEvent]:
    """Return an ended call's event for each of its ledgers, at that ledger's prices."""
    ended, target = time.perf_counter(), call.shape.target
    status: Status = "cached" if reading.cached else "ok"
    if error is not None:
        status = "error" if isinstance(error, Exception) and not call.cut_off else "cancelled"
    free = reading.cached or reading.rejected
    usage, exact = reading.usage, True
    if free:
        usage = TokenUsage()
    elif usage is None or not reading.complete:
        usage, exact = _estimate(call, reading), False
    elif (call.counted or call.place.binding) and not reading.inflated:
        note_billed(call.count(), usage.input_tokens)
    lifetime = cache_write_of(call.count(), call.params) if usage.cache_write_tokens else None

    events = []
    for hold, prices in call.tabs.values():
        served = reading.served_model
        charge = _FREE if free else prices.charge(target, served, usage, call.began, cache_write=lifetime)
        fields = {
            "id": hold.demand.id,
            "time": datetime.fromtimestamp(call.began, UTC),
            "provider": target.provider,
            "model": target.name,
            "labels": hold.demand.labels,
            "status": status,
            "served_model": served,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "web_searches": usage.web_searches,
            "cost_usd": charge.cost_usd,
            "cost_source": charge.source,
            "cache_savings_usd": charge.cache_savings_usd,
            "count_source": "provider" if exact else "estimate",
            "latency_ms": (ended - call.clock) * 1000,
            "time_to_first_token_ms": call.first_chunk and (call.first_chunk - call.clock) * 1000,
            "error": None if error is None else error_name(error),
            "response_id": reading.response_id,
        }
        events.append(new_event(fields | call.place.inherited))
    return events


def event_of_hold(call: "Call", hold: Hold) -> UsageEvent:
    """Return an event that charges all of a hold, for a call whose usage could not be read."""
    demand = hold.demand
    output = hold.output_cap * demand.replies
    return UsageEvent(
        id=demand.id,
        time=datetime.fromtimestamp(call.began, UTC),
        provider=demand.provider,
        model=demand.model,
        labels=demand.labels,
        input_tokens=demand.input_tokens,
        output_tokens=output,
        cost_usd=None if demand.input_usd is None else demand.input_usd + demand.output_usd * output,
        count_source="estimate",
        **call.place.inherited,
    )


def error_name(error: BaseException) -> str:
    """Return the name of the first public class of an error."""
    return next(cls.__name__ for cls in type(error).__mro__ if cls.__name__[0] != "_" and cls is not Unwind)


def warn_no_usage(call: "Call") -> None:
    """Say, once for each ledger and model, that a reply came without token counts."""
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
            logging.getLogger("langchain_governor").warning(text)
