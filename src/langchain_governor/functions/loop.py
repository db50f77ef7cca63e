"""The tool loop: `create_agent`, with the package's middleware and two hooks that tie it to the call tree."""

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelResponse, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from langchain_governor._io import IO
from langchain_governor._upstream.hooks import (
    CallModel,
    CallTool,
    ModelHook,
    Request,
    Response,
    ToolHook,
    ToolResult,
)
from langchain_governor.context.budget import ContextBudget
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.attempts import Attempts
from langchain_governor.functions.decorator import as_agentic, check_distinct
from langchain_governor.functions.definition import is_function
from langchain_governor.functions.enforce import format_settings, reply_behind
from langchain_governor.functions.errors import ReplyError
from langchain_governor.functions.forms import Form
from langchain_governor.functions.frames import Frame
from langchain_governor.functions.host import check_cancelled
from langchain_governor.functions.tool import FunctionTool
from langchain_governor.functions.values import as_text, describe, snapshot
from langchain_governor.middleware.accounting import AccountingMiddleware
from langchain_governor.middleware.context_guard import ContextGuardMiddleware
from langchain_governor.middleware.model_routing import ModelRoutingMiddleware
from langchain_governor.registry.llm import LLM
from langchain_governor.registry.specs import checked_middleware
from langchain_governor.usage.recorder import UsageRecorder

_KEPT_AGENTS = 64


class _Turn(NamedTuple):
    attempts: Attempts
    form: Form


_turn: ContextVar[_Turn] = ContextVar("governor_exchange")


class _Cancelled(BaseException):
    """Carries a cancellation past middleware that would retry or swallow an `Exception`."""


class _Steps(ModelHook):
    """Outermost: bounds the loop, and tries a failed model call again without running any tool twice."""

    def __init__(self, max_steps: int) -> None:
        super().__init__("AgenticSteps")
        self._max_steps = max_steps

    async def around_model(self, request: Request, call: CallModel, io: IO) -> Response:
        attempts = _turn.get().attempts
        if attempts.steps >= self._max_steps:
            raise ReplyError(
                f"The model has not given its answer after {self._max_steps} steps. If the task needs more, "
                f"raise the limit: Runtime(..., max_steps={2 * self._max_steps})."
            )
        return await attempts.make(lambda: call(request), io)


class _Tree(ToolHook):
    """Inside the user's middleware: runs the cancellation check, and makes a node of each tool call."""

    async def around_model(self, request: Request, call: CallModel, io: IO) -> Response:
        attempts, form = _turn.get()
        try:
            check_cancelled(attempts.frame)
        except Exception as error:
            raise _Cancelled(error) from None
        settings = {} if request.tools else format_settings(request.model, form)
        if not settings:
            return await call(request)
        try:
            return await call(request.override(model_settings=request.model_settings | settings))
        except Exception as error:
            return ModelResponse([reply_behind(error, request.model, form)])

    async def around_tool(self, request: ToolCallRequest, call: CallTool, io: IO) -> ToolResult:
        exchange = _turn.get().attempts.frame
        try:
            if request.tool is None or isinstance(request.tool, FunctionTool):
                return await call(request)
            return await self._recorded(request, call, exchange)
        except Exception as error:
            if exchange.is_cancelled_by(error):
                raise _Cancelled(error) from None
            raise

    async def _recorded(self, request: ToolCallRequest, call: CallTool, exchange: Frame) -> ToolResult:
        use = request.tool_call
        frame = Frame("code", use["name"], snapshot(use["args"]), exchange.runtime)
        try:
            result = await call(request)
        except BaseException as error:
            frame.finish(error=error)
            raise
        frame.finish(str(result.text) if isinstance(result, ToolMessage) else None)
        return result


def _tool(tool: object) -> BaseTool | dict[str, Any]:
    if isinstance(tool, dict) and (tool.get("type") == "function" or tool.keys() >= {"name", "parameters"}):
        raise ConfigurationError(
            "tools has a function's schema, which has no code to run. Pass the function itself: "
            "tools=[fn], not to_openai_tools([fn]) or fn.spec. A dict is for a provider's own tools."
        )
    if isinstance(tool, BaseTool | dict):
        return tool
    if is_function(tool):
        return as_agentic(tool).as_tool()
    raise ConfigurationError(f"tools takes functions and LangChain tools, not {describe(tool)}.")


def _identity(tool: object) -> object:
    if isinstance(tool, dict):
        return as_text(snapshot(tool))
    return tool if is_function(tool) else id(tool)  # A bound method is a new object each time.


class Loop:
    """One runtime's agents: one for each set of tools and system prompt, built on first use."""

    def __init__(
        self, llm: LLM, recorder: UsageRecorder, budget: ContextBudget, middleware: object, max_steps: int
    ) -> None:
        self._llm = llm
        self._middleware: list[AgentMiddleware[Any, Any, Any]] = [
            _Steps(max_steps),
            ModelRoutingMiddleware({llm.key: llm}, default=llm.key, name="AgenticRouting"),
            *checked_middleware(middleware),
            _Tree("AgenticTree"),
            ContextGuardMiddleware(budget, on_limit="trim", name="AgenticGuard"),
            *(
                AccountingMiddleware(each, runtime_uuid=llm.uuid, name=f"AgenticAccounting{position}")
                for position, each in enumerate(dict.fromkeys([recorder, llm.recorder]))
            ),
        ]
        # Each agent is kept with its tools, so that their ids stay theirs. Least recently used first.
        self._agents: dict[object, tuple[Runnable[Any, Any], Sequence[Any]]] = {}
        self._lock = threading.Lock()

    def _agent(self, model: BaseChatModel, system: str | None, tools: Sequence[Any]) -> Runnable[Any, Any]:
        key = (system, *map(_identity, tools))
        with self._lock:
            kept = self._agents.pop(key, None)
            if kept is None:
                ready = [_tool(tool) for tool in tools]
                check_distinct("tools", [tool.name for tool in ready if isinstance(tool, BaseTool)])
                agent = create_agent(
                    model, ready, system_prompt=system, middleware=self._middleware, checkpointer=False
                )
                kept = agent, tuple(tools)
            self._agents[key] = kept
            if len(self._agents) > _KEPT_AGENTS:
                del self._agents[next(iter(self._agents))]
        return kept[0]

    async def run(
        self,
        system: str | None,
        messages: list[BaseMessage],
        tools: Sequence[Any],
        form: Form,
        attempts: Attempts,
        io: IO,
    ) -> list[BaseMessage]:
        """Run the loop, and return the whole conversation."""
        agent = self._agent(await self._llm.route().ready(io), system, tools)
        # The agent writes ids on what it is given, and other calls share these messages.
        state = {"messages": [message.model_copy() for message in messages]}
        try:
            with _turn.set(_Turn(attempts, form)):
                result = await agent.ainvoke(state) if io.is_async else agent.invoke(state)
        except _Cancelled as carrier:
            cancellation = carrier.args[0]
        else:
            conversation: list[BaseMessage] = result["messages"]
            return conversation
        raise cancellation
