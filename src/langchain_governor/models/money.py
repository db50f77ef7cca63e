"""Exact sums of dollars, and how they are written."""

import math
from collections.abc import Iterable
from decimal import MAX_PREC, Context, Decimal

# The caller's decimal context may round, so every sum names this one.
EXACT = Context(prec=MAX_PREC)
_PICODOLLARS_IN_A_DOLLAR = Decimal(10**12)
_multiply, _divide = EXACT.multiply, Context(prec=60).divide


def picodollars(usd: Decimal) -> int:
    """Return an amount of money in picodollars, rounded up."""
    return math.ceil(_multiply(usd, _PICODOLLARS_IN_A_DOLLAR))


def from_picodollars(count: int) -> Decimal:
    """Return a number of picodollars in dollars, with no trailing zeros."""
    return _divide(count, _PICODOLLARS_IN_A_DOLLAR)


def plain(amount: Decimal) -> str:
    """Write every digit of an amount, with no exponent and no trailing zeros."""
    return f"{amount.normalize(EXACT):f}" if amount else "0"


def tidy(amount: Decimal) -> Decimal:
    """Return the same amount without the trailing zeros that arithmetic leaves."""
    return Decimal(plain(amount))


def dollars(amount: Decimal, places: int = 2) -> str:
    """Write an amount for people: every digit, and at least `places` decimals."""
    whole, _, fraction = plain(amount.copy_abs()).partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{fraction:0<{places}}"


def places_of(amounts: Iterable[Decimal]) -> int:
    """Return the decimals that line a column of amounts up without losing a digit."""
    return max([2, *(len(plain(amount).partition(".")[2]) for amount in amounts)])
