"""Tells the objects that own locks, threads or connections about a `fork`."""

import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    """An object with something that a child process must not inherit as it is."""

    def before_fork(self) -> None:
        """Reach a state that is safe to copy, and stay in it."""

    def after_fork(self, in_child: bool) -> None:
        """Go on, in the parent or in the child."""


_lock = threading.RLock()
_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def watch(owner: ForkAware) -> None:
    """Call an object's hooks around every fork, for as long as it lives."""
    with _lock:
        _watched.add(owner)


def _before() -> None:
    _lock.acquire()
    for owner in list(_watched):
        owner.before_fork()
        _forking.append(owner)


def _after(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
