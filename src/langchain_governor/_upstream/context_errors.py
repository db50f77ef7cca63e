"""The guard's error, and how providers say that a request was too long."""

import re

from langchain_core.exceptions import ContextOverflowError

from langchain_governor._upstream.status import status_of
from langchain_governor.context.snapshot import ContextSnapshot
from langchain_governor.errors import GovernorError

# The provider packages raise `ContextOverflowError` for their own provider's wording only.
_TOO_LONG = re.compile(
    r"context.length.exceeded|maximum (context|prompt) length|prompt (is )?too long|input is too long"
    r"|exceeds? (the )?(available |model's )?context (window|size|limit|length)",
    re.IGNORECASE,
)
_STATED_WINDOW = re.compile(r"(?:length is|limit of|tokens >|tokens allowed|context size) \(?(\d[\d,]{2,11})")


class ContextLimitError(GovernorError, ContextOverflowError):
    """A request has more input than its `ContextBudget` allows.

    Attributes:
        snapshot: The request, measured.
        limit: The most input that is allowed.
    """

    def __init__(self, snapshot: ContextSnapshot, limit: int, fix: str) -> None:
        super().__init__(f"The request is over its limit of {limit:,} input tokens. {snapshot}. {fix}")
        self.snapshot = snapshot
        self.limit = limit


def is_too_long(error: Exception) -> bool:
    """Return whether a provider rejected a request for its length."""
    if isinstance(error, ContextOverflowError):
        return True
    return status_of(error) in (400, 413, 422) and bool(_TOO_LONG.search(str(error)))


def stated_window(error: Exception) -> int | None:
    """Return the most tokens that the provider says it accepts, if its rejection gives a number."""
    match = _STATED_WINDOW.search(str(error))
    return int(match[1].replace(",", "")) if match else None
