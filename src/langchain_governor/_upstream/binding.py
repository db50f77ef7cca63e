"""Carries what a runtime knows about its model to the callback that meters the model's calls.

A callback never sees the model object, only its `metadata`, merged over the caller's. The binding rides
there inside a subclass of `str`: tracers can serialise it, and a client's JSON cannot imitate it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from langchain_governor.models.event import UsageEvent

_KEY = "governor_runtime"


@dataclass(slots=True, kw_only=True)
class ModelBinding:
    """What a runtime knows about its model that LangChain's callbacks do not.

    Attributes:
        uuid: The runtime's UUID.
        provider: The profile's provider, where the model's class would report another.
        labels: The runtime's cost labels.
        resolved_under: Those of them that chose its tenant, and so its key. Other cost labels yield to these.
        context_window: The window that the profile gives.
        max_output_tokens: The model's largest output cap.
        profile_version: The version of the configuration that the runtime came from.
        accepts_cap: False when the back end rejects an output cap.
        on_event: Hears each event of this model, for the runtime's own totals.
    """

    uuid: UUID
    provider: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    resolved_under: tuple[tuple[str, str], ...] = ()
    context_window: int | None = None
    max_output_tokens: int | None = None
    profile_version: str | None = None
    accepts_cap: bool = True
    on_event: Callable[[UsageEvent], None] | None = None


class _Tag(str):
    binding: ModelBinding

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def with_binding(metadata: Mapping[str, Any] | None, binding: ModelBinding) -> dict[str, Any]:
    """Return a model's metadata with the binding added."""
    tag = _Tag(binding.uuid)
    tag.binding = binding
    return {**(metadata or {}), _KEY: tag}


def without_binding(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's metadata without its model's binding."""
    return {key: value for key, value in metadata.items() if key != _KEY}


def binding_in(metadata: Mapping[str, Any] | None) -> ModelBinding | None:
    """Return the binding in a model's or a call's metadata."""
    tag = metadata.get(_KEY) if metadata else None
    return tag.binding if type(tag) is _Tag else None


def binding_of(model: object) -> ModelBinding | None:
    """Return the binding of a runtime's model."""
    return binding_in(getattr(model, "metadata", None))
