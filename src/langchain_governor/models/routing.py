"""Why a call went to the model it did."""

from dataclasses import dataclass
from uuid import UUID


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentRoutingDecision:
    """The choice of a model for one call.

    Attributes:
        key: The key of the chosen model.
        reason: Why it was chosen.
        passed_over: Each key that was passed over, in order, with the reason.
        runtime_uuid: The agent binding or runtime that made the call.
        parent_uuid: The agent binding above that one.
        profile_version: The version of the configuration that served the call.
    """

    key: str
    reason: str
    passed_over: tuple[tuple[str, str], ...] = ()
    runtime_uuid: UUID | None = None
    parent_uuid: UUID | None = None
    profile_version: str | None = None
