"""One row of the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from langchain_governor.models.routing import AgentRoutingDecision

Status = Literal["ok", "cached", "error", "cancelled", "refused", "lost"]
Kind = Literal["chat", "embedding", "tool", "spend"]


@dataclass(frozen=True, kw_only=True)
class UsageEvent:
    """One call, with what it used and cost. It never holds a prompt, a reply or a key.

    Attributes:
        id: Unique in the ledger.
        time: When the call began, in UTC.
        provider: Such as `openai`. Empty for a tool or `recorder.spend`.
        model: The requested model, without its provider; or the name of the tool or the spend.
        labels: Who spent: `run`, `thread`, `agent`, `node`, `model`, `user` and your own.
        kind: What was called.
        status: How the call ended.
        served_model: The name that the provider answered with.
        input_tokens: All input, cached tokens included.
        output_tokens: All output, reasoning included.
        cache_read_tokens: The part of the input read from the provider's prompt cache.
        cache_write_tokens: The part of the input written to it.
        reasoning_tokens: The part of the output spent on reasoning.
        web_searches: Searches that the provider ran.
        cost_usd: The cost, or `None` when the model has no price.
        cost_source: Where the price came from: `catalog`, `custom` or `provider`.
        cache_savings_usd: What caching saved, against the same call with no cache.
        count_source: `provider` when the provider reported the counts, `estimate` when it did not.
        latency_ms: From sending the request to the end of the reply.
        time_to_first_token_ms: From sending the request to the first chunk of a stream.
        error: The class name of the error that ended the call, or the name of the limit that refused it.
        response_id: The provider's id for the reply.
        runtime_uuid: The agent binding or runtime that made the call.
        parent_uuid: The agent binding above that one.
        path: Where in the run the call was made: agents from the outermost in, then the summariser or
            other helper that made it, if one did.
        routing: Why this model was chosen, when a router or a fallback chose it.
        profile_version: The version of the configuration that served the call.
    """

    id: str
    time: datetime
    provider: str
    model: str
    labels: Mapping[str, str]
    kind: Kind = "chat"
    status: Status = "ok"
    served_model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    web_searches: int = 0
    cost_usd: Decimal | None = None
    cost_source: str | None = None
    cache_savings_usd: Decimal = Decimal(0)
    count_source: Literal["provider", "estimate"] = "provider"
    latency_ms: float | None = None
    time_to_first_token_ms: float | None = None
    error: str | None = None
    response_id: str | None = None
    runtime_uuid: UUID | None = None
    parent_uuid: UUID | None = None
    path: tuple[str, ...] = ()
    routing: AgentRoutingDecision | None = None
    profile_version: str | None = None


def new_event(fields: dict[str, Any]) -> UsageEvent:
    """Return `UsageEvent(**fields)` in a fifth of the time. The event takes the dict over."""
    event = object.__new__(UsageEvent)
    object.__setattr__(event, "__dict__", fields)
    return event
