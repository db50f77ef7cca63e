"""What routing, resolving a tenant and the typed step cost."""

import asyncio
import time
from functools import partial

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from langchain_governor import LLM, Budget, LLMRegistry, ModelRoutingMiddleware, UsageRecorder
from langchain_governor.testing import ScriptedChatModel
from tests.benchmarks.harness import Row, best_of
from tests.support.provider import MODELS, Provider

TENANTS = 1_000


class Verdict(BaseModel):
    """How urgent a ticket is."""

    level: int
    why: str


def registry_with(tenants):
    overrides = [{"where": {"org": n}, "profiles": {"main": {"max_tokens": n + 1}}} for n in range(tenants)]
    return LLMRegistry.from_profiles(
        {"main": {"model": MODELS["openai"]}},
        purposes={"answer": "main"},
        layers=["org"],
        overrides=overrides,
    )


def resolving(rounds):
    def resolve_all(registry, orgs):
        for org in orgs:
            registry.resolve("answer", org=org)

    best = best_of(
        {
            "many": partial(resolve_all, registry_with(TENANTS), [str(n) for n in range(TENANTS)]),
            "one": partial(resolve_all, registry_with(1), ["0"] * TENANTS),
        },
        rounds,
        time.process_time,
    )
    yield Row(
        "resolve, 1,000 tenants beside one", *(best[k] / TENANTS * 1e6 for k in ("many", "one")), bar=1.25
    )


def routing(rounds):
    """The router's own work in a step, without LangChain's cost of a hook."""
    router = ModelRoutingMiddleware({"gpt": ScriptedChatModel()}, lambda request, models: "gpt")
    own, steps = ScriptedChatModel(model=MODELS["anthropic"]), 200
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Yes."}]
    kinds = {"": "Yes.", ", half with foreign reasoning": thought}

    def take_steps(request):
        for _ in range(steps):
            router.wrap_model_call(request, lambda routed: routed)

    for size, kind in ((0, ""), *((2_000, kind) for kind in kinds)):
        messages = [HumanMessage("Hi")]
        for _ in range(size // 2):
            messages += [
                AIMessage(kinds[kind], response_metadata={"model_provider": "anthropic"}),
                HumanMessage("Why?"),
            ]
        request = ModelRequest(model=own, messages=messages)
        best = best_of({"router": partial(take_steps, request)}, rounds, time.process_time)
        yield Row(f"router's own work, {size:,} history messages{kind}", best["router"] / steps * 1e6)

    def first_step():
        router.wrap_model_call(
            plain.override(messages=[HumanMessage("Hi"), *plain.messages]), lambda routed: routed
        )

    plain = ModelRequest(
        model=own,
        messages=[AIMessage("Yes.", additional_kwargs={"refusal": None}), HumanMessage("Why?")] * 1_000,
    )
    best = best_of({"router": first_step}, rounds, time.process_time)
    yield Row("router's own work, first sight of 2,000 history messages", best["router"] * 1e6)


def typed_step(rounds):
    with Provider() as provider, asyncio.Runner() as runner:
        for api, method in (("openai", "json_schema"), ("anthropic", "function_calling")):
            model = provider.model(api)
            runtime = LLM.from_model(model, UsageRecorder(limits=[Budget(usd=1_000)]))
            steps = {
                "ours": runtime.structured(Verdict, method=method),
                "bare": model.with_structured_output(Verdict, method=method, include_raw=True),
            }
            ways = {
                "invoke": lambda step: step.invoke("Hi"),
                "ainvoke": lambda step: runner.run(step.ainvoke("Hi")),
            }
            for way, call in ways.items():
                best = best_of(
                    {name: partial(call, step) for name, step in steps.items()}, rounds, time.process_time
                )
                yield Row(
                    f"structured, {api}, {way}, with a budget",
                    best["ours"] * 1e6,
                    best["bare"] * 1e6,
                    bar=1.1,
                )


def run(quick):
    yield from resolving(5 if quick else 30)
    yield from routing(5 if quick else 30)
    yield from typed_step(20 if quick else 200)
