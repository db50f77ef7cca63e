"""What budgets and rate limits share: which calls they count, in which buckets, under which name."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from langchain_governor._settings import Settings
from langchain_governor.errors import ConfigurationError
from langchain_governor.limits.amounts import LimitKind, Unit, checked, to_count
from langchain_governor.limits.label_values import label_text
from langchain_governor.limits.rule import AmountFunction, Rule

Dollars = Decimal | float | SkipJsonSchema[AmountFunction] | None
Count = int | SkipJsonSchema[AmountFunction] | None
if TYPE_CHECKING:  # A list is accepted, and kept as a tuple.
    _Labels = Sequence[str]
else:
    _Labels = tuple[str, ...]


class Limit(Settings):
    """The base of `Budget` and `RateLimit`."""

    kind: ClassVar[LimitKind]
    units: ClassVar[tuple[Unit, ...]]

    per: str | _Labels = ()
    where: Mapping[str, Any] = Field(default_factory=dict)
    name: str = ""
    timeout: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 300

    @field_validator("usd", "tokens", "calls", "requests", mode="before", check_fields=False)
    @classmethod
    def _amount(cls, value: object, info: ValidationInfo) -> object:
        if value is None or callable(value):
            return value
        return checked(value, "usd" if info.field_name == "usd" else "calls", "the amount")

    @field_validator("per", mode="before")
    @classmethod
    def _per(cls, value: object) -> object:
        labels = () if value is None else (value,) if isinstance(value, str) else value
        if not isinstance(labels, list | tuple | set | frozenset) or not all(
            isinstance(label, str) and label and not set(label) & set(" ,") for label in labels
        ):
            raise ValueError('must be a label or a list of labels, such as "user" or ["org", "user"]')
        return value if isinstance(value, str) else tuple(dict.fromkeys(labels))

    @field_validator("where", mode="before")
    @classmethod
    def _where(cls, value: object) -> object:
        if not isinstance(value, Mapping):
            return {} if value is None else value
        return {key: label_text(key, wanted) for key, wanted in value.items()}

    @field_validator("name", mode="before")
    @classmethod
    def _name(cls, value: object) -> object:
        if isinstance(value, str) and not value.isprintable():
            raise ValueError("must be printable text on one line")
        return "" if value is None else value

    @field_validator("timeout", mode="before")
    @classmethod
    def _timeout(cls, value: object) -> object:
        return value.total_seconds() if isinstance(value, timedelta) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(getattr(self, unit) is not None for unit in self.units) != 1:
            options = ", ".join(f"{unit}=" for unit in self.units)
            raise ValueError(f"give exactly one of {options}. To limit two things, make two limits")
        if not self.name:
            self.__dict__["name"] = self._default_name()
        return self

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def unit(self) -> Unit:
        """What the limit counts."""
        return next(unit for unit in self.units if getattr(self, unit) is not None)

    @property
    def bucket_labels(self) -> tuple[str, ...]:
        """The labels in `per`, sorted."""
        return (self.per,) if isinstance(self.per, str) else tuple(sorted(self.per))

    def rule(self) -> Rule:
        """Return the limit as the ledger works with it."""
        amount = getattr(self, self.unit)
        return Rule(
            name=self.name,
            kind=self.kind,
            unit=self.unit,
            amount=amount if callable(amount) else to_count(amount, self.unit, self.name),
            per=self.bucket_labels,
            where=self.where,
            timeout=self.timeout,
            **self._terms(),
        )

    def _terms(self) -> dict[str, Any]:
        """Return the keywords of `Rule` that only this kind of limit has."""
        raise NotImplementedError

    def _period(self) -> str:
        """Return the window as the default name spells it."""
        raise NotImplementedError

    def _default_name(self) -> str:
        # Stored counters are found by this name, so its spelling never changes.
        name = self.unit + self._period()
        if self.per:
            name += " per " + ",".join(map(_word, self.bucket_labels))
        if self.where:
            name += " where " + ",".join(f"{_word(k)}={_word(v)}" for k, v in sorted(self.where.items()))
        return name


def _word(text: str) -> str:
    plain = text and text.isprintable() and not set(text) & set(' ,="')
    return text if plain else json.dumps(text)


def compile_limits(limits: Iterable[object]) -> tuple[Rule, ...]:
    """Check a recorder's limits, and make them ready."""
    if isinstance(limits, Limit):
        limits = [limits]
    if isinstance(limits, str | Mapping) or not isinstance(limits, Iterable):
        raise ConfigurationError("limits= takes a list, such as [Budget(usd=5, per='user', window='day')].")
    rules: dict[str, Rule] = {}
    for limit in limits:
        if not isinstance(limit, Limit):
            raise ConfigurationError(f"limits= takes Budget and RateLimit, not {type(limit).__name__}.")
        if limit.name in rules:
            raise ConfigurationError(f"Two limits are named {limit.name!r}. Give one of them another name=.")
        rules[limit.name] = limit.rule()
    return tuple(rules.values())
