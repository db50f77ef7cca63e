"""Sends a runtime's call: routed, made portable, held against the limits, and degraded if need be."""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._upstream.failures import shows_something
from langchain_governor._upstream.portability import (
    dialect_of,
    portable_choice,
    portable_settings,
    portable_tools,
)
from langchain_governor._upstream.structured import unquoted
from langchain_governor.engine.call import agoverned_stream, governed_call, governed_stream
from langchain_governor.engine.failover import Failover, Send, send_to
from langchain_governor.engine.failover_checks import Ask
from langchain_governor.engine.routing import Route
from langchain_governor.engine.routing_history import portable_history
from langchain_governor.engine.scope import one_run
from langchain_governor.usage.ledger import Ledger

Chunks = Generator[AIMessageChunk]
AsyncChunks = AsyncGenerator[AIMessageChunk]


class Dispatch:
    """One call of a runtime, which may take several attempts."""

    def __init__(self, route: Route, ledger: Ledger, config: RunnableConfig | None) -> None:
        self._route = route
        self._ledger = ledger
        self._config = config

    async def serve[T](
        self,
        messages: list[BaseMessage],
        tools: Sequence[Any],
        send: Send[T],
        io: IO,
        *,
        may_shrink: bool = False,
    ) -> T:
        """Call `send` with the model that should serve the request, and with the next if that one fails."""
        reason = "asked for by the caller"
        if self._route.links is None:
            return await send_to(self._route, reason, send, io)
        with one_run():
            return await Failover(Ask(messages, None, tools, self._config, may_shrink), send, io).run(
                self._route, reason
            )

    async def ask(
        self, model: BaseChatModel, messages: list[BaseMessage], settings: dict[str, Any], io: IO
    ) -> AIMessage:
        """Get one reply from one model, with its output cap lowered if a budget needs that."""

        async def send(lowered: dict[str, Any]) -> AIMessage:
            return await self.run(model, messages, io, **lowered)

        settings = unquoted(model, settings)
        return await governed_call(self._ledger, model, messages, settings, send, io, self._config)

    async def run[T](self, runnable: Runnable[Any, T], given: Any, io: IO, /, **settings: Any) -> T:
        """Invoke a runnable under the caller's config."""
        if io.is_async:
            return await runnable.ainvoke(given, self._next_config(), **settings)
        return runnable.invoke(given, self._next_config(), **settings)

    async def reply(self, messages: list[BaseMessage], settings: dict[str, Any], io: IO) -> AIMessage:
        """Get the whole reply."""
        return await self.serve(
            messages,
            settings.get("tools") or (),
            lambda model: self.ask(model, *addressed(model, messages, settings), io),
            io,
        )

    def stream(self, messages: list[BaseMessage], settings: dict[str, Any]) -> Iterator[AIMessageChunk]:
        """Stream the reply. An attempt lasts until the reply begins, so a failed one yields nothing."""

        async def begin(model: BaseChatModel) -> tuple[list[AIMessageChunk], Chunks]:
            sent, given = addressed(model, messages, settings)
            chunks = governed_stream(
                self._ledger,
                model,
                sent,
                given,
                lambda s: model.stream(sent, self._next_config(), **s),
                self._config,
            )
            head = []
            for chunk in chunks:
                head.append(chunk)
                if shows_something(chunk):
                    break
            return head, chunks

        head, rest = drive(self.serve(messages, settings.get("tools") or (), begin, BLOCKING))
        with closing(rest):
            yield from head
            yield from rest

    async def astream(self, messages: list[BaseMessage], settings: dict[str, Any]) -> AsyncChunks:
        """Stream the reply, as `stream` does."""

        async def begin(model: BaseChatModel) -> tuple[list[AIMessageChunk], AsyncChunks]:
            sent, given = addressed(model, messages, settings)
            chunks = agoverned_stream(
                self._ledger,
                model,
                sent,
                given,
                lambda s: model.astream(sent, self._next_config(), **s),
                self._config,
            )
            head = []
            async for chunk in chunks:
                head.append(chunk)
                if shows_something(chunk):
                    break
            return head, chunks

        head, rest = await self.serve(messages, settings.get("tools") or (), begin, ASYNC)
        async with aclosing(rest):
            for chunk in head:
                yield chunk
            async for chunk in rest:
                yield chunk

    def _next_config(self) -> RunnableConfig | None:
        """Return the caller's config. Only the first attempt can have the caller's `run_id`."""
        config = self._config
        if config and "run_id" in config:
            self._config = config.copy()
            del self._config["run_id"]
        return config


def addressed(
    model: BaseChatModel, messages: list[BaseMessage], settings: dict[str, Any]
) -> tuple[list[BaseMessage], dict[str, Any]]:
    """Return the messages and the call's keywords as this model takes them, with tools in its format."""
    tools = list(settings.get("tools") or ())
    dialect = dialect_of(model)
    settings = portable_settings(settings, model, dialect)
    if tools:
        others = {name: value for name, value in settings.items() if name != "tools"}
        if "tool_choice" in others:
            others["tool_choice"] = portable_choice(others["tool_choice"], dialect)
        bound = model.bind_tools(portable_tools(tools, dialect), **others)
        settings = dict(bound.kwargs) if isinstance(bound, RunnableBinding) else settings
    return portable_history(messages, dialect), settings
