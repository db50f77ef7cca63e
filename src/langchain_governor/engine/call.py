"""Calls and streams of a runtime's model, with their output cap lowered to what the limits allow."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._upstream.graph import Config
from langchain_governor.engine.labels import here
from langchain_governor.engine.offer import Offer, Settings
from langchain_governor.usage.ledger import Ledger


async def governed_call[T](
    ledger: Ledger,
    model: object,
    messages: Sequence[BaseMessage],
    settings: Settings,
    send: Callable[[Settings], Awaitable[T]],
    io: IO,
    config: Config | None = None,
) -> T:
    """Call a metered model through `send`, with the keywords that keep its reply within the limits."""
    if not (ledger.limited or io.is_async):  # An async offer also settles a call that is cancelled.
        return await send(settings)
    async with Offer(ledger, model, messages, settings, io, partial(here, config)) as offer:
        return await offer.send(send)


_END: Any = object()


def governed_stream(
    ledger: Ledger,
    model: object,
    messages: Sequence[BaseMessage],
    settings: Settings,
    open: Callable[[Settings], Any],
    config: Config | None = None,
) -> Generator[Any]:
    """Stream from a metered model, as `governed_call` calls it. `open` returns a generator."""
    with (
        Offer(ledger, model, messages, settings, BLOCKING, partial(here, config)) as offer,
        ExitStack() as streams,
    ):

        async def start(settings: Settings) -> tuple[Any, Any]:
            stream = streams.enter_context(closing(open(settings)))
            return stream, next(stream, _END)

        stream, first = drive(offer.send(start))
        if first is not _END:
            yield first
            yield from stream
        drive(offer.cut_short())


async def agoverned_stream(
    ledger: Ledger,
    model: object,
    messages: Sequence[BaseMessage],
    settings: Settings,
    open: Callable[[Settings], Any],
    config: Config | None = None,
) -> AsyncGenerator[Any]:
    """Do the same as `governed_stream`, where `open` returns an async generator."""
    async with (
        Offer(ledger, model, messages, settings, ASYNC, partial(here, config)) as offer,
        AsyncExitStack() as streams,
    ):

        async def start(settings: Settings) -> tuple[Any, Any]:
            stream = await streams.enter_async_context(aclosing(open(settings)))
            return stream, await anext(stream, _END)

        stream, first = await offer.send(start)
        if first is not _END:
            yield first
            async for item in stream:
                yield item
        await offer.cut_short()
