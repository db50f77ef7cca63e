"""The ways to call a runtime, in the shape of LangChain's chat models."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Literal, cast, overload

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig

from langchain_governor._io import ASYNC, BLOCKING, drive
from langchain_governor._settings import reject_unknown
from langchain_governor.engine.context_snapshot import read_messages
from langchain_governor.errors import ConfigurationError
from langchain_governor.registry.dispatch import Dispatch
from langchain_governor.registry.structured import Method, Structured, StructuredOrError, StructuredResult

# Providers reject these in a request that offers no tool.
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "strict")
_MEASURED = ("tools", "tool_choice", "response_format")


class _Bound(RunnableBinding[LanguageModelInput, AIMessage]):
    """A runtime with keywords that each of its calls gets."""

    def context_snapshot(self, messages: Any = None, **options: Any) -> Any:
        """Measure a request, with the tools and the response format that are bound."""
        bound = {name: value for name, value in self.kwargs.items() if name in _MEASURED}
        return cast(Any, self.bound).context_snapshot(messages, **bound | options)


class ModelCalls(Runnable[LanguageModelInput, AIMessage]):
    """The calling side of `LLM`: plain, streamed, with tools and typed, each through one `Dispatch`."""

    def _dispatch(self, config: RunnableConfig | None) -> Dispatch:
        raise NotImplementedError

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """Return the model's reply. Keywords go to the model."""
        return drive(self._dispatch(config).reply(read_messages(input), kwargs, BLOCKING))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """Return the model's reply. Keywords go to the model."""
        return await self._dispatch(config).reply(read_messages(input), kwargs, ASYNC)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Yield the model's reply as it is written."""
        yield from self._dispatch(config).stream(read_messages(input), kwargs)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """Yield the model's reply as it is written."""
        async with aclosing(self._dispatch(config).astream(read_messages(input), kwargs)) as chunks:
            async for chunk in chunks:
                yield chunk

    def bind(self, **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """Give each call some keywords."""
        return _Bound(bound=self, kwargs=kwargs, config={})

    def bind_tools(
        self, tools: Sequence[Any], *, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools, in the format of whichever model serves each call. `with_config` fills in `config`."""
        if isinstance(tools, str | Mapping | Runnable) or not isinstance(tools, Iterable):
            raise ConfigurationError(f"bind_tools takes a list, not {type(tools).__name__}. Write [tool].")
        if tools := list(tools):
            kwargs["tools"] = tools
        else:
            kwargs = {name: value for name, value in kwargs.items() if name not in _NEED_TOOLS}
        return _configured(self.bind(**kwargs), config)

    @overload
    def structured[T](
        self,
        schema: type[T],
        *,
        include_raw: Literal[True],
        method: Method | None = ...,
        retries: int = ...,
        strict: bool | None = ...,
    ) -> Runnable[LanguageModelInput, StructuredResult[T]]: ...
    @overload
    def structured[T](
        self,
        schema: type[T],
        *,
        include_raw: Literal[False] = ...,
        method: Method | None = ...,
        retries: int = ...,
        strict: bool | None = ...,
    ) -> Runnable[LanguageModelInput, T]: ...
    @overload
    def structured(
        self,
        schema: dict[str, Any],
        *,
        include_raw: bool = ...,
        method: Method | None = ...,
        retries: int = ...,
        strict: bool | None = ...,
    ) -> Runnable[LanguageModelInput, Any]: ...
    def structured(
        self,
        schema: Any,
        *,
        include_raw: bool = False,
        method: Method | None = None,
        retries: int = 2,
        strict: bool | None = None,
        config: RunnableConfig | None = None,
        **unknown: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable whose output is an instance of the schema. Every attempt is charged.

        Args:
            schema: A pydantic model, a dataclass, a `TypedDict` or a JSON Schema.
            include_raw: Return a dict of `parsed`, `raw`, `usage` and `attempts` instead.
            method: How the provider is asked. By default, as its LangChain package prefers.
            retries: How often to ask again, with the validation error, before `StructuredOutputError`.
            strict: OpenAI's strict mode.
            config: The runnable's config. `with_config` fills it in.
            **unknown: Refused.
        """
        reject_unknown(ModelCalls.structured, unknown, "LLM.structured")
        return _configured(Structured(self._dispatch, schema, method, strict, retries, include_raw), config)

    def with_structured_output(
        self,
        schema: type | dict[str, Any],
        *,
        include_raw: bool = False,
        method: Method | None = None,
        retries: int = 0,
        strict: bool | None = None,
        config: RunnableConfig | None = None,
        **unknown: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return `structured` as LangChain's chat models have it, which by default asks only once.

        With `include_raw`, the output is a dict of `raw`, `parsed` and `parsing_error`, and a reply that
        does not fit is not raised.
        """
        reject_unknown(ModelCalls.with_structured_output, unknown, "LLM.with_structured_output")
        step = StructuredOrError if include_raw else Structured
        return _configured(step(self._dispatch, schema, method, strict, retries, include_raw), config)


def _configured[T](step: Runnable[Any, T], config: RunnableConfig | None) -> Runnable[Any, T]:
    """Keep the labels of `llm.with_config(...)`, which hands its config only to a method that asks for it."""
    return step.with_config(config) if config else step
