"""Makes a long history portable by looking only at the messages that are new since the last step."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.messages import BaseMessage, convert_to_messages

from langchain_governor._upstream.portability import Dialect, portable_messages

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


def portable_history[M: BaseMessage](messages: list[M], dialect: Dialect) -> list[M]:
    """Return the history as the model can read it: the same list if nothing has to change."""
    port = portable_messages if len(messages) <= _SHORT else _continued
    try:
        return port(messages, dialect)
    except AttributeError, TypeError:  # Middleware may add messages as dicts or pairs.
        return port(cast(list[M], convert_to_messages(messages)), dialect)


def _continued[M: BaseMessage](messages: list[M], dialect: Dialect) -> list[M]:
    key = (id(messages[0]), dialect)
    progress = _conversations.pop(key, None)  # Taken out, so that no other thread works on it.
    if progress is None or not _continues(progress.seen, messages):
        progress = _Progress(weakref.ref(messages[0], lambda _: _conversations.pop(key, None)))
    first, new = messages[:1], messages[len(progress.seen) :]
    head, ported = portable_messages(first, dialect), portable_messages(new, dialect)
    progress.seen += new
    progress.ported += ported
    progress.changed |= ported is not new
    result = head + progress.ported if head is not first or progress.changed else messages
    _conversations[key] = progress
    if len(_conversations) > _MAX_CONVERSATIONS:
        with suppress(RuntimeError, KeyError):  # Another thread changed the dict; the next step evicts.
            del _conversations[next(iter(_conversations))]
    return result


def _continues[M: BaseMessage](seen: list[Any], messages: list[M]) -> bool:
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
