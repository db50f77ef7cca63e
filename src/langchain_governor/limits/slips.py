"""Notices a `where` that misnames a label, and so would never apply.

Any name may be a label of the user's own. Only a call that has the wanted value under a similar name shows
the slip.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache

from langchain_governor.errors import ConfigurationError, meant_for
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.rule import Rule
from langchain_governor.models.ids import canonical_provider

Doubt = tuple[Rule, str]

# `usr` is this close to `user`, and `subaccount` is not to `account`.
_ALIKE = 0.85


def doubts_about(rules: Iterable[Rule], known: Collection[str]) -> list[Doubt]:
    """Return each key of a `where` that is not a known label, or is `model`."""
    return [(rule, key) for rule in rules for key in rule.where if key == "model" or key not in known]


@lru_cache(maxsize=1024)
def _meant(key: str, names: tuple[str, ...]) -> str | None:
    return meant_for(key, names, _ALIKE)


def check_doubts(doubts: Iterable[Doubt], demand: Demand) -> None:
    """Raise if a call is outside a limit only because of how a key is spelt."""
    labels = demand.labels
    for rule, key in doubts:
        if key == "model" and demand.sent_as:
            _check_model(rule, demand, demand.sent_as)
        if key in labels:
            continue
        wanted, fix = rule.where[key], "Limit by model or purpose instead."
        if (key, canonical_provider(wanted)) in (("provider", demand.provider), ("kind", demand.kind)):
            value = wanted
        elif meant := _meant(key, tuple(labels)):
            value, fix = labels[meant], f"Write {meant!r}."
        else:
            continue
        if rule.covers({**labels, key: value}, demand.provider):
            raise ConfigurationError(
                f"The limit {rule.name!r} would not apply to this call, which has no label {key!r}. {fix} "
                f"If it is a label of your own, declare it: labels=[{key!r}]."
            )


def _check_model(rule: Rule, demand: Demand, sent_as: str) -> None:
    labels, provider = demand.labels, demand.provider
    if rule.covers({**labels, "model": sent_as}, provider) and not rule.covers(labels, provider):
        raise ConfigurationError(
            f"The limit {rule.name!r} would not apply to this call, whose model label is its base model. "
            f"Write {demand.model!r}, or give the runtime cost_labels and limit by those."
        )
