"""What a set of calls used and cost."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.money import EXACT, dollars, tidy
from langchain_governor.models.tables import html_table, text_table

_add = EXACT.add


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageSummary:
    """The totals of some events. It prints as a table, and two of them add with `+`.

    Attributes:
        calls: Every event but a refusal.
        input_tokens: All input, cached tokens included.
        output_tokens: All output, reasoning included.
        cost_usd: The exact cost of the calls that have a price. See `unpriced_calls`.
        unpriced_calls: Calls whose cost is unknown, and so is missing from `cost_usd`.
        estimated_calls: Calls whose tokens the provider did not report.
        refused_calls: Calls that a limit stopped before they were sent.
        cache_read_tokens: The part of the input read from a provider's prompt cache.
        cache_write_tokens: The part of the input written to one.
        reasoning_tokens: The part of the output spent on reasoning.
        cache_savings_usd: What caching saved. It is negative while writes outweigh reads.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal = Decimal(0)
    unpriced_calls: int = 0
    estimated_calls: int = 0
    refused_calls: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_savings_usd: Decimal = Decimal(0)

    @property
    def total_tokens(self) -> int:
        """Input plus output."""
        return self.input_tokens + self.output_tokens

    def cost_text(self, write: Callable[[Decimal], str] = dollars) -> str:
        """Write the cost: `$0.25`, `>$0.25` if some calls have no price, or `unknown` if none has."""
        if not self.unpriced_calls:
            return write(self.cost_usd)
        return f">{write(self.cost_usd)}" if self.unpriced_calls < self.calls else "unknown"

    def __add__(self, other: UsageSummary) -> UsageSummary:
        if not isinstance(other, UsageSummary):
            return NotImplemented
        return total((self, other))

    def _rows(self) -> list[tuple[str, str]]:
        rows = [
            ("Cost", self.cost_text()),
            ("Calls", f"{self.calls:,}"),
            ("  unpriced", f"{self.unpriced_calls:,}"),
            ("  estimated", f"{self.estimated_calls:,}"),
            ("Refused", f"{self.refused_calls:,}"),
            ("Input tokens", f"{self.input_tokens:,}"),
            ("  cache reads", f"{self.cache_read_tokens:,}" if self.cache_read_tokens else ""),
            ("  cache writes", f"{self.cache_write_tokens:,}" if self.cache_write_tokens else ""),
            ("Output tokens", f"{self.output_tokens:,}"),
            ("  reasoning", f"{self.reasoning_tokens:,}" if self.reasoning_tokens else ""),
            ("Cache savings", dollars(self.cache_savings_usd) if self.cache_savings_usd else ""),
        ]
        return [row for row in rows if row[1]]

    def __str__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows(), header=False)


FIELDS = tuple(UsageSummary.__dataclass_fields__)


class Totals:
    """A running summary that any thread can add to."""

    __slots__ = ("_lock", *FIELDS)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.calls = self.unpriced_calls = self.estimated_calls = self.refused_calls = 0
        self.input_tokens = self.output_tokens = 0
        self.cache_read_tokens = self.cache_write_tokens = self.reasoning_tokens = 0
        self.cost_usd = self.cache_savings_usd = Decimal(0)

    def add(self, event: UsageEvent) -> None:
        """Count one event."""
        with self._lock:
            if event.status == "refused":
                self.refused_calls += 1
                return
            self.calls += 1
            self.input_tokens += event.input_tokens
            self.output_tokens += event.output_tokens
            self.cache_read_tokens += event.cache_read_tokens
            self.cache_write_tokens += event.cache_write_tokens
            self.reasoning_tokens += event.reasoning_tokens
            if event.cost_usd is None:
                self.unpriced_calls += 1
            else:
                self.cost_usd = _add(self.cost_usd, event.cost_usd)
            if event.cache_savings_usd:
                self.cache_savings_usd = _add(self.cache_savings_usd, event.cache_savings_usd)
            if event.count_source == "estimate":
                self.estimated_calls += 1

    def merge(self, other: UsageSummary | Totals, sign: int = 1) -> None:
        """Add a whole summary, or with a `sign` of -1 take it away."""
        with self._lock:
            self.calls += sign * other.calls
            self.unpriced_calls += sign * other.unpriced_calls
            self.estimated_calls += sign * other.estimated_calls
            self.refused_calls += sign * other.refused_calls
            self.input_tokens += sign * other.input_tokens
            self.output_tokens += sign * other.output_tokens
            self.cache_read_tokens += sign * other.cache_read_tokens
            self.cache_write_tokens += sign * other.cache_write_tokens
            self.reasoning_tokens += sign * other.reasoning_tokens
            self.cost_usd = EXACT.fma(sign, other.cost_usd, self.cost_usd)
            self.cache_savings_usd = EXACT.fma(sign, other.cache_savings_usd, self.cache_savings_usd)

    def remove(self, event: UsageEvent) -> None:
        """Take back an event that was added."""
        one = Totals()
        one.add(event)
        self.merge(one, -1)

    def summary(self) -> UsageSummary:
        """Return the totals so far."""
        with self._lock:
            values = {name: getattr(self, name) for name in FIELDS}
        for name in ("cost_usd", "cache_savings_usd"):
            values[name] = tidy(values[name])
        return UsageSummary(**values)


def total(summaries: Iterable[UsageSummary]) -> UsageSummary:
    """Add summaries up."""
    totals = Totals()
    for summary in summaries:
        totals.merge(summary)
    return totals.summary()
