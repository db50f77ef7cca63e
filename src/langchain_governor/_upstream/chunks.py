"""The output that a stream has delivered so far."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, LLMResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from langchain_governor._upstream.messages import REASONING_BLOCKS

_TEXT_KEYS = ("text", "reasoning", "thinking", "refusal", "summary", "reasoning_content")
_READABLE = ("text", *REASONING_BLOCKS)


def chunk_text(chunk: ChatGenerationChunk) -> str:
    """Return the billed output in one chunk: text, reasoning and tool arguments."""
    message = chunk.message
    content = message.content
    if not isinstance(content, str):
        content = "".join(map(_block_text, content))
    if calls := getattr(message, "tool_call_chunks", None):
        content += "".join((call["name"] or "") + (call["args"] or "") for call in calls)
    return content + str(message.additional_kwargs.get("reasoning_content") or "")


def _block_text(block: object) -> str:
    if isinstance(block, str):
        return block
    if isinstance(block, dict):
        return "".join(map(_block_text, filter(None, map(block.get, _TEXT_KEYS))))
    return "".join(map(_block_text, block)) if isinstance(block, list) else ""


def is_blank(block: str | Mapping[str, Any]) -> bool:
    """Say whether a block is text or reasoning with nothing to read."""
    return (isinstance(block, str) or block.get("type") in _READABLE) and not _block_text(block)


class EventText:
    """Reads the new output in each event of a v3 stream, where a tool call's arguments come cumulated."""

    def __init__(self) -> None:
        self._seen: dict[object, int] = {}
        self._last: object = None
        self._made = 0

    def chunk(self, event: Mapping[str, Any], chunks: Sequence[object]) -> ChatGenerationChunk | None:
        """Return an event's new output as a chunk, unless the model has reported `chunks` of its own."""
        delta = event.get("delta")
        if not delta or event is self._last or len(chunks) != self._made:
            return None
        self._last, self._made = event, self._made + 1
        text = _block_text(delta)
        if isinstance(arguments := delta.get("fields", {}).get("args"), str):
            text = arguments[self._seen.get(event.get("index"), 0) :]
            self._seen[event.get("index")] = len(arguments)
        return text_chunk(text)


def text_chunk(text: str) -> ChatGenerationChunk:
    """Return plain text as a chunk."""
    return ChatGenerationChunk(message=AIMessageChunk(content=text))


def partial_result(chunks: Sequence[ChatGenerationChunk]) -> LLMResult | None:
    """Return the reply so far. Under `invoke`, LangChain does not pass it along with an error."""
    merged = merge_chat_generation_chunks(list(chunks))
    return LLMResult(generations=[[merged]]) if merged else None
