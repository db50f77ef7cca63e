"""A user's file. CI checks it against the installed wheel, with mypy and pyright both strict.

Each `type: ignore` marks a mistake that they must find, since an unneeded one is an error too.
"""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=error
# LangChain's own signatures, such as those of `create_agent` and `invoke`, have unknown parts.
# pyright: reportUnknownMemberType=false, reportUnknownVariableType=false

from datetime import timedelta
from decimal import Decimal
from typing import Any, assert_type

from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from pydantic import BaseModel

import langchain_governor
from langchain_governor import (
    LLM,
    AccountingMiddleware,
    AgentProfile,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ContextBudget,
    ContextGuardMiddleware,
    ContextSnapshot,
    DynamicPromptMiddleware,
    LimitStatus,
    LLMRegistry,
    ModelRoutingMiddleware,
    ModelSuite,
    OpenTelemetrySubscriber,
    Price,
    PromptPolicy,
    RateLimit,
    Runtime,
    SubagentProfile,
    ToolPolicy,
    ToolPolicyMiddleware,
    UsageCallbackHandler,
    UsageEvent,
    UsageRecorder,
    UsageSummary,
    agentic_function,
    cost_labels,
    create_profile_agent,
)
from langchain_governor.functions import SessionStore, session_scope
from langchain_governor.testing import Reply, ScriptedChatModel


class Verdict(BaseModel):
    urgent: bool


@tool
def find_order(number: int) -> str:
    """Look an order up."""
    return f"Order {number} has shipped."


@agentic_function
def urgency(ticket: str, runtime: Runtime | None = None) -> str:
    """Rate a support ticket as low, normal or urgent."""
    assert runtime is not None
    return runtime.exec(ticket)


def select(request: ModelRequest[Any], models: object) -> str:
    return "careful" if len(request.messages) > 10 else "quick"


def make_recorder() -> UsageRecorder:
    recorder = UsageRecorder(
        "sqlite:///usage.db",
        limits=[
            Budget(usd=0.50, per="run"),
            Budget(usd=5, per=("org", "user"), window="day", where={"purpose": "research"}),
            Budget(usd=Decimal("2.50"), name="trial"),
            Budget(usd=lambda labels: 50 if labels["org"] == "acme" else 5, per="org"),
            Budget(tokens=100_000, per="thread"),
            RateLimit(requests=60, per="user", window="minute"),
            RateLimit(tokens=10_000, window=timedelta(seconds=10)),
        ],
        labels=["org"],
        prices={"openai:my-model": Price(input=3, output=15, cache_read=0.3)},
    )
    recorder.subscribe(OpenTelemetrySubscriber())
    return recorder


def use_middleware(recorder: UsageRecorder) -> None:
    model = ScriptedChatModel(replies=[Reply(tool_calls=[("find_order", {"number": 1})]), "Shipped."])
    agent = create_agent(
        model,
        [find_order],
        middleware=[
            ModelRoutingMiddleware({"quick": model, "careful": model}, selector=select),
            DynamicPromptMiddleware(PromptPolicy.static("Answer as the support desk.")),
            ToolPolicyMiddleware(ToolPolicy(tools=[find_order], deny=["refund"], max_tool_retries=1)),
            ContextGuardMiddleware(ContextBudget(max_used_percent=75), on_limit="trim"),
            AccountingMiddleware(recorder, exit_behavior="end", tool_prices={"find_order": 0.01}),
        ],
    )
    try:
        with cost_labels(user="u-17"):
            agent.invoke({"messages": [HumanMessage("Where is order 1?")]})
    except BudgetExceededError as error:
        print(error.limit, error.spent, error.held, error.needed, error.resets_at)
    model.invoke("Hello", {"callbacks": [UsageCallbackHandler(recorder)]})


async def use_ledger(recorder: UsageRecorder) -> None:
    with recorder.spend("ocr", usd=0.02):
        recorder.grant("trial", 1)
    async with recorder.spend("ocr", usd=0.02):
        assert_type(await recorder.asummary(), UsageSummary)
    assert_type(recorder.events(user="u-17"), list[UsageEvent])
    assert_type(recorder.events()[0].cost_usd, Decimal | None)
    assert_type(recorder.breakdown("user")["u-17"], UsageSummary)
    assert_type(recorder.status(user="u-17"), list[LimitStatus])


def use_registry(recorder: UsageRecorder) -> None:
    profiles = {
        "triage": ChatModelProfile(model="openai:gpt-5.4-mini", reasoning="low"),
        "writer": ChatModelProfile(model="anthropic:claude-sonnet-4-6", fallbacks=["triage"]),
    }
    LLMRegistry.from_suite(ModelSuite(name="desk", profiles=profiles))
    registry = LLMRegistry.from_profiles(profiles, recorder=recorder)
    llm: LLM = registry["writer"]
    assert_type(llm.runnable, BaseChatModel)
    assert_type(llm.invoke("Hello"), AIMessage)
    assert_type(llm.structured(Verdict).invoke("Is it urgent?"), Verdict)
    assert_type(llm.context_snapshot(messages=[HumanMessage("Hello")]), ContextSnapshot)
    create_agent(**registry.augment("writer", prompt="Be brief.").to_create_agent_kwargs())

    clerk = SubagentProfile(name="clerk", llm="triage", tools=["find_order"])
    desk = AgentProfile(name="desk", default_llm="writer", subagents=[clerk])
    create_profile_agent(profile=desk, llms=registry, tools=[find_order])

    with session_scope(SessionStore(root_path="sessions"), "ticket-7"):
        assert_type(urgency("The parcel never came.", runtime=Runtime(llm)), str)


def make_mistakes(recorder: UsageRecorder) -> None:
    Budget(dollars=5)  # type: ignore[call-arg]
    Budget(usd=5, window="fortnight")  # type: ignore[arg-type]
    AccountingMiddleware(recorder, exit_behavior="stop")  # type: ignore[arg-type]
    urgency(17)  # type: ignore[arg-type]
    print(langchain_governor.Budgit)  # type: ignore[attr-defined]
