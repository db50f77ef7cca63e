"""The arithmetic of a bill, in whole numbers: exact, whatever the caller's decimal context."""

from decimal import ROUND_CEILING, Context, Decimal
from typing import NamedTuple

from langchain_governor.models.money import from_picodollars
from langchain_governor.models.tokens import TokenUsage

_EXACT = Context(prec=60, rounding=ROUND_CEILING)
_UNITS_IN_A_PICODOLLAR = 10**6
MILLION = 10**6
USUAL_SEARCH_USD = Decimal("0.01")
USUAL_FILE_SEARCH_USD = Decimal("0.0025")


def to_units(usd: Decimal, per: int = 1, times: Decimal | int = 1) -> int:
    """Turn a price for `per` items into the price of one, in units of 1e-18 USD."""
    return int(_EXACT.to_integral(_EXACT.multiply(_EXACT.multiply(usd, times), 10**18 // per)))


def to_picodollars(units: int) -> int:
    """Turn units into picodollars, rounded up."""
    return -(-units // _UNITS_IN_A_PICODOLLAR)


def to_usd(units: int) -> Decimal:
    """Turn units into dollars, rounded up to 12 decimal places."""
    return from_picodollars(to_picodollars(units))


class Rates(NamedTuple):
    """The price in units of one token of each kind, one search and one request."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    input_audio: int
    output_audio: int
    output_image: int
    web_search: int
    file_search: int
    request: int

    def bill(self, usage: TokenUsage, long_writes: bool) -> tuple[int, int]:
        """Return a call's cost and what caching saved, which is negative while a cache is being filled.

        Args:
            usage: What the call used.
            long_writes: Whether cache writes are for an hour, if `usage` does not say.
        """
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output + self.request
        saved = usage.cache_read_tokens * (self.input - self.cache_read)
        if writes := usage.cache_write_tokens:
            long = usage.cache_write_1h_tokens
            if long is None:
                long = writes if long_writes else 0
            saved += writes * self.input - (writes - long) * self.cache_write - long * self.cache_write_1h
        if usage.reasoning_tokens:
            cost += usage.reasoning_tokens * (self.reasoning - self.output)
        if usage.web_searches or usage.file_searches:
            cost += usage.web_searches * self.web_search + usage.file_searches * self.file_search
        if usage.input_audio_tokens or usage.output_audio_tokens or usage.output_image_tokens:
            fresh = usage.input_tokens - usage.cache_read_tokens - writes
            cost += min(usage.input_audio_tokens, fresh) * (self.input_audio - self.input)
            cost += usage.output_audio_tokens * (self.output_audio - self.output)
            cost += usage.output_image_tokens * (self.output_image - self.output)
        return max(cost - saved, 0), saved


class Tariff(NamedTuple):
    """One model's rates at one time and on one service tier.

    Attributes:
        source: `catalog` or `custom`.
        bands: Rates, each with the input size above which it applies to the whole call; largest size first.
    """

    source: str
    bands: tuple[tuple[int, Rates], ...]

    def at(self, input_tokens: int) -> Rates:
        """Return the rates for a call with this much input."""
        for above, rates in self.bands:
            if input_tokens > above:
                return rates
        return self.bands[-1][1]
