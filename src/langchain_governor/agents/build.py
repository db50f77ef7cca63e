"""Builds the agent that an `AgentProfile` describes."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from langchain_governor._settings import signature_of
from langchain_governor._upstream.deep_agents import HARNESS_TOOLS
from langchain_governor._upstream.tools import Tool, ToolOrName, tool_name
from langchain_governor.agents.profile import AgentProfile, SubagentProfile
from langchain_governor.engine.fees import misspelt_prices
from langchain_governor.engine.tool_policy import ToolPolicy
from langchain_governor.errors import ConfigurationError, UnknownKeyError, import_extra, suggest
from langchain_governor.registry.injection import AgentInjection
from langchain_governor.registry.registry import LLMRegistry
from langchain_governor.registry.specs import checked_middleware

# Keywords that are code, so a profile cannot hold them, and that `augment` takes.
_FOR_AUGMENT = ("middleware", "selector", "max_grant", "tool_prices")
_SET_BY_PROFILE = {"model": "default_llm", "system_prompt": "prompt", "subagents": "subagents"}


def create_profile_agent(
    profile: AgentProfile,
    llms: LLMRegistry,
    tools: Collection[ToolOrName] | Mapping[str, ToolOrName] | None = None,
    **passed_on: Any,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build a deep agent if the profile has subagents, and a plain one if not.

    Args:
        profile: The agent.
        llms: The registry that has the models that the profile names.
        tools: The tools that the profile may name: a list, or a dict whose keys become their names.
        **passed_on: `middleware`, `selector`, `max_grant` and `tool_prices` go to `augment`. The rest, such
            as `checkpointer` or `backend`, go to `create_agent` or `create_deep_agent`.

    Raises:
        ConfigurationError: A model key, a tool name or a keyword is unknown. It lists the known ones.
    """
    if not isinstance(profile, AgentProfile):
        raise ConfigurationError(
            f"profile is an AgentProfile, not {type(profile).__name__}. Build one with AgentProfile(**data)."
        )
    if not isinstance(llms, LLMRegistry):
        raise ConfigurationError(
            f"llms is an LLMRegistry, not {type(llms).__name__}. See LLMRegistry.from_profiles."
        )
    create = import_extra("deepagents", "deepagents").create_deep_agent if profile.subagents else create_agent
    _check_keywords(create, passed_on)
    options = {keyword: passed_on.pop(keyword) for keyword in _FOR_AUGMENT if keyword in passed_on}

    # These need no object, since the harness or a middleware brings them.
    middleware = checked_middleware(options.get("middleware", ()))
    brought = {tool.name for one in middleware for tool in getattr(one, "tools", ())}
    brought |= HARNESS_TOOLS if profile.subagents else set()
    toolbox: dict[str, Tool | str] = {name: name for name in brought} | _by_name(tools or ())

    main = _bind(profile, profile.default_llm, llms, toolbox, exit_behavior=profile.exit_behavior, **options)
    for slip in misspelt_prices(options.get("tool_prices") or (), toolbox):
        raise UnknownKeyError(slip)
    subagents = [
        _bind(sub, sub.llm or profile.default_llm, llms, toolbox).to_subagent(sub.name, sub.description)
        for sub in profile.subagents
    ]
    kwargs = main.to_deep_agent_kwargs(subagents) if subagents else main.to_create_agent_kwargs()
    passed_on.setdefault("name", profile.name)
    agent: CompiledStateGraph[Any, Any, Any, Any] = create(**kwargs, **passed_on)
    return agent


def _bind(
    agent: AgentProfile | SubagentProfile,
    key: str,
    llms: LLMRegistry,
    toolbox: Mapping[str, Tool | str],
    **options: Any,
) -> AgentInjection:
    for name in (*(agent.tools or ()), *agent.deny):
        if name not in toolbox:
            raise UnknownKeyError(
                f"Agent {agent.name!r} names the tool {name!r}, which is not in tools=. "
                f"{suggest(name, toolbox)}"
            )
    policy = ToolPolicy(
        tools=None if agent.tools is None else [toolbox[name] for name in agent.tools],
        selection="all",  # The agent is handed only the tools that it names, so nothing is left to filter.
        deny=[toolbox[name] for name in agent.deny],
        allow_parallel_tool_calls=agent.allow_parallel_tool_calls,
        max_tool_retries=agent.max_tool_retries,
    )
    return llms.augment(
        key,
        prompt=agent.prompt,
        tools=policy,
        context=agent.context,
        on_limit=agent.on_limit,
        cost_labels=agent.cost_labels,
        **options,
    )


def _by_name(tools: Collection[ToolOrName] | Mapping[str, ToolOrName]) -> dict[str, Tool]:
    if not isinstance(tools, Mapping):
        return {tool_name(tool): tool for tool in ToolPolicy(tools=tools).objects}
    named: dict[str, Tool] = {}
    for name, given in tools.items():
        for tool in ToolPolicy(tools=[given]).objects:
            # The model, `deny` and `tool_prices` then all know the tool by the profile's name for it.
            named[name] = tool.model_copy(update={"name": name}) if isinstance(tool, BaseTool) else tool
    return named


def _check_keywords(create: Callable[..., Any], keywords: Iterable[str]) -> None:
    known = {*signature_of(create).parameters, *_FOR_AUGMENT} - _SET_BY_PROFILE.keys()
    for keyword in keywords:
        if keyword in _SET_BY_PROFILE:
            raise ConfigurationError(
                f"{keyword}= comes from the agent's profile. Set its {_SET_BY_PROFILE[keyword]}."
            )
        if keyword not in known:
            raise ConfigurationError(
                f"{create.__name__} has no keyword {keyword!r}. {suggest(keyword, known)}"
            )
