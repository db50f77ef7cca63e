"""A cap on dollars, tokens or calls."""

from typing import Annotated, Any, ClassVar, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from langchain_governor.limits.amounts import LimitKind, Unit
from langchain_governor.limits.limit import Count, Dollars, Limit
from langchain_governor.limits.windows import Calendar, time_zone


class Budget(Limit):
    """A cap on dollars, tokens or calls. Give exactly one of the three.

    An amount may be a function of the call's labels, which returns `math.inf` for no cap.

    Attributes:
        usd: The most that may be spent.
        tokens: The most input and output tokens, together.
        calls: The most model calls.
        per: The label, or labels, whose every value has a budget of its own. Without it, all calls share one.
        window: The calendar period after which the budget is fresh. Without it, the budget never is.
        zone: The IANA time zone of the window. UTC by default.
        where: Only calls with these labels count.
        name: What the counter belongs to. By default it is made of the unit, window, `per` and `where`.
        warn_at: The fraction spent at which subscribers hear a `LimitWarning`, once a window.
        strict: Refuse a call whose output cap can't be lowered to what is left, rather than risk overshoot.
        timeout: How many seconds a call waits for other calls' holds before it is refused.
    """

    kind: ClassVar[LimitKind] = "budget"
    units: ClassVar[tuple[Unit, ...]] = ("usd", "tokens", "calls")

    usd: Dollars = None
    tokens: Count = None
    calls: Count = None
    window: Calendar | None = None
    zone: str | None = None
    warn_at: Annotated[float, Field(gt=0, le=1)] | None = 0.8
    strict: bool = False

    @field_validator("zone", mode="before")
    @classmethod
    def _zone(cls, value: object) -> object:
        name = value.key if isinstance(value, ZoneInfo) else value
        if not isinstance(name, str):
            return name
        if name == "UTC":
            return None
        try:
            time_zone(name)
        except KeyError, ValueError, OSError:
            raise ValueError(
                f"{name!r} is not a known time zone. Use an IANA name such as 'Europe/Berlin'; "
                "on a system without zone data, install tzdata"
            ) from None
        return name

    @model_validator(mode="after")
    def _zone_has_window(self) -> Self:
        if self.zone and not self.window:
            raise ValueError("zone= needs a window=")
        return self

    def _period(self) -> str:
        return (f"/{self.window}" if self.window else "") + (f" ({self.zone})" if self.zone else "")

    def _terms(self) -> dict[str, Any]:
        return {"window": self.window, "zone": self.zone, "warn_at": self.warn_at, "strict": self.strict}
