"""Turning a hold into a charge. Like admission, it does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from langchain_governor.limits.admission import Admitted, Request
from langchain_governor.limits.counter import Counter
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.explain import status_of
from langchain_governor.limits.rule import Claim
from langchain_governor.limits.verdict import LimitWarning
from langchain_governor.models.event import Status, UsageEvent
from langchain_governor.models.money import from_picodollars, picodollars

# What the counters now have of a hold: the hold itself, its charge as a lost call, or nothing.
Found = Literal["held", "lost", "gone"]


@dataclass(slots=True)
class Ticket:
    """A hold as a store knows it.

    Attributes:
        request: What was asked for.
        admitted: What was taken.
        id: Its row in a SQL store.
        counter_ids: The rows of its claims' counters there.
        found: What the store has of it, as far as this process knows.
    """

    request: Request
    admitted: Admitted
    id: str = ""
    counter_ids: Sequence[str] = ()
    found: Found = "held"


def settle(
    ticket: Ticket, event: UsageEvent | None, counters: Sequence[Counter], now: float, found: Found
) -> list[LimitWarning]:
    """Replace a hold by what its call used, or by nothing if there is no event. Return the warnings due."""
    warnings = []
    admitted = ticket.admitted
    for claim, (held, stamp), counter in zip(ticket.request.claims, admitted.taken, counters, strict=True):
        rule = claim.rule
        charge = 0 if event is None else charge_of(claim, event, ticket.request.demand)
        if rule.span:
            _correct_rate(claim, counter, 0 if found == "gone" else held, stamp, charge, event, now)
            continue
        if counter.opened != stamp:  # The window in which the call began, and to which it belongs, is over.
            continue
        if found == "held":
            _give_up(counter, held, admitted.enclosing)
        elif found == "lost":
            counter.spent -= claim.lost
        counter.spent += charge
        if charge and rule.warn_at and not counter.warned and now < counter.expires:
            counter.warned = counter.spent / (claim.amount + counter.granted or 1) >= rule.warn_at
            if counter.warned:
                warnings.append(status_of(claim, counter, LimitWarning))
    return warnings


def lapse(counter: Counter, opened: float | None, held: int, lost: int, enclosing: bool) -> None:
    """Replace the hold of a dead worker by the charge for its input. A rate, with no `opened`, stays."""
    if counter.opened == opened:
        _give_up(counter, held, enclosing)
        counter.spent += lost


def _give_up(counter: Counter, held: int, enclosing: bool) -> None:
    counter.held -= held
    if enclosing:
        counter.enclosing -= held


def charge_of(claim: Claim, event: UsageEvent, demand: Demand) -> int:
    """Return what an ended call takes from one limit."""
    unit = claim.rule.unit
    if unit == "calls" or unit == "requests":
        return 1
    if event.status == "cached":
        return 0
    tokens = event.input_tokens + event.output_tokens
    if unit == "tokens":
        return tokens
    if event.cost_usd is not None:
        return picodollars(event.cost_usd)
    # The model that answered has no price. Unknown is not zero, so the rates that were held for apply.
    input_cost = claim.lost + demand.input_rate * (event.input_tokens - demand.expected_input_tokens)
    return input_cost + demand.output_rate * event.output_tokens if tokens else 0


def _correct_rate(
    claim: Claim, counter: Counter, held: int, at: float, charge: int, event: UsageEvent | None, now: float
) -> None:
    """Give back the margin on the input as of its admission, and count the rest as of now."""
    span = claim.rule.span
    output = event.output_tokens if event and charge and claim.rule.unit == "tokens" else 0
    surplus = held - (charge - output)
    if surplus > 0 and now < at + span:
        counter.take_from_log(surplus, at)
    if late := output + max(0, -surplus):
        counter.advance(claim, now)
        counter.add_to_log(late, now, span)


def unsent_event(demand: Demand, status: Status, time: float, error: str | None = None) -> UsageEvent:
    """Describe a call that was `refused`, which costs nothing, or `lost`, which costs its input."""
    lost = status == "lost"
    cost = None if demand.input_cost is None else from_picodollars(demand.expected_input_cost)
    return UsageEvent(
        id=demand.id,
        time=datetime.fromtimestamp(time, UTC),
        provider=demand.provider,
        model=demand.model,
        labels=demand.labels,
        kind=demand.kind,
        status=status,
        input_tokens=demand.expected_input_tokens if lost else 0,
        cost_usd=cost if lost else Decimal(0),
        count_source="estimate" if lost else "provider",
        error=error,
        **demand.origin,
    )
