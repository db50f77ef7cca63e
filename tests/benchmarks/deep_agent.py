"""A step of a deep agent built from the exports, beside a step of a bare one."""

import asyncio
import os
from unittest import mock

from deepagents import create_deep_agent

from langchain_governor import ChatModelProfile, ContextBudget, LLMRegistry, ToolPolicy
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.agent_step import Case, caller
from tests.benchmarks.harness import Row, added_times
from tests.support.provider import Provider, Reply

STEPS = 12
PROMPT = "Answer as the shop's support desk."


def exported(tools):
    profiles = {"default": ChatModelProfile(model="openai:gpt-5.4-mini")}
    registry = LLMRegistry.from_profiles(profiles, recorder=stacks.recorder())
    injection = registry.augment(
        "default", prompt=PROMPT, tools=ToolPolicy(tools=tools), context=ContextBudget(max_used_percent=90)
    )
    return create_deep_agent(**injection.to_deep_agent_kwargs())


def measure(ours, bare, method, seconds):
    """Return the processor time of each agent's step."""
    with asyncio.Runner() as runner:
        calls = [caller(agent, Case(method), runner, hooks=agent is ours) for agent in (bare, ours)]
        baseline, added = (taken * 1e6 / STEPS for taken in added_times(calls, seconds))
    return baseline + added, baseline


def respond(request):
    calls = [("tool_0", {"order": 1})] if request.turn < STEPS - 1 else []
    return Reply("Checking.", tool_calls=calls)


def run(quick):
    tools, instant = stacks.tools(3), stacks.InstantModel(steps=STEPS)
    with Provider() as provider, mock.patch.dict(os.environ, provider.env):
        provider.respond = respond
        pairs = {"`ChatOpenAI` on loopback": (exported(tools), provider.model())}
        with mock.patch("langchain_governor.registry.generation.build_model", return_value=instant):
            pairs["instant model"] = (exported(tools), instant)
        for name, (ours, model) in pairs.items():
            bare = create_deep_agent(model, tools, system_prompt=PROMPT)
            for method in ("invoke", "ainvoke"):
                yield Row(f"`{method}`, {name}", *measure(ours, bare, method, 3 if quick else 12), 1.1)
                provider.requests.clear()
