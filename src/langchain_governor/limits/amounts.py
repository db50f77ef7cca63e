"""Amounts as counters hold them: whole numbers, with money in picodollars."""

from decimal import Decimal
from typing import Literal

from langchain_governor.errors import ConfigurationError
from langchain_governor.models.money import EXACT, dollars, from_picodollars, picodollars, tidy

LimitKind = Literal["budget", "rate"]
Unit = Literal["usd", "tokens", "calls", "requests"]

_LARGEST = 10**18


def checked(value: object, unit: Unit, what: str) -> Decimal | int:
    """Return an amount that a user gave, as a `Decimal` for money and an `int` for anything else.

    Raises:
        ConfigurationError: It is not a finite number of zero or more, or it is a fraction of a token or call.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        raise ConfigurationError(f"{what} must be a number, not {type(value).__name__}.")
    try:
        number = Decimal(str(value) if isinstance(value, float) else value)
    except ArithmeticError:
        raise ConfigurationError(f"{what} must be a plain number, such as 5, not {value!r}.") from None
    if not number.is_finite() or not 0 <= number <= _LARGEST:
        raise ConfigurationError(f"{what} must be zero or more, and at most 10**18, not {number}.")
    if unit == "usd":
        # Through 12 places, so that the noise in a float such as 0.1 + 0.2 does not count.
        return tidy(number.quantize(Decimal("1e-12"), context=EXACT))
    if number != int(number):
        raise ConfigurationError(f"{what} must be a whole number, not {number}.")
    return int(number)


def to_count(value: object, unit: Unit, what: str) -> int:
    """Return an amount that a user gave as a counter holds it."""
    number = checked(value, unit, what)
    return picodollars(number) if isinstance(number, Decimal) else number


def from_count(count: int, unit: Unit) -> Decimal | int:
    """Return a counter's number as users see it."""
    return from_picodollars(count) if unit == "usd" else count


def show(amount: Decimal | int, unit: Unit) -> str:
    """Write an amount with its unit, for a message."""
    if unit == "usd":
        return dollars(Decimal(amount))
    return f"{amount:,} {unit.removesuffix('s') if amount == 1 else unit}"
