"""A chat model that answers from a script."""

import json
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PositiveInt, ValidationError, field_validator

from langchain_governor._io import ASYNC, BLOCKING, IO, drive
from langchain_governor._settings import describe
from langchain_governor.errors import ConfigurationError, suggest
from langchain_governor.testing.reply import CHARACTERS_PER_TOKEN, Reply, estimate_output, usage_of

_KEPT_REQUESTS = 1_000
_CAP_KEYWORDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_WORD = re.compile(r"\S+\s*|\s+")


class ScriptedRequest(NamedTuple):
    """One request that a `ScriptedChatModel` got.

    Attributes:
        messages: The messages, with the system message first.
        tools: The names of the tools on offer.
        max_tokens: The output cap that applied.
        settings: The call's keywords, such as `tool_choice` and the tools' schemas.
    """

    messages: list[BaseMessage]
    tools: list[str]
    max_tokens: int | None
    settings: Mapping[str, Any]


class _Playback:
    """The place in the script. Copies of a model share it, since middleware call copies."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = 0
        self.requests: deque[ScriptedRequest] = deque(maxlen=_KEPT_REQUESTS)

    def __deepcopy__(self, memo: object) -> _Playback:
        return self


class ScriptedChatModel(BaseChatModel):
    """A chat model for tests: it answers from a script, reports usage, streams and obeys output caps.

    Attributes:
        replies: One entry for each call, and the last one repeats. An entry is a string, a `Reply`, an
            `AIMessage`, an exception to raise, or a function (sync or async) that takes the messages and
            returns one of those.
        model: The `provider:name` that the model poses as, which decides its price and window.
        max_tokens: The output cap when a call sets none. A longer reply is cut, and loses its tool calls.
    """

    replies: list[Any] = Field(default=["OK"], min_length=1, exclude=True, repr=False)
    model: str = "openai:gpt-5.4-mini"
    max_tokens: PositiveInt | None = None
    playback: _Playback = Field(default_factory=_Playback, exclude=True, repr=False)

    def __init__(self, replies: object = ("OK",), **fields: Any) -> None:
        known = type(self).model_fields
        for keyword in fields.keys() - known.keys():
            raise ConfigurationError(
                f"ScriptedChatModel: unknown keyword {keyword!r}. {suggest(keyword, known)}"
            )
        fields["replies"] = replies if isinstance(replies, (list, tuple)) else [replies]
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ConfigurationError(f"ScriptedChatModel: {describe(error, known)}") from None

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        if not all(model.partition(":")):
            raise ValueError("write it as provider:name, such as 'openai:gpt-5.4-mini'")
        return model

    @property
    def calls(self) -> int:
        """How many requests the model and its copies got."""
        return self.playback.calls

    @property
    def requests(self) -> list[ScriptedRequest]:
        """The latest 1,000 of those requests, oldest first."""
        with self.playback.lock:
            return list(self.playback.requests)

    @property
    def model_name(self) -> str:
        """The model's name without its provider."""
        return self.model.partition(":")[2]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model_name, "max_tokens": self.max_tokens}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        provider, _, name = self.model.partition(":")
        params = LangSmithParams(ls_provider=provider, ls_model_name=name, ls_model_type="chat")
        if cap := self._cap(kwargs):
            params["ls_max_tokens"] = cap
        return params

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        parallel_tool_calls: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. They are recorded with each request, and do not change the script."""
        if tool_choice:
            kwargs["tool_choice"] = tool_choice
        if parallel_tool_calls is not None:
            kwargs["parallel_tool_calls"] = parallel_tool_calls
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return ChatResult(
            generations=[ChatGeneration(message=drive(self._answer(messages, kwargs, BLOCKING)))]
        )

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=await self._answer(messages, kwargs, ASYNC))])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        yield from _chunks(drive(self._answer(messages, kwargs, BLOCKING)))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _chunks(await self._answer(messages, kwargs, ASYNC)):
            yield chunk

    def _cap(self, settings: Mapping[str, Any]) -> int | None:
        return next((settings[key] for key in _CAP_KEYWORDS if settings.get(key)), self.max_tokens)

    async def _answer(self, messages: list[BaseMessage], settings: Mapping[str, Any], io: IO) -> AIMessage:
        tools = [tool.get("function", tool) for tool in settings.get("tools", ())]
        cap = self._cap(settings)
        names = [tool.get("name") or tool.get("type", "") for tool in tools]
        playback = self.playback
        with playback.lock:
            entry = self.replies[min(playback.calls, len(self.replies) - 1)]
            playback.calls += 1
            playback.requests.append(ScriptedRequest(messages, names, cap, settings))
        if callable(entry):
            entry = await io.resolve(entry(messages))
        message = _to_message(entry, messages, tools)
        usage = message.usage_metadata
        finish = "tool_calls" if message.tool_calls else "stop"
        if usage and cap and usage["output_tokens"] > cap:
            message = _cut(message, cap)
            finish = "length"
        defaults = {"model_name": self.model_name, "finish_reason": finish}
        message.response_metadata = defaults | message.response_metadata
        return message


def _to_message(entry: object, messages: list[BaseMessage], tools: list[dict[str, Any]]) -> AIMessage:
    if isinstance(entry, str):
        entry = Reply(entry)
    if isinstance(entry, Reply):
        return entry.to_message(_estimate_input(messages, tools) if entry.input_tokens is None else 0)
    if isinstance(entry, AIMessage):
        message = entry.model_copy(deep=True)  # LangChain writes an id into the message that it is given.
        if message.usage_metadata is None:
            output = estimate_output(message.text, message.tool_calls)
            message.usage_metadata = usage_of(_estimate_input(messages, tools), output)
        return message
    if isinstance(entry, BaseException):
        raise entry
    raise ConfigurationError(
        f"ScriptedChatModel: a reply is a string, a Reply, an AIMessage, an exception or a function "
        f"that returns one, not {type(entry).__name__}."
    )


def _estimate_input(messages: list[BaseMessage], tools: list[dict[str, Any]]) -> int:
    size = sum([len(m.content if type(m.content) is str else m.text) for m in messages])
    size += sum(len(tool.get("name", "")) + len(tool.get("description", "")) for tool in tools)
    return size // CHARACTERS_PER_TOKEN + 3 * len(messages)


def _cut(message: AIMessage, cap: int) -> AIMessage:
    """Return the part of a reply that fits an output cap."""
    usage = message.usage_metadata
    assert usage is not None
    text = message.text[: len(message.text) * cap // usage["output_tokens"]]
    usage = usage | usage_of(usage["input_tokens"], cap)
    if reasoning := usage.get("output_token_details", {}).get("reasoning"):
        usage["output_token_details"] = {"reasoning": min(reasoning, cap)}
    return AIMessage(text, usage_metadata=usage)


def _chunks(message: AIMessage) -> Iterator[ChatGenerationChunk]:
    """Yield a reply word by word, then its tool calls and usage."""
    content = message.content
    for piece in _WORD.findall(content) if isinstance(content, str) else [content]:
        yield ChatGenerationChunk(message=AIMessageChunk(content=piece, id=message.id))
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(message.tool_calls)
    ]
    last = AIMessageChunk(
        content="",
        id=message.id,
        tool_call_chunks=calls,
        usage_metadata=message.usage_metadata,
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        chunk_position="last",
    )
    yield ChatGenerationChunk(message=last)
