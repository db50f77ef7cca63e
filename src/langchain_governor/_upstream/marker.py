"""Marks a compiled agent as governed, with no graph step and nothing in its checkpoints.

A middleware can add channels to the agent's state. This one never holds a value, so nodes, checkpoints and
callers don't see it, but `Invocation.markers` finds it from any task of that agent.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, Self, TypedDict

from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langgraph.channels import BaseChannel
from langgraph.errors import EmptyChannelError

from langchain_governor._upstream.graph import MARKER_PREFIX


class _Marker(BaseChannel[Any, Any, Any]):
    def __init__(self, value: object) -> None:
        super().__init__(Any)
        self.governor_marker = value
        self._empty = super().checkpoint()

    @property
    def ValueType(self) -> Any:
        return Any

    UpdateType = ValueType

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return self

    def copy(self) -> Self:
        return self

    def checkpoint(self) -> Any:
        return self._empty

    def get(self) -> Any:
        raise EmptyChannelError

    def is_available(self) -> bool:
        return False

    def update(self, values: Sequence[Any]) -> bool:
        return False


def _latest(_: object, new: object) -> object:
    return new


def marked_state(name: str, value: object, outputs: Mapping[str, Any]) -> Any:
    """Return a middleware's state schema, with a marker and any keys that it adds to the agent's output."""
    fields: dict[str, Any] = {
        f"{MARKER_PREFIX}{name}": NotRequired[Annotated[Any, _Marker(value), PrivateStateAttr]]
    }
    for key, kind in outputs.items():
        # With a reducer, because parallel subagents can each hand the key back.
        fields[key] = NotRequired[Annotated[kind, OmitFromInput, _latest]]
    return TypedDict("GovernedState", fields)  # type: ignore[operator]
