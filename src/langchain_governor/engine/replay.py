"""Keeps the replies that a paused task has paid for, because LangGraph resumes a task from its start."""

import hashlib
import threading
from collections import defaultdict, deque
from contextlib import suppress
from itertools import chain, count
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from langchain_core.outputs import LLMResult

from langchain_governor._upstream.answers import Answer, Replies, due, storable
from langchain_governor._upstream.graph import Invocation
from langchain_governor._upstream.schemas import extras_in

if TYPE_CHECKING:
    from langchain_governor.engine.meter import Call

# The number is the version of what is saved under this name.
_SAVED_AS = "governor_replies_1"


def _key(call: "Call") -> str:
    """Return a digest of what a call asks. Its cap is left out, as the budget may now allow another."""
    messages = [(m.type, m.name, m.content, getattr(m, "tool_calls", None)) for m in call.messages]
    settings = [call.params.get(name) for name in ("temperature", "seed", "stop", "n")]
    asked = (call.place.task, call.shape.target[:2], messages, extras_in(call.params), settings)
    return hashlib.blake2b(repr(asked).encode(), digest_size=16).hexdigest()


class Replay:
    """The replies to the tasks of one graph's current step. Only a pause saves them, with the checkpoint."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._lock = threading.Lock()
        self._step: object = None
        self._unsaved: dict[str, list[dict[str, Any]]] = {}
        self._paused: set[str] = set()
        self._saved: dict[str, deque[Replies]] = defaultdict(deque)
        records = sorted(chain.from_iterable(invocation.kept(_SAVED_AS)), key=itemgetter("number"))
        for record in records:
            self._saved[record["key"]].append(record["replies"])
        self._numbers = count(records[-1]["number"] + 1 if records else 0)  # The same request may come twice.

    def answer(self, call: "Call") -> Answer | None:
        """Offer a call that is starting the reply that it had before its task was paused."""
        if self._saved:
            due.set(None)
            if call.batch is None and (earlier := self._saved.get(_key(call))):
                with suppress(IndexError):  # The same request on another thread took the last.
                    return Answer(earlier.popleft())
        return None

    def note(self, call: "Call", result: object) -> None:
        """Remember a reply that was paid for, unless a budget cut it short or its call could not take it."""
        cut = call.reading and call.reading.truncated and any(hold.lowered for hold, _ in call.tabs.values())
        if cut or call.batch or not isinstance(result, LLMResult) or not (replies := storable(result)):
            return
        key, task, step = _key(call), call.place.task, call.place.metadata.get("langgraph_step")
        with self._lock:
            if step != self._step:
                self._step, self._unsaved = step, {}
            self._unsaved.setdefault(task, []).append(
                {"number": next(self._numbers), "key": key, "replies": replies}
            )
        if task in self._paused:  # It was on its way when another call of the task was refused.
            self.save(task)

    def save(self, task: str) -> None:
        """Save the replies of a task that is being paused."""
        self._paused.add(task)
        with self._lock:
            if records := self._unsaved.pop(task, None):
                self._invocation.keep(_SAVED_AS, records)
