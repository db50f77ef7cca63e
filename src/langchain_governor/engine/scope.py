"""What a call inherits from the code above it: cost labels, a routing decision and a run."""

from contextvars import ContextVar

from langchain_governor.models.routing import AgentRoutingDecision

# Set around a model call by whoever chose the model, and copied to that call's event.
routing: ContextVar[AgentRoutingDecision | None] = ContextVar("governor_routing", default=None)
