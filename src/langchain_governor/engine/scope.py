"""What a call inherits from the code above it: cost labels, a routing decision and a run."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from langchain_governor.models.event import UsageEvent
from langchain_governor.models.routing import AgentRoutingDecision


@dataclass(slots=True, kw_only=True)
class ModelBinding:
    """What a runtime knows about its model that LangChain's callbacks do not.

    Attributes:
        uuid: The runtime's UUID.
        provider: The profile's provider, where the model's class would report another.
        labels: The runtime's cost labels.
        context_window: The window that the profile gives.
        max_output_tokens: The model's largest output cap.
        profile_version: The version of the configuration that the runtime came from.
        priced: False when calls have no per-token price, whatever the model's name.
        accepts_cap: False when the back end rejects an output cap.
        on_event: Hears each event of this model, for the runtime's own totals.
    """

    uuid: UUID
    provider: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    context_window: int | None = None
    max_output_tokens: int | None = None
    profile_version: str | None = None
    priced: bool = True
    accepts_cap: bool = True
    on_event: Callable[[UsageEvent], None] | None = None


# Set around a model call by whoever chose the model, and copied to that call's event.
routing: ContextVar[AgentRoutingDecision | None] = ContextVar("governor_routing", default=None)
