"""Tells the user when a middleware after the guard changes the request that the guard has measured."""

import warnings
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from itertools import takewhile
from operator import is_
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from langchain_governor._upstream.neighbours import is_harness, model_wrappers, summarises_on_overflow
from langchain_governor.engine.context_prompt import Prompt
from langchain_governor.engine.counting import count_request

# This package's middleware, and what each changes.
_CHANGES = {
    "ModelRoutingMiddleware": "the model",
    "DynamicPromptMiddleware": "the system prompt",
    "ToolPolicyMiddleware": "the tools",
    "ContextGuardMiddleware": None,
    "AccountingMiddleware": None,
}


class MiddlewareOrderWarning(UserWarning):
    """The order of an agent's middleware makes the context guard's count wrong."""


class _Watcher(BaseCallbackHandler):
    """Keeps the last request that reached a model. Earlier ones may be a middleware's own calls."""

    run_inline = True
    seen: tuple[list[BaseMessage], dict[str, Any], dict[str, Any]] | None = None

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        self.seen = messages[0], kwargs.get("invocation_params") or {}, kwargs.get("metadata") or {}


@cache
def _watcher_variable() -> ContextVar[_Watcher | None]:
    """Register the hook only once an agent needs it. It does nothing where the variable is not set."""
    variable: ContextVar[_Watcher | None] = ContextVar("governor_order_watcher", default=None)
    register_configure_hook(variable, inheritable=False)
    return variable


class Place:
    """Where a guard stands among one agent's middleware.

    Attributes:
        summariser: Deep Agents' summariser, if it is outside the guard.
        direct: Whether only this package's middleware lie between the guard and the model, or the accounting
            that then takes its count over.
        suspects: The names of other people's middleware inside the guard, until one is seen to change a
            request. In the recommended order there are none, and nothing is watched.
    """

    def __init__(self, guard: Any, node: Any) -> None:
        wrappers = model_wrappers(node)
        at = next((index for index, wrapper in enumerate(wrappers) if wrapper is guard), len(wrappers))
        inner = wrappers[at + 1 :]
        self.summariser = next(filter(summarises_on_overflow, wrappers[:at]), None)
        ours = [type(wrapper).__name__ for wrapper in takewhile(lambda one: _is_ours(type(one)), inner)]
        self.direct = len(ours) == len(inner) or ours[-1:] == ["AccountingMiddleware"]
        self.suspects: list[str] = []
        self._guard_name: str = guard.name
        # Deep Agents adds to the prompt inside all of the user's middleware, and no order changes that.
        for wrapper in takewhile(lambda wrapper: not (self.summariser and is_harness(wrapper)), inner):
            kind = next((cls.__name__ for cls in type(wrapper).__mro__ if _is_ours(cls)), None)
            if kind is None:
                self.suspects.append(wrapper.name)
            elif change := _CHANGES[kind]:
                self._warn(wrapper.name, change)

    async def watch[T](self, prompt: Prompt, send: Callable[[Any], Awaitable[T]], messages: Any) -> T:
        """Send, and compare the request that reaches the model with the one that left the guard."""
        variable, watcher = _watcher_variable(), _Watcher()
        try:
            with variable.set(watcher):
                return await send(messages)
        finally:
            change = self._change(prompt, messages, *watcher.seen) if watcher.seen else None
            if change and self.suspects:
                names, self.suspects = " or ".join(self.suspects), []
                self._warn(names, change)

    def _change(
        self,
        prompt: Prompt,
        left: list[Any],
        arrived: list[Any],
        params: dict[str, Any],
        metadata: dict[str, Any],
    ) -> str | None:
        name = metadata.get("ls_model_name")
        if name and str(name).removeprefix("models/") != prompt.target.name:
            return "the model"
        if self.summariser:
            return None
        left = [prompt.system, *left] if prompt.system else left
        if len(left) != len(arrived) or not all(map(is_, left, arrived, strict=True)):
            before = count_request(prompt.target, left).local
            if abs(count_request(prompt.target, arrived).local - before) > before // 100:
                return "the prompt"
        # Gemini groups its tools, and a response format may be sent as one.
        comparable = (
            params.get("tools") and prompt.response_format is None and prompt.target.provider != "google"
        )
        return "the tools" if comparable and len(params["tools"]) != len(prompt.tools) else None

    def _warn(self, culprit: str, change: str) -> None:
        warnings.warn(
            f"{culprit} changes {change} after {self._guard_name} has measured the request, so the "
            f"context count is wrong. Change the middleware order: put {self._guard_name} after {culprit}.",
            MiddlewareOrderWarning,
            stacklevel=2,
        )


def _is_ours(cls: type) -> bool:
    return cls.__name__ in _CHANGES and cls.__module__.startswith("langchain_governor.")
