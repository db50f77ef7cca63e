"""Middleware bases that give LangChain its sync and async wrap hooks from one method."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from types import MethodType
from typing import Any, TypeVar, cast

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
from langchain_governor._upstream.shortcut import UNTRACED, shortcut

F = TypeVar("F", bound=Callable[..., Any])

Request = ModelRequest[Any]
Response = ModelResponse[Any]
HookResponse = ModelResponse[Any] | ExtendedModelResponse[Any]
CallModel = Callable[[Request], Awaitable[Response]]
ToolResult = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolResult]]


class _Hook:
    """A wrap hook, whose bound form carries its signature and passes its handler through `shortcut`.

    LangChain's tracing wrapper asks for a plain function's signature on every call. Working it out takes
    longer than the rest of that wrapper.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._signature = inspect.signature(partial(method, None))

    def __get__(self, middleware: object, owner: type | None = None) -> Callable[..., Any]:
        if middleware is None:
            return self._method
        hook = partial(self._enter, middleware)
        vars(hook).update(__signature__=self._signature, __self__=middleware, __name__=self._method.__name__)
        vars(hook)[UNTRACED] = MethodType(self._method, middleware)
        return hook

    def _enter(self, middleware: object, request: object, handler: Callable[..., Any]) -> Any:
        return self._method(middleware, request, shortcut(handler))


def _hook(method: F) -> F:
    return cast(F, _Hook(method))


def is_innermost(call: CallModel | CallTool) -> bool:
    """Return whether no other middleware lies between a hook and its model or tool."""
    handler = call.args[0] if isinstance(call, partial) and call.args else call
    return getattr(handler, "__name__", "") in ("_execute_model_sync", "_execute_model_async", "execute")


class ModelHook(AgentMiddleware[Any, Any, Any]):
    """Wraps each model call with `around_model`, and keeps the request and reply out of the hook's span.

    The async hooks are plain functions that return a coroutine. For an `async def`, LangChain's tracing
    wrapper makes a task and two trips to a thread on every call, even with tracing off.
    """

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

    @_hook
    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> HookResponse:
        """Run `around_model` for a sync agent."""
        return drive(self.around_model(request, as_async(handler), BLOCKING))

    @_hook
    def awrap_model_call(self, request: Request, handler: CallModel) -> Coroutine[Any, Any, HookResponse]:
        """Run `around_model` for an async agent."""
        return self.around_model(request, handler, ASYNC)


class ToolHook(ModelHook):
    """Also wraps each tool call, with `around_tool`."""

    async def around_tool(self, request: ToolCallRequest, call: CallTool, io: IO) -> ToolResult:
        """Handle one tool call, in either mode."""
        raise NotImplementedError

    @_hook
    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Run `around_tool` for a sync agent."""
        return drive(self.around_tool(request, as_async(handler), BLOCKING))

    @_hook
    def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> Coroutine[Any, Any, ToolResult]:
        """Run `around_tool` for an async agent."""
        return self.around_tool(request, handler, ASYNC)
