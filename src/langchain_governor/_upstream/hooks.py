"""Middleware bases that give LangChain its sync and async wrap hooks from one method."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from langchain_governor._io import ASYNC, BLOCKING, IO, as_async, drive
from langchain_governor._upstream.shortcut import IN_A_ROW, add_shortcuts

Request = ModelRequest[Any]
Response = ModelResponse[Any]
HookResponse = ModelResponse[Any] | ExtendedModelResponse[Any]
CallModel = Callable[[Request], Awaitable[Response]]
ToolResult = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolResult]]


class _Hook:
    """A wrap hook, whose bound form carries its signature.

    LangChain's tracing wrapper asks for a plain function's signature on every call. Working it out takes
    longer than the rest of that wrapper.
    """

    def __init__(self, method: Callable[..., Any], attributes: dict[str, Any]) -> None:
        self._method = method
        signature = inspect.signature(partial(method, None))
        self._attributes = attributes | {"__signature__": signature, "__name__": method.__name__}

    def __get__(self, middleware: object, owner: type | None = None) -> Callable[..., Any]:
        if middleware is None:
            return self._method
        hook = partial(self._method, middleware)
        vars(hook).update(self._attributes, __self__=middleware)
        return hook


def _hook[F: Callable[..., Any]](in_a_row: Callable[..., Any] | None = None) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        return cast(F, _Hook(method, {IN_A_ROW: in_a_row}))

    return decorate


def _around(row: list[ModelHook], call: CallModel, io: IO) -> Callable[[Request], Any]:
    """Return `call` with a row of middleware around it, the first innermost."""
    for middleware in row:
        call = partial(_enter, middleware, call, io)
    return call


def _enter(middleware: ModelHook, call: CallModel, io: IO, request: Request) -> Any:
    return middleware.around_model(request, call, io)


def _in_a_row(row: list[ModelHook], request: Request, handler: Callable[[Request], Response]) -> Any:
    return drive(_around(row, as_async(handler), BLOCKING)(request))


def _ain_a_row(row: list[ModelHook], request: Request, handler: CallModel) -> Any:
    return _around(row, handler, ASYNC)(request)


def is_innermost(call: CallModel | CallTool) -> bool:
    """Return whether no other middleware lies between a hook and its model or tool."""
    handler = call.args[0] if isinstance(call, partial) and call.args else call
    return getattr(handler, "__name__", "") in ("_execute_model_sync", "_execute_model_async", "execute")


class ModelHook(AgentMiddleware[Any, Any, Any]):
    """Wraps each model call with `around_model`, and keeps the request and reply out of the hook's span.

    The async hooks are plain functions that return a coroutine. For an `async def`, LangChain's tracing
    wrapper makes a task and two trips to a thread on every call, even with tracing off.

    Attributes:
        returns_reply_as_is: Whether it only hands on what its last `call` returned, so that an inner hook's
            state update may pass through it.
    """

    returns_reply_as_is = False
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__

    @property
    def name(self) -> str:
        """The instance's name. LangChain rejects two middleware that share one."""
        return self._name

    async def around_model(self, request: Request, call: CallModel, io: IO) -> HookResponse:
        """Handle one model call, in either mode."""
        raise NotImplementedError

    @_hook(_in_a_row)
    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> HookResponse:
        """Run `around_model` for a sync agent."""
        add_shortcuts()
        return drive(self.around_model(request, as_async(handler), BLOCKING))

    @_hook(_ain_a_row)
    def awrap_model_call(self, request: Request, handler: CallModel) -> Coroutine[Any, Any, HookResponse]:
        """Run `around_model` for an async agent."""
        add_shortcuts()
        return self.around_model(request, handler, ASYNC)


class ToolHook(ModelHook):
    """Also wraps each tool call, with `around_tool`."""

    async def around_tool(self, request: ToolCallRequest, call: CallTool, io: IO) -> ToolResult:
        """Handle one tool call, in either mode."""
        raise NotImplementedError

    @_hook()
    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Run `around_tool` for a sync agent."""
        return drive(self.around_tool(request, as_async(handler), BLOCKING))

    @_hook()
    def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> Coroutine[Any, Any, ToolResult]:
        """Run `around_tool` for an async agent."""
        return self.around_tool(request, handler, ASYNC)
