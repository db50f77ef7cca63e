"""A user's own function as a chat model, whose calls are counted, recorded and capped like any other."""

import copy
import inspect
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._settings import signature_of
from langchain_governor._upstream.binding import ModelBinding, with_binding
from langchain_governor._upstream.usage_counts import from_metadata, from_raw
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.forms import json_object
from langchain_governor.functions.values import as_text, describe
from langchain_governor.models import catalog
from langchain_governor.models.ids import COMPATIBLE, PROVIDERS, parse_model
from langchain_governor.models.target import Target
from langchain_governor.models.tokens import TokenUsage

_TOOL_PROTOCOL = (
    'You may use the tools below. To use one, reply with JSON only: {"tool": "<its name>", "arguments": '
    "{...}}. You will then be given its result. When you need no tool, give your answer as usual."
)
_USAGE_KEYS = (("input_tokens", "output_tokens"), ("prompt_tokens", "completion_tokens"))


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _content(messages: Sequence[BaseMessage], tools: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Flatten a conversation to blocks that the function is free to change."""
    blocks = [_text("\n".join([_TOOL_PROTOCOL, *(as_text(t["function"]) for t in tools)]))] if tools else []
    for message in messages:
        if message.type == "ai":
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            uses = [as_text({"tool": call["name"], "arguments": call["args"]}) for call in calls]
            blocks.append(_text("\n".join(filter(None, ["You replied:", message.text, *uses]))))
        elif message.type == "tool" and isinstance(message, ToolMessage):
            blocks.append(_text(f"The tool `{message.name}` returned:\n{message.text}"))
        elif isinstance(content := message.content, str):
            blocks.append({"type": "text", "text": content})
        else:
            blocks += [_text(block) if isinstance(block, str) else copy.deepcopy(block) for block in content]
    return blocks


def _usage(usage: object) -> UsageMetadata:
    """Read a usage block in LangChain's, OpenAI's or Anthropic's format, as a dict or as an SDK's object."""
    if isinstance(usage, BaseModel):
        usage = usage.model_dump()
    fields = usage if isinstance(usage, Mapping) else getattr(usage, "__dict__", {})
    if not any(all(type(n) is int and n >= 0 for n in map(fields.get, keys)) for keys in _USAGE_KEYS):
        raise ConfigurationError(
            f"The call= function returned the usage {describe(usage)}. Return whole numbers, zero or more: "
            "(text, {'input_tokens': 120, 'output_tokens': 8})."
        )
    is_langchain = "input_token_details" in fields or "output_token_details" in fields
    read = (from_metadata if is_langchain else from_raw)(fields) or TokenUsage(0, 0)
    counts = UsageMetadata(
        input_tokens=read.input_tokens,
        output_tokens=read.output_tokens,
        total_tokens=read.input_tokens + read.output_tokens,
    )
    parts: Any = {
        "cache_read": read.cache_read_tokens,
        "cache_creation": read.cache_write_tokens,
        "ephemeral_1h_input_tokens": read.cache_write_1h_tokens or 0,
        "audio": read.input_audio_tokens,
    }
    counts["input_token_details"] = parts
    counts["output_token_details"] = {"reasoning": read.reasoning_tokens, "audio": read.output_audio_tokens}
    return counts


def _message(returned: object, with_tools: bool) -> AIMessage:
    if isinstance(returned, AIMessage):
        return returned.model_copy()
    text, usage = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
    if not isinstance(text, str):
        raise ConfigurationError(
            f"The call= function returned {type(text).__name__}. Return the reply's text, (text, usage) or "
            "an AIMessage."
        )
    counts = None if usage is None else _usage(usage)
    use = json_object(text) if with_tools else {}
    if isinstance(use.get("tool"), str) and isinstance(arguments := use.get("arguments") or {}, dict):
        call = {"name": use["tool"], "args": arguments, "id": f"call_{uuid.uuid4().hex[:24]}"}
        return AIMessage("", tool_calls=[call], usage_metadata=counts)
    return AIMessage(text, usage_metadata=counts)


def _takes_three_by_position(signature: inspect.Signature) -> bool:
    """Raise `TypeError` if the function takes them neither so nor by keyword."""
    try:
        signature.bind([], "", None)
    except TypeError:
        signature.bind([], model="", response_format=None)
        return False
    return True


def _target(name: str) -> Target:
    """Take a name whole, unless it begins with a provider that we or the catalog know. Any name will do."""
    with suppress(ConfigurationError):
        target = parse_model(name)
        if target.provider in PROVIDERS or catalog.tariff(target.provider, target.name, None, time.time()):
            return target
    return Target(COMPATIBLE, name)


class CallModel(BaseChatModel):
    """Sends each request to `fn(content, model, response_format)`.

    Attributes:
        function: The user's function.
        by_position: Whether it takes `model` and `response_format` by position, rather than by keyword.
        given_name: The model's name as the user wrote it, which the function gets back.
        target: The provider and name that its price and window are looked up by.
        max_tokens: The default of the function's `max_tokens` parameter. Only a function that has one can be
            given a lower cap by a budget.
    """

    function: Callable[..., Any] = Field(exclude=True, repr=False)
    by_position: bool
    given_name: str
    target: Target
    max_tokens: int | None

    @classmethod
    def of(cls, function: Callable[..., Any], name: object) -> Self:
        """Check and wrap a function."""
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(
                "With call=, model must be the model's name, which its price and window are looked up by: "
                "Runtime(call=fn, model='openai:gpt-5.4-mini')."
            )
        try:
            signature = signature_of(function)
            by_position = _takes_three_by_position(signature)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"call must be a function fn(content, model, response_format): {error}."
            ) from None
        cap = signature.parameters.get("max_tokens")
        return cls(
            function=function,
            by_position=by_position,
            given_name=name,
            target=_target(name),
            max_tokens=cap.default if cap and type(cap.default) is int else None,
            metadata=with_binding(None, ModelBinding(uuid=uuid.uuid4(), accepts_cap=cap is not None)),
            cache=False,  # LangChain's cache could not tell two functions apart.
        )

    @property
    def _llm_type(self) -> str:
        return "governor-call"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        provider, name = self.target[:2]
        params = LangSmithParams(ls_provider=provider, ls_model_name=name, ls_model_type="chat")
        if cap := kwargs.get("max_tokens") or self.max_tokens:
            params["ls_max_tokens"] = cap
        return params

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. The function has only text, so they are described in it and called through it."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    async def _answer(self, messages: list[BaseMessage], settings: Mapping[str, Any], io: IO) -> ChatResult:
        tools = [tool for tool in settings.get("tools", ()) if "function" in tool]
        content = _content(messages, tools)
        named = {"model": self.given_name, "response_format": copy.deepcopy(settings.get("response_format"))}
        cap = {"max_tokens": settings["max_tokens"]} if settings.get("max_tokens") else {}

        def call() -> Any:
            if self.by_position:
                return self.function(content, *named.values(), **cap)
            return self.function(content, **named, **cap)

        pending = call() if inspect.iscoroutinefunction(self.function) else await io.call(call)
        message = _message(await io.resolve(pending), bool(tools))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return drive(self._answer(messages, kwargs, BLOCKING))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await self._answer(messages, kwargs, ASYNC)
