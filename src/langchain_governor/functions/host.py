"""What the program that embeds agentic functions can plug in. Both settings hold for the whole process."""

import inspect
from collections.abc import Callable
from pathlib import Path

from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.frames import Frame, current_journal
from langchain_governor.functions.session import Session
from langchain_governor.functions.store import SessionStore
from langchain_governor.functions.values import describe

_cancellation_check: Callable[[], object] | None = None
_session_id_provider: Callable[[], str | Session | None] | None = None


def _check_function(name: str, function: object) -> None:
    if function is not None and (not callable(function) or inspect.iscoroutinefunction(function)):
        raise ConfigurationError(
            f"{name} takes a sync function with no arguments, or None, not {describe(function)}."
        )


def set_cancellation_check(fn: Callable[[], object] | None) -> None:
    """Run `fn` before each model attempt, and while waiting for an answer. `None` removes it.

    What it raises reaches the outermost caller, and the calls in between are recorded as cancelled. It runs
    in the caller's context, so it can read a context variable to tell one request from another.
    """
    global _cancellation_check
    _check_function("set_cancellation_check", fn)
    _cancellation_check = fn


def set_session_id_provider(fn: Callable[[], str | Session | None] | None) -> None:
    """Say where `runtime.ask` puts a question. `None` removes the provider.

    `fn` returns the id of a session in the store of the enclosing `session_scope`, a `Session` (which needs
    no scope), or `None` when nobody is there to answer.
    """
    global _session_id_provider
    _check_function("set_session_id_provider", fn)
    _session_id_provider = fn


def check_cancelled(frame: Frame) -> None:
    """Run the host's check, and mark what it raises as the cancellation of every call up to the outermost."""
    if _cancellation_check is None:
        return
    try:
        _cancellation_check()
    except BaseException as error:
        for link in frame.chain():
            link.cancellations += (error,)
        raise


def question_folder() -> Path | None:
    """Return the folder of the session that a question asked now would go to."""
    session = _session_id_provider() if _session_id_provider else None
    if isinstance(session, Session):
        return session.path
    journal = current_journal.get()
    if not session or journal is None:
        return None
    return SessionStore(journal.folder.parent).locate(session)[0]
