"""The attempts that one `exec` may make."""

from collections.abc import Awaitable, Callable

from langchain_core.exceptions import ContextOverflowError, ModelError
from langgraph.errors import GraphBubbleUp

from langchain_governor._io import IO
from langchain_governor.errors import GovernorError
from langchain_governor.functions.definition import check_count
from langchain_governor.functions.frames import Frame

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0


class Attempts:
    """Shares `retries` between failed calls and replies in the wrong form.

    Attributes:
        frame: The exchange.
        steps: How many times the model has answered.
    """

    def __init__(self, frame: Frame, retries: int | None) -> None:
        self.frame = frame
        self.steps = 0
        self._retries_failures = retries is not None
        self._left = 1 if retries is None else retries
        self._pause = _FIRST_PAUSE_SECONDS

    @staticmethod
    def check(retries: object) -> None:
        """Raise unless `retries` is a count or `None`."""
        if retries is not None:
            check_count("retries", retries)

    def take(self) -> bool:
        """Use up one further attempt, if there is one."""
        self._left -= 1
        return self._left >= 0

    def _may_pass(self, error: Exception) -> bool:
        if isinstance(error, GovernorError | GraphBubbleUp | ContextOverflowError):
            return False
        if self.frame.is_cancelled_by(error):
            return False
        return error.is_retryable if isinstance(error, ModelError) else True

    async def make[T](self, call: Callable[[], Awaitable[T]], io: IO) -> T:
        """Make one model call, and again after a failure that may pass."""
        while True:
            try:
                answer = await call()
            except Exception as error:
                if not (self._retries_failures and self._may_pass(error) and self.take()):
                    raise
            else:
                self.steps += 1
                return answer
            await io.sleep(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
