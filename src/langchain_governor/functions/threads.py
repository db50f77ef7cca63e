"""Carries a running call to a plain thread, which inherits no context variable, on the runtime that it got.

A runtime that several trees share cannot say which of them a thread works for. So each call gets a stand-in
of its own, which remembers the call's context.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import Context, copy_context
from typing import TypeVar

from langchain_governor.engine.scope import cost_labels, scope
from langchain_governor.functions.frames import current_frame

C = TypeVar("C", bound="Carrier")

_IN_PLACE = nullcontext()


class Carrier:
    """An object that can have stand-ins. They share its class and attributes, and are equal to it."""

    __slots__ = ("__dict__", "__weakref__", "_caller")
    _caller: Context

    def __eq__(self, other: object) -> bool:
        return self.__dict__ is other.__dict__ if isinstance(other, Carrier) else NotImplemented

    def __hash__(self) -> int:
        return id(self.__dict__)


def stand_in(carrier: C) -> C:
    """Return a stand-in that leads back to the call that is running."""
    if not issubclass(kind := type(carrier), Carrier):  # A test's mock only poses as one.
        return carrier
    handed: C = object.__new__(kind)
    handed.__dict__, handed._caller = carrier.__dict__, copy_context()
    return handed


def rejoin(given: object) -> AbstractContextManager[None]:
    """Run a block beneath the call that got `given`, if no call is running here and that tree still is."""
    caller = getattr(given, "_caller", None)
    if type(caller) is not Context or current_frame.get() is not None or not (frame := caller[current_frame]):
        return _IN_PLACE
    *_, outermost = frame.chain()
    return _beneath(caller) if outermost.node.status == "running" else _IN_PLACE


@contextmanager
def _beneath(caller: Context) -> Iterator[None]:
    """Take over the caller's variables, but for those that this thread has set. Labels are merged."""
    own, labels = copy_context(), scope.get().labels
    tokens = [name.set(value) for name, value in caller.items() if name is scope or name not in own]
    try:
        with cost_labels(**labels):
            yield
    finally:
        with suppress(ValueError):  # A dropped coroutine is closed in some other context.
            for token in tokens:
                token.var.reset(token)
