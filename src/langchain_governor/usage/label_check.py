"""Tells a mistyped label from one of the user's own. Any name may be theirs, so only near misses count."""

import difflib
from collections.abc import Collection, Iterable

from langchain_governor.errors import UnknownKeyError, suggest
from langchain_governor.limits.rule import Rule
from langchain_governor.stores.event_source import FIELD_LABELS, STANDARD_LABELS


def meant_for(name: str, known: Collection[str], cutoff: float = 0.8) -> str | None:
    """Return the known name that an unknown one looks meant for, as `usr`, `uesr` and `user_id` do."""
    if name in known:
        return None
    stem = name.lower().removesuffix("_id")
    lowered = {one.lower(): one for one in sorted(known)}
    near = difflib.get_close_matches(stem, lowered, cutoff=cutoff)
    swaps = (stem[:at] + stem[at + 1] + stem[at] + stem[at + 2 :] for at in range(len(stem) - 1))
    return next((lowered[one] for one in (*near, *swaps) if one in lowered), None)


def check_limit_labels(rules: Iterable[Rule], declared: Collection[str]) -> None:
    """Raise for a label that no call would carry: `where` would never match, and `per` have one bucket."""
    known = {*STANDARD_LABELS, "function", *declared}
    for rule in rules:
        for label in (*rule.per, *rule.where):
            if meant := meant_for(label, known):
                fix = suggest(meant, known)
            elif label in FIELD_LABELS and label not in known:
                fix = "It only filters reports, so limit by model or purpose instead."
            else:
                continue
            raise UnknownKeyError(
                f"The limit {rule.name!r} names {label!r}, which is not a known label. {fix} "
                f"If it is a label of your own, declare it: labels=[{label!r}]."
            )
