"""How much of a model's window a request may use."""

import math
from collections.abc import Callable, Hashable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from langchain_governor._settings import Settings

OnLimit = Literal["error", "trim", "warn"]

_Tokens = Annotated[int, Field(gt=0, strict=True)]
_Percent = Annotated[float, Field(gt=0, le=100, strict=True)]
_WARN_SHARE = 0.8


class ContextBudget(Settings):
    """How much of a model's window a request may use. Used means input plus reserved output.

    Attributes:
        reserve_output_tokens: Room kept free for the reply.
        warn_percent: Warn from this percentage of the window. By default, from 80% of the input allowed.
        max_used_percent: The guard acts above this percentage of the window.
        max_input_tokens: The guard acts above this much input, whatever the window.
        context_window: The window, in place of the one known for the model.
        preflight: When to ask the provider for its count: `never`, `always`, or `near_limit`, which is
            from 80% of the input allowed.
        counter: Your own tokenizer, as a function from a text to its number of tokens.
    """

    reserve_output_tokens: Annotated[int, Field(ge=0, strict=True)] = 0
    warn_percent: _Percent | None = None
    max_used_percent: _Percent = 100
    max_input_tokens: _Tokens | None = None
    context_window: _Tokens | None = None
    preflight: Literal["never", "always", "near_limit"] = "never"
    counter: SkipJsonSchema[Callable[[str], int] | None] = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.context_window and self.input_limit(self.context_window) == 0:
            raise ValueError(
                "reserve_output_tokens leaves no room for input. Lower it, or raise context_window or "
                "max_used_percent"
            )
        if not isinstance(self.counter, Hashable):
            raise ValueError("counter must be hashable. Wrap it in a function")
        return self

    def input_limit(self, window: int | None) -> int | None:
        """Return the most input that a request may have, or `None` if nothing limits it."""
        if window is None:
            return self.max_input_tokens
        limit = max(0, int(window * self.max_used_percent / 100) - self.reserve_output_tokens)
        return limit if self.max_input_tokens is None else min(limit, self.max_input_tokens)

    def warns_at(self, window: int | None, limit: int) -> float:
        """Return the input from which a request within `limit` is warned about."""
        if self.warn_percent is None:
            return limit * _WARN_SHARE
        return (window or limit) * self.warn_percent / 100 - (self.reserve_output_tokens if window else 0)

    def preflight_at(self, limit: int | None) -> float:
        """Return the estimated input from which the provider is asked to count a request."""
        if self.preflight == "near_limit" and limit is not None:
            return limit * _WARN_SHARE
        return 0 if self.preflight == "always" else math.inf
