"""Picks the model for each call."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from langchain_governor._io import IO
from langchain_governor._settings import reject_unknown, signature_of
from langchain_governor._upstream.hooks import CallModel, ModelHook, Request, Response
from langchain_governor._upstream.portability import (
    dialect_of,
    portable_choice,
    portable_message,
    portable_settings,
    portable_tools,
)
from langchain_governor.engine.failover import Failover, send_to
from langchain_governor.engine.failover_checks import Ask
from langchain_governor.engine.routing import ModelDict, Routable, Route, RouteTable
from langchain_governor.engine.routing_history import portable_history
from langchain_governor.errors import ConfigurationError

Selector = Callable[[Request, Any], Any]


class ModelRoutingMiddleware(ModelHook):
    """Picks the model for each call, and gives it a request that it can read.

    Other providers' cache markers and reasoning are left out of the request; the stored history is never
    changed. A runtime from a registry brings its fallbacks, its cheaper and larger models, and the overrides
    for the call's labels.

    Args:
        models: A registry, or a dict of chat models or runtimes.
        selector: `selector(request, models)`, sync or async, returns a key, a runtime or a model.
        default: The key to use when there is no selector, or when it returns `request.model`. With neither,
            a registry routes by the call's `purpose` label, and otherwise the agent keeps its own model.
        name: A name for the instance, needed to use two in one agent.
    """

    returns_reply_as_is = True

    def __init__(
        self,
        models: RouteTable | Mapping[str, BaseChatModel | Routable],
        selector: Selector | None = None,
        *,
        default: str | None = None,
        name: str | None = None,
        **unknown: Any,
    ) -> None:
        reject_unknown(ModelRoutingMiddleware.__init__, unknown)
        super().__init__(name)
        if not isinstance(models, RouteTable | Mapping):
            raise ConfigurationError(
                f"models is of type {type(models).__name__}. Give an LLMRegistry, or a dict of models by key."
            )
        if selector is not None:
            _check_selector(selector)
        self.models = models
        self._table = models if isinstance(models, RouteTable) else ModelDict(models)
        self._selector = selector
        self._default = default
        if default is not None:
            self._table.check_key(default)

    async def around_model(self, request: Request, call: CallModel, io: IO) -> Response:
        """Choose a model, and send the request on to it."""
        choice: object = request.model
        if self._selector is not None:
            choice = self._selector(request, self.models)
            if type(choice) is not str:
                choice = await io.resolve(choice)
        route, reason = self._route(choice, request.model)
        send = partial(_send, request, call)
        if route.links is None:
            return await send_to(route, reason, send, io)
        ask = Ask(request.messages, request.system_message, request.tools, may_shrink=True)
        return await Failover(ask, send, io).run(route, reason)

    def _route(self, choice: object, own: BaseChatModel) -> tuple[Route, str]:
        if choice is own and self._default is not None:
            return self._table.route_to(self._default, own), "the agent's own model"
        if self._selector is not None:
            return self._table.read(choice, own), "chosen by the selector"
        return self._table.route_by_purpose(own) or (self._table.read(own, own), "the agent's own model")


def _check_selector(selector: Selector) -> None:
    try:
        signature_of(selector).bind(None, None)
    except TypeError:
        raise ConfigurationError(
            "selector must be a function of two arguments, such as lambda request, models: 'fast'."
        ) from None


def _send(request: Request, call: CallModel, model: BaseChatModel) -> Awaitable[Response]:
    """Pass the request on to a model, as that model can read it."""
    dialect, system, settings = dialect_of(model), request.system_message, request.model_settings
    messages = portable_history(request.messages, dialect)
    tools = portable_tools(request.tools, dialect)
    if system and type(system.content) is not str:
        system = portable_message(system, dialect)
    settings = portable_settings(settings, model, dialect)
    choice = request.tool_choice and portable_choice(request.tool_choice, dialect)
    if (
        model is not request.model
        or system is not request.system_message
        or messages is not request.messages
        or tools is not request.tools
        or settings is not request.model_settings
        or choice is not request.tool_choice
    ):
        request = request.override(
            model=model,
            system_message=system,
            messages=messages,
            tools=tools,
            tool_choice=choice,
            model_settings=settings,
        )
    return call(request)
