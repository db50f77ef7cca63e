"""The errors of agentic functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langchain_governor.errors import GovernorError, StoreError


class ReplyError(GovernorError, ValueError):
    """The model did not answer in the form that was asked for, even when asked again.

    Attributes:
        reply: The model's last reply. It is kept out of the message, which may be logged.
    """

    def __init__(self, message: str, reply: str = "") -> None:
        super().__init__(message)
        self.reply = reply


class DecisionError(ReplyError):
    """The model did not pick one of the options, even when asked again."""


class NestingError(GovernorError, RecursionError):
    """A function was called inside itself more often than its `max_depth` allows.

    Attributes:
        function: The function's name.
        max_depth: Its limit.
    """

    def __init__(self, function: str, max_depth: int) -> None:
        super().__init__(
            f"{function} is already nested {max_depth} deep in itself, which is its limit. Give the "
            f"recursion an end, or raise the limit: @agentic_function(max_depth={max_depth * 2})."
        )
        self.function = function
        self.max_depth = max_depth


class AskTimeoutError(GovernorError, TimeoutError):
    """Nobody answered a question in time."""


@contextmanager
def store_errors(action: str, folder: Path) -> Iterator[None]:
    """Turn a failure of the disk or of git into a `StoreError`."""
    try:
        yield
    except GovernorError:
        raise
    except Exception as error:  # dulwich's errors share no base.
        raise StoreError(f"Cannot {action} the session in {folder}: {error!r}") from error
