"""Gives one chat call a ready answer, so that its request is not sent.

A callback cannot answer a call, but the model looks in its cache right after its start event. So from that
event until the lookup, a cache of ours stands in front of the model's, and passes on what any other call asks
of it. `tests/contracts/test_callbacks.py` pins that order.
"""

import sys
import threading
from collections import deque
from contextvars import ContextVar
from types import FrameType
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

Replies = list[dict[str, Any]]

# The answer of the call that started last in this context.
due: ContextVar[Answer | None] = ContextVar("governor_answer", default=None)

_lock = threading.Lock()
# LangChain gives a cached reply with no counts a cost alone, which its v3 stream then refuses.
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def storable(result: LLMResult) -> Replies:
    """Return a call's replies in JSON's types, or none for `stream`, which would not look them up."""
    messages = (each.message for each in result.generations[0] if type(each) is ChatGeneration)
    try:
        return [m.model_dump(mode="json", by_alias=True, round_trip=True) for m in messages if m.type == "ai"]
    except ValueError:
        return []


def starting_model() -> BaseChatModel | None:
    """Return the chat model whose start event is being handled. A callback is not given it."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_globals.get("__name__", "").startswith("langchain_core.language_models."):
        frame = frame.f_back
    model = frame.f_locals.get("self") if frame else None
    return model if isinstance(model, BaseChatModel) else None


class Answer:
    """Offers a model's starting call the first of some replies.

    Attributes:
        taken: Whether the call took it.
    """

    def __init__(self, model: BaseChatModel, earlier: deque[Replies]) -> None:
        self._fields, self._earlier = vars(model), earlier
        self.taken = False
        with _lock:
            self._front = model.cache if isinstance(model.cache, _Front) else _Front(model.cache)
            self._front.waiting.add(id(self))
            self._fields["cache"] = self._front
        due.set(self)

    def close(self) -> bool:
        """Stop waiting for the lookup, and return whether this still was."""
        with _lock:
            waiting = self._front.waiting
            was_waiting = id(self) in waiting
            waiting.discard(id(self))
            if not waiting and self._fields["cache"] is self._front:
                self._fields["cache"] = self._front.setting
        return was_waiting

    def take(self) -> RETURN_VAL_TYPE | None:
        """Return the replies as a cache does, once."""
        try:
            replies = self._earlier.popleft() if self.close() else []
        except IndexError:  # The same request on another thread took the last.
            return None
        self.taken = self.taken or bool(replies)
        counted = (reply | {"usage_metadata": reply.get("usage_metadata") or _NO_USAGE} for reply in replies)
        return [ChatGeneration(message=AIMessage.model_validate(reply)) for reply in counted]


class _Front(BaseCache):
    def __init__(self, setting: BaseCache | bool | None) -> None:
        self.setting = setting
        self.waiting: set[int] = set()

    @property
    def behind(self) -> BaseCache | None:
        if isinstance(self.setting, BaseCache):
            return self.setting
        return None if self.setting is False else get_llm_cache()

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        if (answer := due.get()) and (replies := answer.take()):
            return replies
        return None if self.behind is None else self.behind.lookup(prompt, llm_string)

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        if (answer := due.get()) and (replies := answer.take()):
            return replies
        return None if self.behind is None else await self.behind.alookup(prompt, llm_string)

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if self.behind is not None:
            self.behind.update(prompt, llm_string, return_val)

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if self.behind is not None:
            await self.behind.aupdate(prompt, llm_string, return_val)

    def clear(self, **kwargs: Any) -> None:
        if self.behind is not None:
            self.behind.clear(**kwargs)
