"""Middleware bases that give LangChain its sync and async wrap hooks from one method."""

from collections.abc import Awaitable, Callable
from typing import Any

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

Request = ModelRequest[Any]
Response = ModelResponse[Any]
HookResponse = ModelResponse[Any] | ExtendedModelResponse[Any]
CallModel = Callable[[Request], Awaitable[Response]]
ToolResult = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolResult]]


class ModelHook(AgentMiddleware[Any, Any, Any]):
    """Wraps each model call with `around_model`, and keeps the request out of the hook's trace span."""

    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__

    @property
    def name(self) -> str:
        """The instance's name. LangChain rejects two middleware that share one."""
        return self._name

    async def around_model(self, request: Request, call: CallModel, io: IO) -> HookResponse:
        """Handle one model call, in either mode."""
        raise NotImplementedError

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> HookResponse:
        """Run `around_model` for a sync agent."""
        return drive(self.around_model(request, as_async(handler), BLOCKING))

    async def awrap_model_call(self, request: Request, handler: CallModel) -> HookResponse:
        """Run `around_model` for an async agent."""
        return await self.around_model(request, handler, ASYNC)


class ToolHook(ModelHook):
    """Also wraps each tool call, with `around_tool`."""

    async def around_tool(self, request: ToolCallRequest, call: CallTool, io: IO) -> ToolResult:
        """Handle one tool call, in either mode."""
        raise NotImplementedError

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Run `around_tool` for a sync agent."""
        return drive(self.around_tool(request, as_async(handler), BLOCKING))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> ToolResult:
        """Run `around_tool` for an async agent."""
        return await self.around_tool(request, handler, ASYNC)
