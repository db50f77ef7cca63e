"""Builds a shorter list of messages for one request. The messages that it is given are never changed."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_governor._upstream.messages import (
    is_pinned,
    is_screenshot,
    nested_results,
    read_content,
    resumed_replies,
    without_thoughts,
)
from langchain_governor._upstream.stored_history import unstored
from langchain_governor.context.meter import Meter
from langchain_governor.context.trim_plan import Plan, plan_trim
from langchain_governor.engine.context_history import Entry
from langchain_governor.engine.counting import RequestCount

_MARK = "\n[... {:,} characters cut to fit the context window ...]\n"
_MEDIA_MARK = "[{} cut to fit the context window]"


def trim(
    messages: Sequence[BaseMessage], count: RequestCount, limit: float, is_stored: bool
) -> list[BaseMessage]:
    """Return the messages to send so that the request's local count is within `limit`, if any are so few.

    If the history `is_stored` at the provider, a shorter one is sent whole in its place.
    """
    meter, history = count.meter, count.messages
    plan = _plan(count, limit)
    if not plan.allowances and len(plan.kept) == len(history):
        return list(messages)
    order = _placed(plan.kept, count.entries) if meter.family.places_system else plan.kept
    kept = [
        _shorten(history[index], plan.allowances[index], meter)
        if index in plan.allowances
        else history[index]
        for index in order
    ]
    if meter.family.binds_thoughts:
        kept = [without_thoughts(message) for message in kept]
    return [*messages[: len(messages) - len(history)], *(map(unstored, kept) if is_stored else kept)]


def _plan(count: RequestCount, limit: float) -> Plan:
    entries, history = count.entries, count.messages
    room = limit - count.local + (entries[-1].tokens + entries[-1].carried.thoughts - 1 if entries else 0)
    summary = entries[-1].carried.start if entries else None
    return plan_trim(
        [entry.role for entry in entries],
        [entry.own if entry.index >= (summary or 0) or entry.role == "system" else 0 for entry in entries],
        [index for index, message in enumerate(history) if is_pinned(message)],
        room,
        set(resumed_replies(history)),
        summary,
    )


def _placed(kept: list[int], entries: list[Entry]) -> list[int]:
    """Move to the front each system message that is no longer between a user's turn and its reply."""
    rows = [(role, list(row)) for role, row in groupby(kept, lambda index: entries[index].role)]
    roles = ["assistant", *(role for role, _ in rows), "assistant"]
    moved = {
        index
        for at, (role, row) in enumerate(rows)
        if role == "system" and (roles[at] == "assistant" or roles[at + 2] != "assistant")
        for index in row
    }
    return sorted(kept, key=lambda index: index not in moved)


def _shorten(message: BaseMessage, allowance: float, meter: Meter) -> BaseMessage:
    if is_screenshot(message):
        return message
    allowance -= meter.framing.message
    content: Any
    if nested := nested_results(message):
        share = allowance / len(nested)
        content = [
            {**block, nested[at]: _shorten_content(block.get(nested[at]), share, meter)}
            if at in nested
            else block
            for at, block in enumerate[Any](message.content)
        ]
    else:
        content = _shorten_content(message.content, allowance, meter)
    return message.model_copy(update={"content": content})


def _shorten_content(content: Any, allowance: float, meter: Meter) -> str | list[Any]:
    """Keep attachments while they take under half of the allowance, and the start and end of the text."""
    texts: list[str] = []
    attachments: list[Any] = []
    left = allowance
    for block in content if isinstance(content, list) else [content]:
        parts = read_content(block)
        tokens = meter.message(parts)[0] if parts.media else 0
        if parts.media and left - tokens >= allowance / 2:
            attachments.append(block)
            left -= tokens
        else:
            texts += [*parts.texts, *(_MEDIA_MARK.format(media.kind) for media in parts.media)]
    text = _shorten_text("\n".join(texts), left, meter)
    return [{"type": "text", "text": text}, *attachments] if attachments and text else attachments or text


def _shorten_text(text: str, allowance: float, meter: Meter) -> str:
    shortened, keep = text, len(text)
    while keep and (tokens := meter.text(shortened)) > allowance:
        keep = int(keep * max(0, allowance) / tokens * 0.97) if tokens else 0
        end = keep // 3
        shortened = text[: keep - end] + _MARK.format(len(text) - keep) + text[len(text) - end :]
    return shortened
