"""Keeps one model call within its `ContextBudget`: measures it, then warns, raises or trims."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import get_args

from langchain_core.messages import BaseMessage

from langchain_governor._io import IO
from langchain_governor._settings import check_choice
from langchain_governor._upstream.context_errors import ContextLimitError, is_too_long, stated_window
from langchain_governor._upstream.messages import billed_input
from langchain_governor._upstream.targets import shape_of
from langchain_governor.context.budget import ContextBudget, OnLimit
from langchain_governor.context.cache import RecentCache
from langchain_governor.context.snapshot import ContextSnapshot, ContextWarning, WarningKind
from langchain_governor.engine.context_prompt import Prompt
from langchain_governor.engine.context_snapshot import LazySnapshot, snapshot_later
from langchain_governor.engine.counting import (
    RequestCount,
    load_vocabulary,
    note_billed,
    unedited,
    vocabulary_pending,
)
from langchain_governor.engine.trimming import trim
from langchain_governor.errors import ConfigurationError

Messages = Sequence[BaseMessage]
# Decides, from a request's count and its limit, what to do about one that is over.
Overrule = Callable[[RequestCount, int], OnLimit]

_RAISE_FIX = "Use on_limit='trim', summarise the history, or choose a model with a larger window."
_TRIM_FIX = (
    "Trimming cannot help: the system prompt, tools, task and latest turn are too long by themselves. "
    "Shorten them, or choose a model with a larger window."
)
# The share of the limit to plan for, when the provider counts more than the local count does, and when it
# rejected a request. Large steps keep the cuts from moving on every turn.
_AFTER_UNDERCOUNT = 0.9
_AFTER_REJECTION = 0.5
_OF_STATED_WINDOW = 0.75

_log = logging.getLogger("langchain_governor")


class Guard:
    """A budget, what to do at its limit, and what has been measured against it."""

    def __init__(
        self,
        budget: ContextBudget | None = None,
        on_limit: OnLimit = "error",
        listener: Callable[[ContextWarning], None] | None = None,
    ) -> None:
        if not isinstance(budget, ContextBudget | None):
            raise ConfigurationError(
                f"budget must be a ContextBudget, not a {type(budget).__name__}. "
                "For example: ContextBudget(max_used_percent=75)."
            )
        check_choice("on_limit", on_limit, get_args(OnLimit))
        self.budget = budget or ContextBudget()
        self.on_limit = on_limit
        self.latest: LazySnapshot | None = None
        self.latest_by_thread: RecentCache[LazySnapshot] = RecentCache(20_000)
        self._listener = listener
        self._counter, self._reserved = self.budget.counter, self.budget.reserve_output_tokens
        self._bounds = lru_cache(maxsize=64)(partial(_bounds, self.budget))
        self._reported: RecentCache[bool] = RecentCache(1024)
        # For conversations that the provider counts higher than we do, the lower limit to trim to.
        self._learned: RecentCache[float] = RecentCache(20_000)

    async def send[T](
        self,
        prompt: Prompt,
        send: Callable[[Messages], Awaitable[T]],
        io: IO,
        overrule: Overrule | None = None,
    ) -> T:
        """Call `send` with the prompt's messages, or with as many of them as fit, and return its result."""
        counter = self._counter
        if counter is None and vocabulary_pending(prompt.target):
            await load_vocabulary(prompt.target, io)
        prompt.window, limit, calm_below = self._bounds(prompt.window)
        messages = prompt.messages
        whole = count = prompt.count(messages, counter)
        may_trim = self.on_limit == "trim" or overrule
        learned = self._learned.get(_conversation(prompt, whole)) if may_trim else None
        if count.total < calm_below and learned is None:
            self._keep_snapshot(prompt, count)
        else:
            messages, count = await self._act(prompt, whole, limit, learned, io, overrule)

        token = unedited.set(count if prompt.direct else None)
        try:
            result = await send(messages)
        except Exception as error:
            if self.on_limit != "trim" or not is_too_long(error):
                raise
            messages, count = await self._after_rejection(prompt, whole, count, limit, error, io)
            self._report(prompt, messages, count, limit)
            result = await send(messages)
        finally:
            unedited.reset(token)
        if not count.billed:
            note_billed(count, billed_input(result))
        return result

    async def _act(
        self,
        prompt: Prompt,
        whole: RequestCount,
        limit: int | None,
        learned: float | None,
        io: IO,
        overrule: Overrule | None,
    ) -> tuple[Messages, RequestCount]:
        """Warn about a request, raise or trim it, as its count calls for. Return what to send."""
        messages, count = prompt.messages, whole
        if count.total >= self.budget.preflight_at(limit) and learned is None:
            count = await prompt.preflight(messages, count, io)
        action = None
        if limit is not None and count.total > limit:
            action = overrule(count, limit) if overrule else self.on_limit
        if action == "trim" or (action is None and learned is not None):
            messages, count = await self._fit(prompt, whole, limit, learned or limit or 0, io)
        snapshot = self._report(prompt, messages, count, limit)
        if action == "error" and limit is not None:
            raise ContextLimitError(snapshot(), limit, _RAISE_FIX)
        return messages, count

    async def _fit(
        self, prompt: Prompt, whole: RequestCount, limit: int | None, aim: float, io: IO
    ) -> tuple[Messages, RequestCount]:
        """Trim to a local count of `aim`, and lower that for good if the best count is still over `limit`."""
        first_aim, smallest = aim, None
        is_stored = shape_of(prompt.model).continues is True
        while True:
            messages = trim(prompt.messages, whole, aim, is_stored)
            count = prompt.count(messages, self._counter)
            if count.total >= self.budget.preflight_at(limit):
                count = await prompt.preflight(messages, count, io)
            if limit is None or count.total <= limit:
                if aim < first_aim:
                    self._learned.put(_conversation(prompt, whole), aim)
                return messages, count
            if count.local > aim and count.local == smallest:
                raise ContextLimitError(
                    self._report(prompt, prompt.messages, count, limit)(), limit, _TRIM_FIX
                )
            smallest = count.local
            aim = min(aim, count.local * limit / count.total) * _AFTER_UNDERCOUNT

    async def _after_rejection(
        self,
        prompt: Prompt,
        whole: RequestCount,
        sent: RequestCount,
        limit: int | None,
        error: Exception,
        io: IO,
    ) -> tuple[Messages, RequestCount]:
        fixed = sent.system + sent.tools
        aim = fixed + (sent.local - fixed) * _AFTER_REJECTION
        if stated := stated_window(error):
            aim = min(aim, max(1, stated * _OF_STATED_WINDOW))
        messages, count = await self._fit(prompt, whole, limit, aim, io)
        if count.local >= sent.local:
            raise error
        if count.local <= aim:
            self._learned.put(_conversation(prompt, whole), aim)
        return messages, count

    def _keep_snapshot(self, prompt: Prompt, count: RequestCount) -> LazySnapshot:
        """Keep the means to describe a request. Most are never read."""
        self.latest = snapshot = snapshot_later(prompt.target, prompt.window, count, self._reserved)
        if prompt.thread is not None:
            self.latest_by_thread.put(prompt.thread, snapshot)
        return snapshot

    def _report(
        self, prompt: Prompt, messages: Messages, count: RequestCount, limit: int | None
    ) -> LazySnapshot:
        """Keep the snapshot of a request, and warn about it if there is cause."""
        snapshot = self._keep_snapshot(prompt, count)
        if limit is None:
            if not self._reported.get(model := str(prompt.target)):
                self._reported.put(model, True)
                message = (
                    f"The context window of {model} is unknown, so its requests are not limited. "
                    "Set context_window on its ChatModelProfile or on the ContextBudget."
                )
                self._warn("unknown_window", message, snapshot(), limit)
        elif count.total > limit:
            self._warn(
                "over_limit", f"A request is over its limit of {limit:,}. {snapshot()}", snapshot(), limit
            )
            return snapshot
        if messages is not prompt.messages and messages != prompt.messages:
            message = (
                f"A request was trimmed to {len(messages)} of {len(prompt.messages)} messages. {snapshot()}"
            )
            self._warn("trimmed", message, snapshot(), limit)
        elif limit is not None and count.total >= self.budget.warns_at(prompt.window, limit):
            self._warn(
                "near_limit", f"A request is near its limit of {limit:,}. {snapshot()}", snapshot(), limit
            )
        return snapshot

    def _warn(self, kind: WarningKind, message: str, snapshot: ContextSnapshot, limit: int | None) -> None:
        _log.log(logging.INFO if kind == "trimmed" else logging.WARNING, "%s", message)
        if self._listener is not None:
            self._listener(ContextWarning(kind=kind, message=message, snapshot=snapshot, limit=limit))


def _bounds(budget: ContextBudget, window: int | None) -> tuple[int | None, int | None, float]:
    """Return the window that applies, the limit on the input, and the input below which nothing is done."""
    window = budget.context_window or window
    limit = budget.input_limit(window)
    if limit is None:
        return window, None, 0
    return window, limit, min(limit, budget.warns_at(window, limit), budget.preflight_at(limit))


def _conversation(prompt: Prompt, count: RequestCount) -> tuple[object, ...]:
    first = (count.entries[0].digest, count.messages[0].id) if count.entries else None
    return prompt.target, prompt.window, prompt.thread, first
