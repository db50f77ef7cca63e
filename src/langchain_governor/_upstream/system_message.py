"""Adds to a system message without losing what is in it."""

from typing import Any

from langchain_core.messages import SystemMessage

Content = str | list[str | dict[str, Any]]


def append_content(message: SystemMessage | None, addition: Content) -> SystemMessage:
    """Return a copy of `message` that ends with `addition`.

    Blocks stay blocks, because joining them into a string would drop attributes such as `cache_control`.
    Plain strings stay a string, which every OpenAI-compatible server accepts.
    """
    if message is None:
        return SystemMessage(addition)
    return message.model_copy(update={"content": join_content(message.content, addition)})


def join_content(first: Content, second: Content) -> Content:
    """Join two contents, with a blank line between them."""
    if not first or not second:
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    head, *rest = _blocks(second)
    if head.get("type") == "text":  # Some providers join text blocks with nothing between them.
        head = {**head, "text": f"\n\n{head['text']}"}
    return [*_blocks(first), head, *rest]


def _blocks(content: Content) -> list[dict[str, Any]]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
