"""Whether the running code was called by the garbage collector.

Collecting an abandoned stream ends its call, at any allocation: also one made while this thread holds a
store's lock, or runs an event loop. Such a settlement must be queued, not written.
"""

import gc
from threading import get_ident

_collecting_in: int | None = None


def _note(phase: str, info: object) -> None:
    global _collecting_in
    _collecting_in = get_ident() if phase == "start" else None


def watch_collector() -> None:
    """Begin to follow the collector, if that has not been done."""
    if _note not in gc.callbacks:
        gc.callbacks.append(_note)


def in_collector() -> bool:
    """Say whether this thread is in the middle of a collection."""
    return _collecting_in is not None and _collecting_in == get_ident()
