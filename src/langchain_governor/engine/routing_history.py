"""Makes a long history portable by looking only at the messages that are new since the last step."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar, cast

from langchain_core.messages import BaseMessage, convert_to_messages

from langchain_governor._upstream.portability import Dialect, may_need_porting, portable_message

M = TypeVar("M", bound=BaseMessage)

_SHORT = 16
_MAX_CONVERSATIONS = 1024


@dataclass(slots=True)
class _Progress:
    """One conversation as it was last seen.

    Its first message is held only weakly, so the entry goes when the conversation does.
    """

    first: weakref.ref[BaseMessage]
    seen: list[Any] = field(default_factory=lambda: [None])
    ported: list[Any] = field(default_factory=list)
    changed: bool = False


_conversations: dict[tuple[int, Dialect], _Progress] = {}


def portable_history(messages: list[M], dialect: Dialect) -> list[M]:
    """Return the history as the model can read it: the same list if nothing has to change."""
    try:
        return _portable(messages, dialect)
    except (AttributeError, TypeError):  # Middleware may add messages as dicts or pairs.
        return _portable(cast(list[M], convert_to_messages(messages)), dialect)


def _portable(messages: list[M], dialect: Dialect) -> list[M]:
    if len(messages) <= _SHORT:
        return _port(messages, dialect)[0]
    key = (id(messages[0]), dialect)
    progress = _conversations.pop(key, None)  # Taken out, so that no other thread works on it.
    if progress is None or not _continues(progress.seen, messages):
        progress = _Progress(weakref.ref(messages[0], lambda _: _conversations.pop(key, None)))
    new = messages[len(progress.seen) :]
    ported, changed = _port(new, dialect)
    progress.seen += new
    progress.ported += ported
    progress.changed |= changed
    head, changed = _port(messages[:1], dialect)
    result = head + progress.ported if changed or progress.changed else messages
    _conversations[key] = progress
    if len(_conversations) > _MAX_CONVERSATIONS:
        with suppress(RuntimeError, KeyError):  # Another thread changed the dict; the next step evicts.
            del _conversations[next(iter(_conversations))]
    return result


def _continues(seen: list[Any], messages: list[M]) -> bool:
    known = len(seen)
    if known > len(messages) or messages[known - 1] is not seen[-1]:
        return False
    # Lists of the same objects compare at the speed of their pointers, which slicing would not.
    seen[0] = messages[0]
    seen += messages[known:]
    same = seen == messages
    seen[0] = None
    del seen[known:]
    return same


def _port(messages: list[M], dialect: Dialect) -> tuple[list[M], bool]:
    if not (places := may_need_porting(messages)):
        return messages, False
    changes = {
        place: ported
        for place in places
        if (ported := portable_message(messages[place], dialect)) is not messages[place]
    }
    if not changes:
        return messages, False
    return [kept for kept in map(changes.get, count(), messages) if kept is not None], True
