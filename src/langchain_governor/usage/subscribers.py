"""Those who hear a recorder's events and warnings."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_governor.errors import ConfigurationError

logger = logging.getLogger("langchain_governor")

Subscriber = Callable[[Any], object]


class Subscribers:
    """Calls each subscriber in turn. One that raises is logged, and harms nothing."""

    def __init__(self) -> None:
        self._functions: dict[object, Subscriber] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, function: Subscriber) -> Callable[[], None]:
        """Add a subscriber, and return the function that removes it."""
        if not callable(function):
            raise ConfigurationError(f"subscribe() takes a function, not {type(function).__name__}.")
        token = object()
        self._functions[token] = function

        def unsubscribe() -> None:
            self._functions.pop(token, None)

        return unsubscribe

    def publish(self, notice: object) -> None:
        """Hand an event or a warning to every subscriber."""
        if not self._functions:
            return
        for function in list(self._functions.values()):
            try:
                if inspect.isawaitable(result := function(notice)):
                    self._finish(result)
            except Exception:
                logger.exception("A subscriber of the usage recorder raised an error.")

    def _finish(self, result: Awaitable[object]) -> None:
        async def finish() -> None:
            try:
                await result
            except Exception:
                logger.exception("A subscriber of the usage recorder raised an error.")

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            # Not `asyncio.run`, which would unset the loop that the caller's thread has set.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(finish())
        else:
            task = loop.create_task(finish())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
