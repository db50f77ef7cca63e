"""One scripted reply, and the message that it becomes."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, UsageMetadata

from langchain_governor.errors import ConfigurationError

CHARACTERS_PER_TOKEN = 4

ScriptedCall = str | tuple[str, Mapping[str, Any]] | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Reply:
    """What a `ScriptedChatModel` answers, and the usage that it reports.

    Attributes:
        text: The reply's text.
        tool_calls: Each is a tool's name, a `(name, args)` pair, or a dict with `name`, `args` and
            perhaps `id`. A call with no id gets a new one each time the reply is given.
        input_tokens: All input, cached tokens included. Estimated from the request when left out.
        output_tokens: All output, reasoning included. Estimated from the reply when left out.
        cache_read_tokens: The part of the input read from the provider's prompt cache.
        cache_write_tokens: The part of the input written to it.
        reasoning_tokens: The part of the output spent on reasoning.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ScriptedCall] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.tool_calls, (str, Mapping)):
            raise ConfigurationError("Reply: tool_calls is a list, such as [('search', {'query': 'tea'})].")
        for part in ("input", "output", "cache_read", "cache_write", "reasoning"):
            count = getattr(self, f"{part}_tokens")
            if count is not None and (not isinstance(count, int) or count < 0):
                raise ConfigurationError(f"Reply: {part}_tokens must be a whole number, 0 or more.")

    def to_message(self, estimated_input: int) -> AIMessage:
        """Build a new message, with `estimated_input` as its input count unless the reply has one."""
        calls = [_tool_call(call) for call in self.tool_calls]
        read, write, reasoning = self.cache_read_tokens, self.cache_write_tokens, self.reasoning_tokens
        usage = usage_of(
            max(estimated_input, read + write) if self.input_tokens is None else self.input_tokens,
            estimate_output(self.text, calls) + reasoning
            if self.output_tokens is None
            else self.output_tokens,
        )
        if read or write:
            usage["input_token_details"] = {"cache_read": read, "cache_creation": write}
        if reasoning:
            usage["output_token_details"] = {"reasoning": reasoning}
        return AIMessage(self.text, tool_calls=calls, usage_metadata=usage)


def usage_of(input_tokens: int, output_tokens: int) -> UsageMetadata:
    """Return LangChain's record of two counts."""
    total = input_tokens + output_tokens
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": total}


def estimate_output(text: str, calls: Sequence[ToolCall]) -> int:
    """Return a rough count of a reply's tokens."""
    size = len(text) + sum(len(call["name"]) + len(json.dumps(call["args"])) for call in calls)
    return size // CHARACTERS_PER_TOKEN + 1


def _tool_call(call: ScriptedCall) -> ToolCall:
    if isinstance(call, str):
        call = {"name": call}
    elif not isinstance(call, Mapping):
        call = {"name": call[0], "args": call[1]}
    call_id = call.get("id") or f"call_{os.urandom(8).hex()}"
    return {"name": call["name"], "args": dict(call.get("args", {})), "id": call_id, "type": "tool_call"}
