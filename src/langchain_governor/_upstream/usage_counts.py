"""Token counts, from LangChain's `usage_metadata` and from the provider's own usage block."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from langchain_governor.models.tokens import TokenUsage

_NOTHING: Mapping[str, Any] = {}
_XAI_TICKS_IN_A_DOLLAR = 10**10


def _count(source: Mapping[str, Any], key: str) -> int:
    """Read a count. Compatible servers send nulls, floats and negative numbers."""
    value = source.get(key)
    if type(value) is int:
        return value if value > 0 else 0
    return int(value) if isinstance(value, float) and 0 < value < 1e15 else 0


def _part(source: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = source.get(key)
    return value if isinstance(value, dict) else _NOTHING


def from_metadata(counts: Mapping[str, Any]) -> TokenUsage | None:
    """Read `usage_metadata`. A block of zeros is what some servers send in place of none."""
    usage = TokenUsage(_count(counts, "input_tokens"), _count(counts, "output_tokens"))
    if not (usage.input_tokens or usage.output_tokens):
        return None
    unspecified_writes = 0
    for key, tokens in (counts.get("input_token_details") or _NOTHING).items():
        if key in ("flex", "priority"):
            usage.tier = key
        elif not tokens or tokens < 0:
            continue
        elif key.endswith("cache_read"):  # OpenAI's flex and priority tiers put their name in front.
            usage.cache_read_tokens = tokens
        elif key.endswith("cache_creation"):
            unspecified_writes = tokens
        elif key.startswith("ephemeral_"):
            usage.cache_write_tokens += tokens
            usage.cache_write_1h_tokens = (usage.cache_write_1h_tokens or 0) + (
                tokens if "_1h_" in key else 0
            )
        elif key == "audio":
            usage.input_audio_tokens = tokens
    if unspecified_writes > usage.cache_write_tokens:  # Beside the lifetimes it is either their sum or 0.
        usage.cache_write_tokens = unspecified_writes
    for key, tokens in (counts.get("output_token_details") or _NOTHING).items():
        if not tokens or tokens < 0:
            continue
        if key.endswith("reasoning"):
            usage.reasoning_tokens = tokens
        elif key == "audio":
            usage.output_audio_tokens = tokens
    return _with_reasoning(usage, counts) if usage.reasoning_tokens else usage


def from_raw(raw: Mapping[str, Any]) -> TokenUsage | None:
    """Read a usage block in either of OpenAI's formats, or Anthropic's."""
    given, made = ("prompt", "completion") if "prompt_tokens" in raw else ("input", "output")
    given_parts, made_parts = _part(raw, f"{given}_tokens_details"), _part(raw, f"{made}_tokens_details")
    # Anthropic counts these beside its input, where OpenAI counts them within it.
    reads, writes = _count(raw, "cache_read_input_tokens"), _count(raw, "cache_creation_input_tokens")
    lifetimes = _part(raw, "cache_creation")
    usage = TokenUsage(
        input_tokens=_count(raw, f"{given}_tokens") + (reads + writes if given == "input" else 0),
        output_tokens=_count(raw, f"{made}_tokens"),
        cache_read_tokens=reads or _count(given_parts, "cached_tokens"),
        cache_write_tokens=writes or _count(given_parts, "cache_write_tokens"),
        cache_write_1h_tokens=_count(lifetimes, "ephemeral_1h_input_tokens") if lifetimes else None,
        reasoning_tokens=_count(made_parts, "reasoning_tokens"),
        input_audio_tokens=_count(given_parts, "audio_tokens"),
        output_audio_tokens=_count(made_parts, "audio_tokens"),
    )
    return _with_reasoning(usage, raw) if usage.input_tokens or usage.output_tokens else None


def _with_reasoning(usage: TokenUsage, counts: Mapping[str, Any]) -> TokenUsage:
    """Add reasoning to an output count that leaves it out, as xAI's does when `ChatOpenAI` reads it."""
    beside = _count(counts, "total_tokens") - usage.input_tokens - usage.output_tokens
    if usage.reasoning_tokens == beside or usage.reasoning_tokens > usage.output_tokens:
        usage.output_tokens += usage.reasoning_tokens
    return usage


