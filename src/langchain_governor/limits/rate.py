"""A cap on requests or tokens in any span of time."""

from datetime import timedelta
from typing import Any, ClassVar, Literal

from pydantic import ValidatorFunctionWrapHandler, field_validator

from langchain_governor.limits.amounts import LimitKind, Unit
from langchain_governor.limits.limit import Count, Limit

_SPANS = {"second": 1.0, "minute": 60.0}
_LONGEST = timedelta(days=366)


class RateLimit(Limit):
    """A cap on requests or tokens in any span of one length. Give exactly one of the two.

    An amount may be a function of the call's labels, which returns `math.inf` for no cap.

    Attributes:
        requests: The most model calls.
        tokens: The most tokens. A call is admitted on its input, and its output is added once known.
        window: The length of the span: `"second"`, `"minute"`, a `timedelta` or a number of seconds.
        per: The label, or labels, whose every value has a limit of its own. Without it, all calls share one.
        where: Only calls with these labels count.
        name: What the counter belongs to. By default it is made of the unit, window, `per` and `where`.
        timeout: How many seconds a call may wait for its turn. One that would wait longer is refused at once.
    """

    kind: ClassVar[LimitKind] = "rate"
    units: ClassVar[tuple[Unit, ...]] = ("requests", "tokens")

    requests: Count = None
    tokens: Count = None
    window: Literal["second", "minute"] | timedelta = "minute"

    @field_validator("window", mode="wrap")
    @classmethod
    def _window(cls, value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            window = handler(value)
        except ValueError:
            window = None
        if isinstance(window, str) or (window and timedelta(0) < window <= _LONGEST):
            return window
        raise ValueError('must be "second", "minute", or a timedelta or number of seconds of up to a year')

    @property
    def seconds(self) -> float:
        """The length of the window."""
        return _SPANS[self.window] if isinstance(self.window, str) else self.window.total_seconds()

    def _period(self) -> str:
        words = {seconds: word for word, seconds in _SPANS.items()}
        return "/" + words.get(self.seconds, f"{self.seconds:.15g}s")

    def _terms(self) -> dict[str, Any]:
        return {"span": self.seconds}
