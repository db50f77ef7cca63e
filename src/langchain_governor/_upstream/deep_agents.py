"""What Deep Agents gives an agent, and which of its subagents get the parent's tools."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import ToolCall

GENERAL_PURPOSE = "general-purpose"

HARNESS_TOOLS = frozenset(
    {
        *("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute"),
        *("task", "write_todos", "compact_conversation"),
        *(
            "start_async_task",
            "check_async_task",
            "update_async_task",
            "cancel_async_task",
            "list_async_tasks",
        ),
    }
)


def equipped(subagents: Iterable[Mapping[str, Any]]) -> frozenset[str]:
    """Return the names of the subagents that are not handed their parent's tools."""
    return frozenset(spec["name"] for spec in subagents if spec.keys() & {"tools", "runnable", "graph_id"})


def is_declared(spec: Mapping[str, Any]) -> bool:
    """Say whether the harness builds a subagent from its spec."""
    return not spec.keys() & {"runnable", "graph_id"}


def is_fork(spec: Mapping[str, Any]) -> bool:
    """Say whether a declared subagent gets its parent's middleware, except where it has one of that name."""
    return spec.get("mode") == "fork"


def subagent_of(call: ToolCall) -> str | None:
    """Return the name of the subagent that a tool call starts, if it starts one."""
    name = call["args"].get("subagent_type") if call["name"] == "task" else None
    return name if isinstance(name, str) else None