def add_raw_details(
    raw: Mapping[str, Any], served_model: str | None, usage: TokenUsage, bills_declines: bool = False
) -> None:
    """Add what `usage_metadata` leaves out: the tier, searches, side calls and a stated cost."""
    if not usage.cache_read_tokens:  # Mistral's package drops them.
        usage.cache_read_tokens = _count(_part(raw, "prompt_tokens_details"), "cached_tokens")
    tier = "fast" if raw.get("speed") == "fast" else raw.get("service_tier")
    if isinstance(tier, str):
        usage.tier = tier
    if raw.get("server_tool_use"):
        usage.web_searches = _count(_part(raw, "server_tool_use"), "web_search_requests")
    if "cost" in raw or "cost_in_usd_ticks" in raw:
        usage.reported_usd = _stated_cost(raw)
    if isinstance(iterations := raw.get("iterations"), list):
        for iteration in iterations:
            model = iteration.get("model")
            # The top-level counts cover only the serving model's own turns. A model that declined, and handed
            # over to a fallback, is billed if it had begun to answer, or for some reasons before.
            declined = model not in (None, served_model) and (
                iteration.get("output_tokens") or bills_declines
            )
            if (iteration.get("type") not in ("message", "fallback_message") or declined) and (
                side := from_raw(iteration)
            ):
                usage.side_calls += ((model, side),)
                usage.add(side)


def reconcile(usage: TokenUsage) -> None:
    """Make the cached tokens fit within the input, which some gateways' figures do not."""
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if cached > usage.input_tokens:
        if usage.reported_usd is None:  # The count cannot include them, so it was of fresh input alone.
            usage.input_tokens += cached
        else:
            usage.cache_read_tokens = min(usage.cache_read_tokens, usage.input_tokens)
            usage.cache_write_tokens = usage.input_tokens - usage.cache_read_tokens


def add_flattened_details(metadata: Mapping[str, Any], counts: Mapping[str, Any], usage: TokenUsage) -> None:
    """Add what the packages that keep no usage block put straight into `response_metadata`."""
    if "cost" in metadata:
        usage.reported_usd = _flattened_cost(metadata)
    if "serviceTier" in metadata:  # Bedrock
        usage.tier = _part(metadata, "serviceTier").get("type")
    if cited := _count(_part(counts, "output_token_details"), "citation_tokens"):  # Perplexity's research
        usage.input_tokens += cited
        usage.web_searches = _count(metadata, "num_search_queries")


def _flattened_cost(metadata: Mapping[str, Any]) -> Decimal | None:
    """Read the cost that `ChatOpenRouter` passes on.

    It drops `is_byok`. With the user's own key, `cost` is only a fee: a small part of the upstream cost.
    """
    cost = _amount(metadata["cost"])
    upstream = _amount(_part(metadata, "cost_details").get("upstream_inference_cost"))
    return cost + upstream if cost is not None and upstream and upstream > 2 * cost else cost


def _stated_cost(raw: Mapping[str, Any]) -> Decimal | None:
    if "cost_in_usd_ticks" in raw:
        ticks = _amount(raw["cost_in_usd_ticks"])
        return ticks / _XAI_TICKS_IN_A_DOLLAR if ticks else None
    cost = _amount(_part(raw, "cost").get("total_cost", raw["cost"]))  # Perplexity itemises it.
    if cost is not None and raw.get("is_byok"):  # OpenRouter's figure is then only its own fee.
        upstream = _amount(_part(raw, "cost_details").get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def _amount(value: object) -> Decimal | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return Decimal(str(value))
    return None
