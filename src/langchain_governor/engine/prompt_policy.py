"""What to add to an agent's system message."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Self

from langchain_core.messages import BaseMessage, SystemMessage, get_buffer_string

from langchain_governor._io import IO
from langchain_governor._upstream.hooks import Request
from langchain_governor._upstream.system_message import Content, join_content
from langchain_governor.errors import ConfigurationError, suggest

if TYPE_CHECKING:  # Slow to import, so only a template loads it.
    from langchain_core.prompts import BaseChatPromptTemplate, BasePromptTemplate

Prompt = str | SystemMessage | None
PromptFunction = Callable[[Request], Prompt | Awaitable[Prompt]]
type PromptSource = PromptPolicy | str | SystemMessage | BasePromptTemplate[Any] | PromptFunction

_MISSING = object()


@dataclass(frozen=True, slots=True)
class PromptPolicy:
    """The text that an agent's system message gains. Build one with `static`, `dynamic` or `template`.

    Attributes:
        source: The fixed prompt, or the function of the request that gives one.
    """

    source: str | SystemMessage | PromptFunction

    def __post_init__(self) -> None:
        if not isinstance(self.source, (str, SystemMessage)) and not callable(self.source):
            raise ConfigurationError(
                "A prompt is a string, a SystemMessage, a function of the request, a prompt template or a "
                f"PromptPolicy, not {type(self.source).__name__}."
            )

    @classmethod
    def static(cls, text: str | SystemMessage) -> Self:
        """Add the same text to every request. Braces in it are only text."""
        if not isinstance(text, (str, SystemMessage)):
            raise ConfigurationError(
                f"PromptPolicy.static takes a string or a SystemMessage, not {type(text).__name__}. "
                "Use PromptPolicy.dynamic for a function, and PromptPolicy.template for a template."
            )
        return cls(text)

    @classmethod
    def dynamic(cls, fn: PromptFunction) -> Self:
        """Add what `fn(request)` returns: a string, a `SystemMessage` or `None`. It may be async."""
        if not callable(fn):
            raise ConfigurationError(
                f"PromptPolicy.dynamic takes a function of the request, not {type(fn).__name__}. "
                "Use PromptPolicy.static for fixed text."
            )
        return cls(fn)

    @classmethod
    def template(cls, t: BasePromptTemplate[Any] | str) -> Self:
        """Add a template, filled from the runtime context and then from the agent's state.

        Args:
            t: A `PromptTemplate`, a `ChatPromptTemplate`, or a string with `{variables}`.
        """
        from langchain_core.prompts import BaseChatPromptTemplate, BasePromptTemplate, PromptTemplate

        if isinstance(t, str):
            try:
                t = PromptTemplate.from_template(t)
            except ValueError as error:
                raise ConfigurationError(
                    f"PromptPolicy.template: {error}. Write a literal brace twice."
                ) from None
        if not isinstance(t, BasePromptTemplate):
            raise ConfigurationError(
                "PromptPolicy.template takes a PromptTemplate, a ChatPromptTemplate or a string, "
                f"not {type(t).__name__}."
            )
        return cls(partial(_fill_chat, t) if isinstance(t, BaseChatPromptTemplate) else partial(_fill, t))

    @classmethod
    def of(cls, prompt: PromptSource) -> PromptPolicy:
        """Return the policy for a prompt in any form. A bare string is static."""
        if isinstance(prompt, PromptPolicy):
            return prompt
        if isinstance(prompt, (str, SystemMessage)) or callable(prompt):
            return cls(prompt)
        from langchain_core.prompts import BasePromptTemplate

        return cls.template(prompt) if isinstance(prompt, BasePromptTemplate) else cls(prompt)

    async def content(self, request: Request, io: IO) -> Content:
        """Return what to add to this request's system message."""
        made: Any = self.source(request) if callable(self.source) else self.source
        prompt = made if isinstance(made, str) else await io.resolve(made)
        if isinstance(prompt, str):
            return prompt
        if isinstance(prompt, SystemMessage):
            return prompt.content
        if prompt is None:
            return ""
        raise ConfigurationError(
            f"A dynamic prompt returned {type(prompt).__name__}. Return a string, a SystemMessage or None."
        )


def _values(template: BasePromptTemplate[Any], request: Request) -> dict[str, Any]:
    context = getattr(request.runtime, "context", None)
    state: Mapping[str, Any] = request.state
    values = {}
    for name in (*template.input_variables, *template.optional_variables):
        found = (
            context.get(name, _MISSING) if isinstance(context, Mapping) else getattr(context, name, _MISSING)
        )
        if found is _MISSING:
            found = state.get(name, _MISSING)
        if found is not _MISSING:
            values[name] = found
        elif name in template.input_variables:
            known = {*state, *(context if isinstance(context, Mapping) else getattr(context, "__dict__", ()))}
            raise ConfigurationError(
                f"The prompt template needs {name!r}, which is in neither the runtime context nor the "
                f"agent's state. Pass it in context=, or add it to the state schema. {suggest(name, known)}"
            )
    return values


def _fill(template: BasePromptTemplate[Any], request: Request) -> str:
    return str(template.format(**_values(template, request)))


def _fill_chat(template: BaseChatPromptTemplate, request: Request) -> SystemMessage:
    values = _values(template, request)
    if "messages" in values:
        values["messages"] = []  # A placeholder for the conversation, which the request already has.
    return SystemMessage(_as_content(template.format_messages(**values)))


def _as_content(messages: list[BaseMessage]) -> Content:
    """Flatten a chat template. Example turns keep their speaker; a lone message is the prompt itself."""
    parts = [
        message.content if message.type == "system" or len(messages) == 1 else get_buffer_string([message])
        for message in messages
    ]
    empty: Content = ""
    return reduce(join_content, parts, empty)
