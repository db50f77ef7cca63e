"""A request measured against a window, and the guard's warnings about one."""

from dataclasses import dataclass, field
from typing import Literal

WarningKind = Literal["near_limit", "over_limit", "trimmed", "unknown_window"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextSnapshot:
    """One request measured against its model's window.

    Attributes:
        model: The model, as `provider:name`.
        max_context_tokens: The window, or `None` if it is not known.
        estimated_input_tokens: The whole input: the sum of the three parts below.
        reserved_output_tokens: The room kept for the reply.
        remaining_tokens: The window less input and reserved output. Negative when the request is too long.
        context_used_percent: Input plus reserved output, as a percentage of the window.
        count_source: How the input was counted, such as `tiktoken`, `anchored` or `estimate`.
        system_tokens: The system prompt.
        tool_tokens: Tool schemas, the response format, and the provider's preamble for them.
        message_tokens: Messages and files.
    """

    model: str
    max_context_tokens: int | None
    estimated_input_tokens: int
    reserved_output_tokens: int
    remaining_tokens: int | None = field(init=False)
    context_used_percent: float | None = field(init=False)
    count_source: str
    system_tokens: int
    tool_tokens: int
    message_tokens: int

    def __post_init__(self) -> None:
        window, used = self.max_context_tokens, self.estimated_input_tokens + self.reserved_output_tokens
        object.__setattr__(self, "remaining_tokens", window - used if window else None)
        object.__setattr__(self, "context_used_percent", 100 * used / window if window else None)

    def __str__(self) -> str:
        reserved = f" and {self.reserved_output_tokens:,} reserved" if self.reserved_output_tokens else ""
        share = (
            f"{self.context_used_percent:.0f}% of a window of {self.max_context_tokens:,}"
            if self.max_context_tokens
            else "window unknown"
        )
        return (
            f"{self.model}: {self.estimated_input_tokens:,} input tokens{reserved}, {share} "
            f"(system {self.system_tokens:,}, tools {self.tool_tokens:,}, messages {self.message_tokens:,}; "
            f"{self.count_source})"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextWarning:
    """What the guard tells subscribers about one request.

    Attributes:
        kind: `near_limit`, `over_limit`, `trimmed` or `unknown_window`.
        message: A sentence for a log or a user.
        snapshot: The request. For `trimmed`, as it was sent.
        limit: The most input that the budget allows.
    """

    kind: WarningKind
    message: str
    snapshot: ContextSnapshot
    limit: int | None
