"""Subagents' specs, and the checks on what a user puts in them."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware

from langchain_governor.errors import ConfigurationError
from langchain_governor.middleware.accounting import AccountingMiddleware

Middleware = AgentMiddleware[Any, Any, Any]


class Spec(dict[str, Any]):
    """A subagent's spec, to which `|` adds keys. It refuses to drop the binding's policies."""

    def __or__(self, added: Any) -> Spec:  # type: ignore[override]
        merged = Spec({**self, **dict(added)})
        own = [one for one in self.get("middleware", ()) if isinstance(one, AccountingMiddleware)]
        if own and not any(one in own for one in checked_middleware(merged["middleware"])):
            raise ConfigurationError(
                f"That would replace the middleware of the subagent {self['name']!r}, and so drop its "
                "policies and labels. Pass yours to augment(middleware=[...])."
            )
        return merged

    def __ior__(self, added: Any) -> Spec:  # type: ignore[override]
        self.update(self | added)
        return self


class StateSchema(Middleware):
    """Adds fields to the state of a subagent, whose spec has no key for a schema."""

    def __init__(self, schema: Any) -> None:
        self.state_schema = schema


def checked_middleware(middleware: object) -> list[Middleware]:
    """Return a user's middleware as a new list."""
    if not isinstance(middleware, (list, tuple)) or not all(
        isinstance(m, AgentMiddleware) for m in middleware
    ):
        raise ConfigurationError("middleware must be a list of AgentMiddleware instances, even for one.")
    return list(middleware)


def checked_subagents(subagents: object) -> list[Mapping[str, Any]]:
    """Return a user's subagents as a new list."""
    specs: list[Any] = list(subagents) if isinstance(subagents, Iterable) else [subagents]
    names = set()
    for spec in specs:
        if not isinstance(spec, Mapping) or "name" not in spec:
            raise ConfigurationError(
                "subagents is a list of specs, each with a name. "
                'Write subagents=[injection.to_subagent(name="researcher")].'
            )
        if spec["name"] in names:
            raise ConfigurationError(f"Two subagents are named {spec['name']!r}. Rename one.")
        names.add(spec["name"])
    return specs
