"""A registry's model and the five middleware, as the keywords that each agent harness takes."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, cast
from uuid import UUID, uuid4

from langchain_core.tools import BaseTool

from langchain_governor._settings import reject_unknown
from langchain_governor._upstream.deep_agents import HARNESS_TOOLS, equipped, is_declared, is_fork
from langchain_governor._upstream.tools import Tool, ToolOrName
from langchain_governor.context.budget import ContextBudget
from langchain_governor.engine.prompt_policy import PromptPolicy, PromptSource
from langchain_governor.engine.routing import Routable
from langchain_governor.engine.tool_policy import ToolPolicy
from langchain_governor.engine.tool_rules import ToolRules
from langchain_governor.errors import ConfigurationError, import_extra
from langchain_governor.middleware.accounting import AccountingMiddleware
from langchain_governor.middleware.context_guard import ContextGuardMiddleware
from langchain_governor.middleware.dynamic_prompt import DynamicPromptMiddleware
from langchain_governor.middleware.model_routing import ModelRoutingMiddleware
from langchain_governor.middleware.tool_policy import ToolPolicyMiddleware
from langchain_governor.models import catalog
from langchain_governor.models.ids import known_model
from langchain_governor.registry.generation import RegistryLLM
from langchain_governor.registry.specs import (
    Middleware,
    Spec,
    StateSchema,
    checked_middleware,
    checked_subagents,
)

if TYPE_CHECKING:
    from deepagents import SubAgent

    from langchain_governor.registry.registry import LLMRegistry


class AgentInjection:
    """One agent's binding to a registry's model, with its policies. `LLMRegistry.augment` builds it.

    An export holds only the keywords that the binding sets, so any other can be passed beside it.

    Args:
        registry: The registry, whose recorder gets the agent's calls.
        key: The model that the agent starts from.
        prompt: A `PromptPolicy`, or the bare text, function or template.
        tools: A `ToolPolicy`, or a plain list of tools that restricts nothing.
        context: The budget of the context guard.
        selector: Picks another model for a call, as in `ModelRoutingMiddleware`.
        cost_labels: Labels for every call beneath the agent.
        on_limit: What the guard does with a request that is too large.
        exit_behavior: What a refusal does to the run.
        max_grant: The most that resumes may add to a budget's window, with `exit_behavior="interrupt"`.
        tool_prices: USD for each call of a tool, by name.
        middleware: Your own. They run inside the router and the policies, and outside the guard.
        response_format: Passed to the harness.
        context_schema: Passed to the harness.
        state_schema: Passed to the harness.

    Attributes:
        uuid: The binding's own runtime UUID. Its events carry it, and its subagents' name it as parent.
    """

    def __init__(
        self,
        registry: LLMRegistry,
        key: str | UUID,
        *,
        prompt: PromptSource | None = None,
        tools: ToolPolicy | Sequence[ToolOrName] | None = None,
        context: ContextBudget | None = None,
        selector: Any = None,
        cost_labels: Mapping[str, Any] | None = None,
        on_limit: Literal["error", "trim", "warn"] = "error",
        exit_behavior: Literal["error", "end", "interrupt"] = "error",
        max_grant: float | Decimal | None = None,
        tool_prices: Mapping[str, float | Decimal] | None = None,
        middleware: Sequence[Middleware] = (),
        response_format: Any = None,
        context_schema: type | None = None,
        state_schema: type | None = None,
        **unknown: object,
    ) -> None:
        reject_unknown(AgentInjection.__init__, unknown)
        self.uuid = uuid4()
        self.key = key if isinstance(key, str) else registry[key].key
        self.prompt = None if prompt is None else PromptPolicy.of(prompt)
        self.tools = _policy_for(tools)
        self._registry = registry
        self._router = registry.model_router(selector, default=self.key)
        self._middleware = checked_middleware(middleware)
        self._new_guard = partial(ContextGuardMiddleware, on_limit=on_limit)
        self._context = ContextBudget() if context is None else context
        self._guard = self._new_guard(self._context)
        self._accounting: dict[str, Any] = {
            "exit_behavior": exit_behavior,
            "max_grant": max_grant,
            "tool_prices": tool_prices,
            "cost_labels": cost_labels,
            "runtime_uuid": self.uuid,
        }
        AccountingMiddleware(registry.recorder, **self._accounting)  # A bad option fails here, not at export.
        self.cost_labels = self._accounting["cost_labels"] = MappingProxyType(dict(cost_labels or {}))
        passed = {
            "response_format": response_format,
            "context_schema": context_schema,
            "state_schema": state_schema,
        }
        self._passed = {keyword: value for keyword, value in passed.items() if value is not None}

    def __repr__(self) -> str:
        return f"AgentInjection(key={self.key!r}, uuid='{self.uuid}')"

    @property
    def runtime_uuid(self) -> UUID:
        """`uuid`, under the name that events give it."""
        return self.uuid

    def to_create_agent_kwargs(self) -> dict[str, Any]:
        """Return the keywords for `langchain.agents.create_agent`."""
        return self._export(ToolRules(self.tools))

    def to_deep_agent_kwargs(
        self, subagents: Iterable[Mapping[str, Any]] | None = None, **unknown: object
    ) -> dict[str, Any]:
        """Return the keywords for `deepagents.create_deep_agent`.

        Args:
            subagents: Results of `to_subagent`, or any subagent that Deep Agents accepts.
            **unknown: Refused.
        """
        for keyword in unknown:
            raise ConfigurationError(
                f"to_deep_agent_kwargs takes only subagents=. Pass {keyword}= beside it, to the harness."
            )
        import_extra("deepagents", "deepagents")
        specs = checked_subagents(subagents or ())
        with_tools = equipped(specs)  # Any other inherits, even one that is passed beside this export.
        rules = ToolRules(self.tools, exempt=HARNESS_TOOLS, inherits=lambda name: name not in with_tools)
        specs = [self._governed(spec, rules) if is_declared(spec) else spec for spec in specs]
        kwargs = self._export(rules, deep=True)
        return kwargs | {"subagents": specs} if specs else kwargs

    def to_subagent(self, name: str, description: str | None = None, **unknown: object) -> SubAgent:
        """Return a subagent for Deep Agents. With no tools of its own, it inherits its parent's.

        Args:
            name: What the parent calls it, and its `agent` label.
            description: Tells the parent's model when to use it. By default it is the static prompt's
                first line.
            **unknown: Refused. The result is a dict, so add other keys with `| {"skills": [...]}`.
        """
        reject_unknown(AgentInjection.to_subagent, unknown)
        import_extra("deepagents", "deepagents")
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError('A subagent needs a name, such as to_subagent(name="researcher").')
        spec: Any = self._export(ToolRules(self.tools, exempt=HARNESS_TOOLS), deep=True, subagent=name)
        spec.pop("context_schema", None)  # A subagent is handed its parent's context.
        if schema := spec.pop("state_schema", None):
            spec["middleware"].append(StateSchema(schema))
        listed = self.tools.tools
        if listed is None or (self.tools.selection == "filtered" and any(isinstance(t, str) for t in listed)):
            # A name can mean one of the parent's tools, which come only when the key is absent.
            spec.pop("tools", None)
        else:
            spec.setdefault("tools", [])
        summary = spec.setdefault("system_prompt", "").strip().partition("\n")[0]
        return cast(
            "SubAgent", Spec(name=name, description=description or summary or f"The {name} agent.", **spec)
        )

    def _export(self, rules: ToolRules, *, deep: bool = False, subagent: str | None = None) -> dict[str, Any]:
        runtime = self._registry[self.key]
        # The harness hands its model to summarisers and subagents that have no router.
        kwargs: dict[str, Any] = {"model": runtime.unrouted() if deep else runtime.runnable, **self._passed}
        middleware: list[Middleware] = [self._router]
        policy = self.tools
        if self.prompt is not None and isinstance(self.prompt.source, str):
            # Fixed text needs no hook, and a harness puts it before its own.
            kwargs["system_prompt"] = self.prompt.source
        elif self.prompt is not None:
            middleware.append(DynamicPromptMiddleware(self.prompt))
        if tools := self._handed_tools():
            kwargs["tools"] = tools
        if rules.restricts or not policy.allow_parallel_tool_calls or policy.max_tool_retries is not None:
            middleware.append(ToolPolicyMiddleware(rules))
        elif any(
            isinstance(tool, str) for tool in policy.tools or ()
        ):  # It logs a name that the agent lacks.
            middleware.append(ToolPolicyMiddleware(rules, name="ToolNameCheck"))
        accounting = AccountingMiddleware(self._registry.recorder, agent=subagent, **self._accounting)
        kwargs["middleware"] = [*middleware, *self._middleware, self._guard, accounting]
        names = [one.name for one in kwargs["middleware"]]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ConfigurationError(
                f"The agent would have two middleware named {repeated!r}, and augment adds its own routing, "
                "policies, guard and accounting. Remove yours from middleware=, or give it another name=."
            )
        return kwargs

    def _governed(self, spec: Mapping[str, Any], rules: ToolRules) -> Mapping[str, Any]:
        """Give a subagent what it lacks of the middleware that a parent cannot apply from above."""
        recorder, middleware = self._registry.recorder, checked_middleware(spec.get("middleware") or ())

        def own[T](kind: type[T]) -> list[T]:
            return [one for one in middleware if isinstance(one, kind)]

        fork = is_fork(spec)
        if fork and "model" not in spec:
            return spec
        if fork and not own(ModelRoutingMiddleware):  # The parent's would send it to the parent's model.
            middleware.insert(0, self._registry.model_router(lambda request, models: request.model))
        if not fork and rules.restricts and not own(ToolPolicyMiddleware):
            # With an empty policy, it is not offered the tools that it could not run.
            middleware.insert(0, ToolPolicyMiddleware(ToolPolicy()))
        if not own(ContextGuardMiddleware):
            # The parent's budget may be in tokens of the parent's model.
            middleware.append(self._new_guard(ContextBudget() if "model" in spec else self._context))
        if not fork and all(one.recorder is not recorder for one in own(AccountingMiddleware)):
            middleware.append(AccountingMiddleware(recorder, name=f"ParentAccounting{len(middleware)}"))
        model = spec.get("model")
        if isinstance(model, str) and model in self._registry and not _is_listed(model):
            model = self._registry[model]
        if isinstance(model, Routable):  # The harness takes only a model's name or a chat model.
            spec = {**spec, "model": model.unrouted() if isinstance(model, RegistryLLM) else model.runnable}
        return {**spec, "middleware": middleware}

    def _handed_tools(self) -> list[Tool]:
        """Return the tools to give the harness, which hands them on to subagents that have no policy.

        No hook can stop a tool that the provider runs, so under `when` only our middleware adds those.
        """
        return [tool for tool in self.tools.objects if self.tools.when is None or isinstance(tool, BaseTool)]


def _is_listed(name: str) -> bool:
    target = known_model(name)
    return target is not None and catalog.tariff(target.provider, target.name, None, time.time()) is not None


def _policy_for(tools: ToolPolicy | Sequence[ToolOrName] | None) -> ToolPolicy:
    if isinstance(tools, ToolPolicy):
        return tools
    policy = ToolPolicy(tools=tools, selection="all")
    if any(isinstance(tool, str) for tool in policy.tools or ()):
        raise ConfigurationError(
            "augment: a plain list of tools holds objects. To allow names, pass ToolPolicy(tools=[...])."
        )
    return policy
