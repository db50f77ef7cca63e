"""What the limits tell their users."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal

from langchain_governor.limits.amounts import LimitKind, Unit, show

Reason = Literal["exhausted", "timeout", "unpriced", "store", "strict"]


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitStatus:
    """Where one bucket of one limit stands. Amounts are `Decimal` for dollars and `int` otherwise.

    Attributes:
        name: The limit's name.
        kind: `budget` or `rate`.
        unit: `usd`, `tokens`, `calls` or `requests`.
        labels: The bucket's labels. One that is in the limit's `per` and not here was missing.
        limit: The amount, with any grant for this window.
        spent: What was charged in this window.
        held: The worst case of the calls in flight.
        left: What is neither spent nor held.
        resets_at: When the window ends. For a rate, when all that it counts has left the span.
        warn_at: The fraction spent at which a budget warns.
    """

    name: str
    kind: LimitKind
    unit: Unit
    labels: Mapping[str, str]
    limit: Decimal | int
    spent: Decimal | int
    held: Decimal | int
    left: Decimal | int
    resets_at: datetime | None
    warn_at: float | None

    @property
    def used(self) -> float:
        """The fraction that is spent or held. A limit of zero is full."""
        return (float(self.spent) + float(self.held)) / float(self.limit) if self.limit else 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitWarning(LimitStatus):
    """A budget has reached its `warn_at`. Subscribers hear it once a window, in one process."""

    @property
    def message(self) -> str:
        """The warning in words."""
        share = math.floor(100 * float(self.spent) / float(self.limit)) if self.limit else 100
        return (
            f"The budget {self.name!r} is {share}% spent: "
            f"{show(self.spent, self.unit)} of {show(self.limit, self.unit)}."
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """Why a call was not sent, or its reply was cut short.

    Attributes:
        kind: Whether a `budget` or a `rate` limit refused it.
        reason: `exhausted` (too little is left), `timeout` (it could not wait long enough), `unpriced`,
            `store` (the store can't be reached) or `strict`.
        name: The limit's name.
        unit: The unit of the four amounts.
        limit: The amount, with any grant for this window.
        spent: What was charged in this window. Zero when the store was not read: `unpriced` and `store`.
        held: What other calls hold. Zero in those cases too.
        needed: What this call asked for.
        resets_at: When the budget's window ends, or the rate has room.
        retry_after: Seconds after which the same call may pass, if waiting can help.
        retryable: Whether it may pass soon, with no new window, grant or setting.
        labels: The bucket's labels, as `recorder.grant` takes them.
        message: All this in words, with the fix.
    """

    kind: LimitKind
    reason: Reason
    name: str
    unit: Unit
    limit: Decimal | int
    spent: Decimal | int
    held: Decimal | int
    needed: Decimal | int
    resets_at: datetime | None = None
    retry_after: float | None = None
    retryable: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    message: str
