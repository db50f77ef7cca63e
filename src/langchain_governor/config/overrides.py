"""Overrides by label, and the profile that they add up to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter, WithJsonSchema, field_validator

from langchain_governor._settings import Settings
from langchain_governor.limits.label_values import label_text
from langchain_governor.models.ids import parse_model
from langchain_governor.models.profile import ChatModelProfile

BASE = "base"
_MERGED_BY_KEY = ("model_kwargs", "cost_labels")


class Override(Settings):
    """Changes to profiles, for the calls that carry some labels.

    Attributes:
        where: The labels. Each must be one of the layers.
        profiles: For each profile's key, the fields to change.
    """

    where: Mapping[str, Annotated[str, WithJsonSchema({"type": ["string", "integer"]})]] = Field(min_length=1)
    profiles: Mapping[str, Mapping[str, Any]] = Field(min_length=1, repr=False)

    @field_validator("where", mode="before")
    @classmethod
    def _read_labels(cls, labels: object) -> object:
        if not isinstance(labels, Mapping):
            return labels
        return {key: label_text(key, value) for key, value in labels.items()}

    @property
    def layer(self) -> str:
        """The override's name in an explanation, such as `org=acme`."""
        return ", ".join(f"{key}={value}" for key, value in self.where.items())


class OverrideIndex:
    """Finds the overrides for some labels in a time that does not depend on how many there are."""

    def __init__(self, layers: Sequence[str], overrides: Iterable[Override]) -> None:
        shapes: dict[tuple[str, ...], dict[tuple[str | None, ...], list[Override]]] = {}
        for override in overrides:
            names = tuple(name for name in reversed(layers) if name in override.where)
            values = tuple(override.where[name] for name in names)
            shapes.setdefault(names, {}).setdefault(values, []).append(override)
        # By latest layer first, then by the next: team beats org, and org with team beats team alone.
        self._shapes = sorted(shapes.items(), key=lambda shape: [layers.index(name) for name in shape[0]])

    def matching(self, labels: Mapping[str, str]) -> Iterator[Override]:
        """Yield the overrides that apply, weakest first."""
        for names, by_values in self._shapes:
            yield from by_values.get(tuple(map(labels.get, names)), ())


class Layered(NamedTuple):
    """A profile with overrides applied.

    Attributes:
        profile: The result.
        sources: For each field that was set, the layer that set it last.
    """

    profile: ChatModelProfile
    sources: Mapping[str, str]

    @property
    def keeps_base_key(self) -> bool:
        """Whether the base profile's key may still be sent."""
        return self.sources.get("api_key_env", BASE) == BASE


def apply(base: ChatModelProfile, key: str, overrides: Iterable[Override]) -> Layered:
    """Apply overrides to the profile with this key, in order.

    Raises:
        ValidationError: The result is not a valid profile.
    """
    fields = {name: value for name, value in base if name in base.model_fields_set}
    sources = dict.fromkeys(fields, BASE)
    overridden = False
    for override in overrides:
        if changes := override.profiles.get(key):
            changes = _with_consequences(fields, changes, base.locked)
            fields |= changes
            sources |= dict.fromkeys(changes, override.layer)
            overridden = True
    return Layered(TypeAdapter(ChatModelProfile).validate_python(fields) if overridden else base, sources)


def _with_consequences(
    fields: Mapping[str, Any], changes: Mapping[str, Any], locked: Sequence[str]
) -> dict[str, Any]:
    changes = dict(changes)
    for name in _MERGED_BY_KEY:
        if isinstance(changes.get(name), Mapping):
            changes[name] = {**fields.get(name, {}), **changes[name]}
    for name in ("cheaper", "larger"):
        if changes.get(name) == "":  # TOML has no null.
            changes[name] = None
    after = {**fields, **changes}
    if _destination(after) != _destination(fields):
        changes.setdefault("api_key_env", None)  # A key goes only to the server that it was named for.
    if after["model"] != fields["model"] and fields.get("context_window") and "context_window" not in locked:
        changes.setdefault("context_window", None)  # That was another model's window.
    return changes


def _destination(fields: Mapping[str, Any]) -> object:
    try:
        return fields.get("base_url") or parse_model(fields["model"]).provider
    except ValueError:  # Validating the whole profile reports it, with the key's path.
        return None
