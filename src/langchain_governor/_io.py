"""Sync and async, written once.

A sequence with I/O is one `async def` that awaits only an `IO` and the functions it was given. An async
caller awaits it with `ASYNC`. A sync caller passes `BLOCKING`, which never suspends, and runs it with
`drive`.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast


class IO:
    """Waits by blocking the calling thread."""

    is_async = False

    async def call[T](self, function: Callable[..., T], *args: Any) -> T:
        """Run a function that may block."""
        return function(*args)

    async def sleep(self, seconds: float) -> None:
        """Pause."""
        time.sleep(seconds)

    async def resolve[T](self, value: T | Awaitable[T]) -> T:
        """Return the result of a user's function that may have been sync or async."""
        if not isinstance(value, Awaitable):
            return value
        # A thread of its own, because the calling thread may already run an event loop.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, asyncio.run, ASYNC.resolve(value)).result()


class _AsyncIO(IO):
    """Waits without blocking the event loop."""

    is_async = True

    async def call[T](self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve[T](self, value: T | Awaitable[T]) -> T:
        return await value if isinstance(value, Awaitable) else value


BLOCKING = IO()
ASYNC: IO = _AsyncIO()


def drive[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given only blocking functions, with no loop or thread."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("A blocking sequence awaited something that suspends.")


def as_blocking[T](function: Callable[..., Awaitable[T]]) -> Callable[..., T]:
    """Return the blocking function that `as_async` was given."""
    blocking: Callable[..., T] = cast("partial[Any]", function).args[0]
    return blocking


def as_async[T](function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    """Let a sequence that `drive` runs await a blocking function."""
    return partial(_call, function)


async def _call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return function(*args, **kwargs)
