"""Counts a conversation's messages, and on later steps only checks that they are unchanged.

Messages are compared by value with a copy taken when they were counted. A history that was reloaded from a
checkpointer is therefore recognised, and one that was edited in place is counted again from the edit.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_governor._upstream.messages import read_message
from langchain_governor.context.cache import RecentCache
from langchain_governor.context.meter import CacheWrite, Meter, Parts, longer_lived

_ENTRY_BYTES = 400
_ITEM_BYTES = 64
_NESTED = (dict, list, tuple)
_TEXT = (str, bytes)
# The latest messages, where one request usually differs from the last, stay out of a history's head.
_RECENT = 32
_CONTENT, _CALLS = attrgetter("content"), attrgetter("tool_calls")
INCOMPARABLE = (ValueError, TypeError, RuntimeError)  # As from an array in a tool call's arguments.

_histories: RecentCache[tuple[list["Entry"], "_Head | None"]] = RecentCache(48 * 1024 * 1024)


class Copier:
    """Copies nested lists and dicts, sharing their strings, and adds up roughly how many bytes they hold."""

    __slots__ = ("size",)

    def __init__(self) -> None:
        self.size = _ENTRY_BYTES

    def copy(self, value: Any) -> Any:
        """Return a copy that stays as it is when `value` is edited."""
        if type(value) is str:
            self.size += len(value)
            return value
        try:
            return self._copy(value)
        except RecursionError:
            return object()  # Equal to nothing, so the value is always counted again.

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            copied, items = dict(value), value.items()
        elif isinstance(value, list):
            copied, items = list(value), enumerate(value)  # type: ignore[assignment]
        else:
            return tuple(self._copy(list(value))) if isinstance(value, tuple) else value
        self.size += _ITEM_BYTES * len(value)
        for key, item in items:
            if isinstance(item, _TEXT):
                self.size += len(item)
            elif isinstance(item, _NESTED):
                copied[key] = self._copy(item)
        return copied


class Entry:
    """One counted message, with running totals for the history up to and including it.

    Attributes:
        role: Who the message is from.
        own: Its tokens, reasoning included.
        hosted: Whether the provider ran tools of its own for it.
        tokens: The running total without reasoning.
        thoughts: The reasoning that the provider would read if the history ended here.
        digest: A hash of the history so far.
        reply: The index of the latest assistant message, or -1.
        cache_write: The dearest cache marker so far.
        has_media: Whether there has been an attachment.
        size: Roughly the bytes that the entries so far keep alive.
    """

    __slots__ = (
        "cache_write", "calls", "content", "digest", "has_media", "hosted", "index", "invalid_calls", "name",
        "own", "reply", "role", "size", "thoughts", "tokens", "type",
    )  # fmt: skip

    def __init__(self, meter: Meter, message: BaseMessage, index: int, before: "Entry | None") -> None:
        fields, copier, family = message.__dict__, Copier(), meter.family
        self.index, self.type, self.name = index, type(message), fields["name"]
        self.content = copier.copy(fields["content"])
        self.calls = self.invalid_calls = None
        if "tool_calls" in fields and "invalid_tool_calls" in fields:
            self.calls = copier.copy(fields["tool_calls"])
            self.invalid_calls = copier.copy(fields["invalid_tool_calls"])

        try:
            parts = read_message(message)
            tokens, digest = meter.message(parts)
        except (
            TypeError,
            AttributeError,
            RecursionError,
        ):  # No provider takes this, but its package says so.
            parts = Parts("user", sealed=copier.size // 4)
            tokens, digest = meter.message(parts)
        thoughts = (
            meter.thoughts(parts)
            if (parts.thoughts or parts.hidden_thoughts) and family.sends_thoughts
            else 0.0
        )
        self.role, self.hosted, self.own = parts.role, parts.hosted, tokens + thoughts
        self.tokens: float = tokens
        self.thoughts: float = thoughts
        self.digest: int = digest
        self.reply: int = index if parts.role == "assistant" else before.reply if before else -1
        self.cache_write: CacheWrite = parts.cache_write
        self.has_media: bool = bool(parts.media)
        self.size: int = copier.size
        if before is not None:
            self.tokens += before.tokens
            if family.keeps_thoughts or parts.role != "user":
                self.thoughts += before.thoughts
            self.digest = hash((before.digest, digest))
            self.cache_write = longer_lived(before.cache_write, parts.cache_write)
            self.has_media |= before.has_media
            self.size += before.size


class _Head:
    """The older part of a long history, as columns that compare in half the time of a loop over entries.

    A message with no call is not checked for one: a new call needs a new result after it, which is noticed.
    A message with no name is not checked for one either.
    """

    def __init__(self, entries: list[Entry]) -> None:
        self.length = len(entries)
        self._types = [entry.type for entry in entries]
        self._contents = [entry.content for entry in entries]
        self._callers = [entry.index for entry in entries if entry.calls]
        self._calls = [entries[index].calls for index in self._callers]
        self._unusual = [entry for entry in entries if entry.name or entry.invalid_calls]

    def matches(self, messages: Sequence[BaseMessage]) -> bool:
        head = messages[: self.length]
        try:
            return (
                list(map(type, head)) == self._types
                and list(map(_CONTENT, head)) == self._contents
                and list(map(_CALLS, map(head.__getitem__, self._callers))) == self._calls
                and _first_change([head[entry.index] for entry in self._unusual], self._unusual) is None
            )
        except INCOMPARABLE:
            return False


def count_history(meter: Meter, messages: Sequence[BaseMessage]) -> list[Entry]:
    """Return an entry for each message. Callers must not change the list."""
    if not messages:
        return []
    # The second message tells a trimmed request from the history that it was cut from.
    key = (meter, _label(messages[0]), _label(messages[1]) if len(messages) > 1 else None)
    entries, head = _histories.get(key) or ([], None)
    if head is not None and head.matches(messages):
        same = _first_change(messages[head.length :], entries[head.length :])
    else:
        same, head = _first_change(messages, entries), None
    if same is None:
        if len(messages) <= len(entries):
            return entries if len(messages) == len(entries) else entries[: len(messages)]
        same = len(entries)

    entries = entries[:same]
    entry = entries[-1] if entries else None
    for index in range(same, len(messages)):
        entry = Entry(meter, messages[index], index, entry)
        entries.append(entry)
    if len(entries) - (head.length if head else 0) > 3 * _RECENT:
        head = _Head(entries[:-_RECENT])
    _histories.put(key, (entries, head), entries[-1].size)
    return entries


def _label(message: BaseMessage) -> object:
    """Tell conversations apart. Two that share a label only cost each other time."""
    fields = message.__dict__
    if fields["id"]:
        return fields["id"]
    content = fields["content"]
    if isinstance(content, list) and content:
        content = content[0].get("text") if isinstance(content[0], dict) else content[0]
    return hash(content) if isinstance(content, str) else None


def _first_change(messages: Sequence[BaseMessage], entries: list[Entry]) -> int | None:
    """Return the index of the first entry that differs from its message."""
    try:
        for message, entry in zip(messages, entries, strict=False):
            fields = message.__dict__
            if (
                fields["content"] != entry.content
                or type(message) is not entry.type
                or (fields["name"] is not entry.name and fields["name"] != entry.name)
                or (
                    entry.calls is not None
                    and (
                        fields["tool_calls"] != entry.calls
                        or fields["invalid_tool_calls"] != entry.invalid_calls
                    )
                )
            ):
                return entry.index
    except INCOMPARABLE:
        return entry.index
    return None
