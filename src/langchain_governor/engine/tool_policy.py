"""Which tools an agent is offered, which may run, and how."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from pydantic import Field, StrictBool, ValidationInfo, field_validator, model_validator

from langchain_governor._settings import Settings
from langchain_governor._upstream.hooks import Request
from langchain_governor._upstream.tools import Tool, ToolOrName, is_listed, tool_name, tool_names

if TYPE_CHECKING:
    ToolList = Collection[ToolOrName]
else:
    ToolList = tuple[Any, ...]  # Pydantic would copy dict tools, and try to build a BaseTool from them.


class ToolPolicy(Settings):
    """Which tools an agent is offered, which may run, and how.

    Attributes:
        tools: Tool objects, which the agent gains, and the names of tools that it already has.
        selection: `"filtered"` offers only `tools`, and is the default when they are given. `"all"` offers
            the agent's other tools too.
        when: `when(tool, request)`, sync or async, says whether a tool is offered on one model call.
        deny: Tools or names that are never offered and never run, here or in any subagent.
        allow_parallel_tool_calls: False asks the model for one call a reply, and runs any more one at a time.
        max_tool_retries: How often a tool that raises is tried again, by LangChain's `ToolRetryMiddleware`.
            The model is then told of the failure. With `None`, the error is raised.
    """

    tools: ToolList | None = None
    selection: Literal["all", "filtered"] = "all"
    when: Callable[[Any, Request], bool | Awaitable[bool]] | None = None
    deny: ToolList = ()
    allow_parallel_tool_calls: StrictBool = True
    max_tool_retries: Annotated[int, Field(ge=0, strict=True)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _filter_by_default(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("selection") is None:
            return fields | {"selection": "all" if fields.get("tools") is None else "filtered"}
        return fields

    @field_validator("tools", "deny", mode="before")
    @classmethod
    def _as_tools(cls, entries: object, info: ValidationInfo) -> list[Tool | str] | None:
        if entries is None:
            return None if info.field_name == "tools" else []
        if isinstance(entries, (str, dict, BaseTool)) or not isinstance(entries, Iterable):
            raise ValueError("give a list of tools or names, even for one")
        return [_as_tool(entry) for entry in entries]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.selection == "filtered" and self.tools is None and self.when is None:
            raise ValueError('selection="filtered" needs tools= or when=. To offer nothing, pass tools=[]')
        seen: dict[str, Tool] = {}
        for tool in self.objects:
            if seen.setdefault(tool_name(tool), tool) is not tool:
                raise ValueError(f"two different tools are named {tool_name(tool)!r}. Rename one")
        return self

    @property
    def objects(self) -> list[Tool]:
        """The tools that the policy gives the agent: those given as objects, and not denied."""
        denied = self.denied
        return [
            tool
            for tool in self.tools or ()
            if isinstance(tool, (BaseTool, dict)) and not any(is_listed(n, denied) for n in tool_names(tool))
        ]

    @property
    def denied(self) -> frozenset[str]:
        """The names in `deny`."""
        return _names(self.deny)

    @property
    def listed(self) -> frozenset[str]:
        """The names in `tools`."""
        return _names(self.tools or ())

    @property
    def allowed(self) -> frozenset[str] | None:
        """The names on the allow-list, or `None` when there is no list."""
        return self.listed if self.selection == "filtered" and self.tools is not None else None


def _names(tools: Collection[Any]) -> frozenset[str]:
    return frozenset(name for tool in tools for name in tool_names(tool))


def _as_tool(entry: object) -> Tool | str:
    """Turn a function into a tool, as `create_agent` would. Tools and names are returned as they are."""
    if isinstance(entry, (BaseTool, dict, str)):
        return entry
    if callable(entry):
        return make_tool(entry)
    raise ValueError(
        f"a tool is a BaseTool, a function, a provider's dict or a name, not {type(entry).__name__}"
    )
