"""Agents as data: they name their models and tools, and hold no code."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from langchain_governor._settings import Settings
from langchain_governor.context.budget import ContextBudget

Name = Annotated[str, Field(pattern=r"\S")]
Names = Annotated[Sequence[Name], AfterValidator(lambda names: tuple(dict.fromkeys(names)))]


class _Agent(Settings):
    """What an agent and a subagent both have."""

    name: Name
    prompt: str | None = None
    deny: Names = ()
    allow_parallel_tool_calls: StrictBool = True
    max_tool_retries: Annotated[int, Field(ge=0, strict=True)] | None = None
    context: ContextBudget | None = None
    on_limit: Literal["error", "trim", "warn"] = "error"
    cost_labels: Mapping[str, str | StrictBool | int] = Field(default_factory=dict)


class SubagentProfile(_Agent):
    """A subagent of an `AgentProfile`. It also takes that class's fields from `prompt` to `cost_labels`.

    Attributes:
        name: What the parent calls it, and its `agent` label.
        llm: A key in the registry. By default, the parent's `default_llm`.
        description: Tells the parent's model when to use it. By default, the prompt's first line.
        tools: The names of its tools. By default it inherits the parent's.
    """

    llm: Name | None = None
    description: str | None = None
    tools: Names | None = None


class AgentProfile(_Agent):
    """An agent as data. `create_profile_agent` builds it.

    Attributes:
        name: The agent's name, and its `agent` label.
        default_llm: A key in the registry.
        tools: The names of its tools.
        subagents: With any, the agent is a deep agent.
        exit_behavior: What a refusal does to the run.
        prompt: The system prompt, as fixed text.
        deny: The names of tools that neither it nor any subagent may run.
        allow_parallel_tool_calls: As in `ToolPolicy`.
        max_tool_retries: As in `ToolPolicy`.
        context: The budget of the context guard.
        on_limit: What the guard does with a request that is too large.
        cost_labels: Labels for every call beneath the agent.
        format_version: The version of this layout, so that a stored profile keeps opening.
    """

    default_llm: Name
    tools: Names = ()
    subagents: Annotated[Sequence[SubagentProfile], AfterValidator(tuple)] = ()
    exit_behavior: Literal["error", "end", "interrupt"] = "error"
    format_version: Literal[1] = 1

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, data: object) -> object:
        if (
            isinstance(data, Mapping)
            and isinstance(version := data.get("format_version"), int)
            and version > 1
        ):
            raise ValueError(
                f"this profile has format_version {version}. Upgrade langchain-governor to read it"
            )
        return data

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [subagent.name for subagent in self.subagents]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two subagents are named {name!r}. Rename one")
        return self
