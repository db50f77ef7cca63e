"""A step of a deep agent built from the exports, beside a step of a bare one."""

import asyncio
import multiprocessing
import os
from unittest import mock

from deepagents import create_deep_agent
from langchain.chat_models import init_chat_model

from langchain_governor import ChatModelProfile, ContextBudget, LLMRegistry, ToolPolicy
from tests.benchmarks import _stacks as stacks
from tests.benchmarks.agent_step import Case, caller
from tests.benchmarks.harness import Row, added_times
from tests.support.provider import Provider, Reply

STEPS = 12
MODEL = "openai:gpt-5.4-mini"
PROMPT = "Answer as the shop's support desk."


def exported(tools, allow_list=True):
    profiles = {"default": ChatModelProfile(model=MODEL)}
    registry = LLMRegistry.from_profiles(profiles, recorder=stacks.recorder())
    tools = ToolPolicy(tools=tools) if allow_list else tools
    injection = registry.augment(
        "default", prompt=PROMPT, tools=tools, context=ContextBudget(max_used_percent=90)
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


def serve(pipe):
    """Answer in a process of its own, so that the server's time is in neither figure."""
    with Provider() as provider:
        provider.respond = respond
        pipe.send(provider.env)
        pipe.recv()


def run(quick):
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    server = context.Process(target=serve, args=(there,), daemon=True)
    server.start()
    tools, instant = stacks.tools(3), stacks.InstantModel(steps=STEPS)
    with mock.patch.dict(os.environ, here.recv()):
        pairs = {"`ChatOpenAI` on loopback": (exported(tools), init_chat_model(MODEL))}
        with mock.patch("langchain_governor.registry.generation.build_model", return_value=instant):
            pairs["instant model"] = (exported(tools), instant)
            pairs["instant model, no allow-list"] = (exported(tools, allow_list=False), instant)
        for name, (ours, model) in pairs.items():
            bare = create_deep_agent(model, tools, system_prompt=PROMPT)
            for method in ("invoke", "ainvoke"):
                yield Row(f"`{method}`, {name}", *measure(ours, bare, method, 3 if quick else 90), 1.1)
    here.send(None)
    server.join()
