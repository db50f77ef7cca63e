"""Adds to a request's count the history that the provider keeps for it."""

from dataclasses import replace

from langchain_governor._upstream.stored_history import is_stored
from langchain_governor.context.cache import RecentCache
from langchain_governor.engine.counting import RequestCount

# The tokens of each stored conversation, by the id of its last reply.
stored_tokens: RecentCache[int] = RecentCache(65_536)


def with_stored(count: RequestCount, continues: str | bool) -> RequestCount:
    """Return the count of a call that continues a stored reply, as `Shape.continues` names it."""
    if isinstance(continues, str):
        return replace(count, total=count.total + (stored_tokens.get(continues) or 0))
    for entry in reversed(count.entries):
        if entry.role == "assistant" and is_stored(reply := count.messages[entry.index]):
            stored = (getattr(reply, "usage_metadata", None) or {}).get("total_tokens", 0)
            return replace(
                count, total=max(count.total, round(stored + count.entries[-1].tokens - entry.tokens))
            )
    return count
