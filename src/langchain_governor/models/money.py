"""Exact sums of dollars, and how they are written."""

from decimal import MAX_PREC, Context, Decimal

# The caller's decimal context may round, so every sum names this one.
EXACT = Context(prec=MAX_PREC)


def plain(amount: Decimal) -> str:
    """Write every digit of an amount, with no exponent and no trailing zeros."""
    return f"{amount.normalize(EXACT):f}" if amount else "0"


def tidy(amount: Decimal) -> Decimal:
    """Return the same amount without the trailing zeros that arithmetic leaves."""
    return Decimal(plain(amount))


def dollars(amount: Decimal) -> str:
    """Write an amount for people: every digit, and at least the cents."""
    whole, _, fraction = plain(amount.copy_abs()).partition(".")
    return f"{'-' if amount < 0 else ''}${int(whole):,}.{fraction:0<2}"
