"""Costs, caps and context limits for LangChain agents.

Names load on first use, so importing the package loads neither LangChain nor a store.
"""

import importlib

TYPE_CHECKING = False  # Type checkers treat this like `typing.TYPE_CHECKING`, which is slower to import.
if TYPE_CHECKING:
    from langchain_governor._upstream.context_errors import ContextLimitError as ContextLimitError
    from langchain_governor._upstream.errors import BudgetExceededError as BudgetExceededError
    from langchain_governor._upstream.errors import LimitExceededError as LimitExceededError
    from langchain_governor._upstream.errors import RateLimitExceededError as RateLimitExceededError
    from langchain_governor.agents.build import create_profile_agent as create_profile_agent
    from langchain_governor.agents.profile import AgentProfile as AgentProfile
    from langchain_governor.agents.profile import SubagentProfile as SubagentProfile
    from langchain_governor.callback import UsageCallbackHandler as UsageCallbackHandler
    from langchain_governor.context.budget import ContextBudget as ContextBudget
    from langchain_governor.context.snapshot import ContextSnapshot as ContextSnapshot
    from langchain_governor.context.snapshot import ContextWarning as ContextWarning
    from langchain_governor.engine.context_order import MiddlewareOrderWarning as MiddlewareOrderWarning
    from langchain_governor.engine.embeddings import MeteredEmbeddings as MeteredEmbeddings
    from langchain_governor.engine.prompt_policy import PromptPolicy as PromptPolicy
    from langchain_governor.engine.scope import cost_labels as cost_labels
    from langchain_governor.engine.tool_policy import ToolPolicy as ToolPolicy
    from langchain_governor.engine.tracing import OpenTelemetrySubscriber as OpenTelemetrySubscriber
    from langchain_governor.errors import ConfigurationError as ConfigurationError
    from langchain_governor.errors import GovernorError as GovernorError
    from langchain_governor.errors import MissingExtraError as MissingExtraError
    from langchain_governor.errors import StoreError as StoreError
    from langchain_governor.functions import decision as decision
    from langchain_governor.functions.decorator import agentic_function as agentic_function
    from langchain_governor.functions.errors import DecisionError as DecisionError
    from langchain_governor.functions.runtime import Runtime as Runtime
    from langchain_governor.functions.runtime import create_runtime as create_runtime
    from langchain_governor.functions.session import Session as Session
    from langchain_governor.limits.budget import Budget as Budget
    from langchain_governor.limits.rate import RateLimit as RateLimit
    from langchain_governor.limits.verdict import LimitStatus as LimitStatus
    from langchain_governor.limits.verdict import LimitWarning as LimitWarning
    from langchain_governor.middleware.accounting import AccountingMiddleware as AccountingMiddleware
    from langchain_governor.middleware.context_guard import ContextGuardMiddleware as ContextGuardMiddleware
    from langchain_governor.middleware.dynamic_prompt import (
        DynamicPromptMiddleware as DynamicPromptMiddleware,
    )
    from langchain_governor.middleware.model_routing import ModelRoutingMiddleware as ModelRoutingMiddleware
    from langchain_governor.middleware.tool_policy import ToolPolicyMiddleware as ToolPolicyMiddleware
    from langchain_governor.models.event import UsageEvent as UsageEvent
    from langchain_governor.models.price import Price as Price
    from langchain_governor.models.profile import ChatModelProfile as ChatModelProfile
    from langchain_governor.models.routing import AgentRoutingDecision as AgentRoutingDecision
    from langchain_governor.models.suite import ModelSuite as ModelSuite
    from langchain_governor.models.summary import UsageSummary as UsageSummary
    from langchain_governor.registry.injection import AgentInjection as AgentInjection
    from langchain_governor.registry.llm import LLM as LLM
    from langchain_governor.registry.registry import LLMRegistry as LLMRegistry
    from langchain_governor.registry.structured import StructuredOutputError as StructuredOutputError
    from langchain_governor.usage.recorder import UsageRecorder as UsageRecorder
    from langchain_governor.usage.stored import StoredUsage as StoredUsage

_MODULES = {
    "AccountingMiddleware": "middleware.accounting",
    "AgentInjection": "registry.injection",
    "AgentProfile": "agents.profile",
    "AgentRoutingDecision": "models.routing",
    "Budget": "limits.budget",
    "BudgetExceededError": "_upstream.errors",
    "ChatModelProfile": "models.profile",
    "ConfigurationError": "errors",
    "ContextBudget": "context.budget",
    "ContextGuardMiddleware": "middleware.context_guard",
    "ContextLimitError": "_upstream.context_errors",
    "ContextSnapshot": "context.snapshot",
    "ContextWarning": "context.snapshot",
    "DecisionError": "functions.errors",
    "DynamicPromptMiddleware": "middleware.dynamic_prompt",
    "GovernorError": "errors",
    "LLM": "registry.llm",
    "LLMRegistry": "registry.registry",
    "LimitExceededError": "_upstream.errors",
    "LimitStatus": "limits.verdict",
    "LimitWarning": "limits.verdict",
    "MeteredEmbeddings": "engine.embeddings",
    "MiddlewareOrderWarning": "engine.context_order",
    "MissingExtraError": "errors",
    "ModelRoutingMiddleware": "middleware.model_routing",
    "ModelSuite": "models.suite",
    "OpenTelemetrySubscriber": "engine.tracing",
    "Price": "models.price",
    "PromptPolicy": "engine.prompt_policy",
    "RateLimit": "limits.rate",
    "RateLimitExceededError": "_upstream.errors",
    "Runtime": "functions.runtime",
    "Session": "functions.session",
    "StoreError": "errors",
    "StoredUsage": "usage.stored",
    "StructuredOutputError": "registry.structured",
    "SubagentProfile": "agents.profile",
    "ToolPolicy": "engine.tool_policy",
    "ToolPolicyMiddleware": "middleware.tool_policy",
    "UsageCallbackHandler": "callback",
    "UsageEvent": "models.event",
    "UsageRecorder": "usage.recorder",
    "UsageSummary": "models.summary",
    "agentic_function": "functions.decorator",
    "cost_labels": "engine.scope",
    "create_profile_agent": "agents.build",
    "create_runtime": "functions.runtime",
    "decision": "functions",
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still report a misspelt name.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted(_MODULES)
