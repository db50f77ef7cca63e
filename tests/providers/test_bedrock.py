"""Bedrock's ids, tiers, settings and errors, through langchain-aws."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain_aws import BedrockEmbeddings, ChatAnthropicMantle, ChatOpenAIMantle
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware
from langchain_core.messages import SystemMessage
from pydantic import BaseModel

from langchain_governor import (
    LLM,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    MeteredEmbeddings,
    ModelRoutingMiddleware,
    Price,
    UsageCallbackHandler,
    UsageRecorder,
)
from langchain_governor.functions import Runtime
from tests.accounting.agents import ASK, agent_with, held
from tests.providers.others import BEDROCK, CLAUDE, PRICES
from tests.support.provider import PATIENCE, Reply
from tests.support.wire_others import EVENT_STREAM, aws_event

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
THROTTLED = Reply(
    body=aws_event("throttlingException", {"message": "Wait."}, "exception"), headers=EVENT_STREAM
)


def cost_of(model, *limits, prices=None):
    recorder = UsageRecorder(limits=limits, prices=prices)
    agent_with(model, recorder, ()).invoke(ASK)
    return recorder.summary().cost_usd


@pytest.mark.parametrize("seller", BEDROCK)
def test_a_stream_costs_what_is_billed(provider, other, mode, seller):
    provider.script(Reply("OK", input_tokens=5_000, cache_read_tokens=3_000, cache_write_tokens=1_000))
    recorder = UsageRecorder(prices={f"us.{CLAUDE}": PRICES[f"bedrock:us.{CLAUDE}"]})
    mode.stream(other(seller), "Hi", {"callbacks": [UsageCallbackHandler(recorder)]})
    assert recorder.summary().cost_usd == provider.bill


@pytest.mark.parametrize(
    ("seller", "fields"),
    [*((seller, {}) for seller in BEDROCK), ("bedrock_converse", {"base_model": CLAUDE})],
)
def test_a_global_profile_is_cheaper_than_a_regional_one(provider, other, seller, fields):
    provider.script(Reply("OK", input_tokens=1_000, output_tokens=100))
    costs = [
        cost_of(other(seller, f"{scope}.{CLAUDE}", **fields), Budget(usd=5)) for scope in ("global", "us")
    ]
    assert costs == [Decimal("0.0045"), Decimal("0.00495")]


def test_an_application_profile_has_its_own_price_or_its_base_models(provider, other):
    provider.script(Reply("OK", input_tokens=1_000, output_tokens=100))
    model = other("bedrock_converse", ARN, provider="anthropic", base_model=CLAUDE)
    assert cost_of(model, Budget(usd=5)) == Decimal("0.00495")
    assert cost_of(model, Budget(usd=5), prices={ARN: Price(input=1, output=1)}) == Decimal("0.0011")


def test_a_limit_on_an_id_that_is_not_the_label_is_an_error(provider, other):
    model = other("bedrock_converse", ARN, provider="anthropic", base_model=CLAUDE)
    with pytest.raises(ConfigurationError, match=f"Write '{CLAUDE}'"):
        cost_of(model, Budget(calls=0, where={"model": ARN}))
    with pytest.raises(BudgetExceededError):
        cost_of(model, Budget(calls=0, where={"model": CLAUDE}))
    assert not provider.requests


@pytest.mark.parametrize(
    ("kind", "name"),
    [(ChatAnthropicMantle, "anthropic.claude-sonnet-5-5"), (ChatOpenAIMantle, "openai.gpt-5.4")],
)
def test_mantles_classes_have_the_catalogs_price(provider, other, kind, name):
    assert cost_of(kind(model=name, base_url=provider.url, bedrock_api_key="test-key"), Budget(usd=50)) > 0


@pytest.mark.parametrize("seller", ["bedrock", "bedrock_converse"])
@pytest.mark.parametrize(("tier", "factor"), [("priority", 2), ("flex", Decimal("0.5"))])
def test_a_price_follows_the_service_tier(provider, other, seller, tier, factor):
    assert cost_of(other(seller, service_tier=tier), prices=PRICES) == provider.bill * factor


def test_a_lowered_cap_stays_above_the_thinking_budget(provider, other):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 8_000}}
    cost_of(other("bedrock_converse", additional_model_request_fields=thinking), Budget(usd=0.5))
    assert provider.requests[0].cap > 8_000


def test_the_models_own_system_prompt_is_held_for(provider, other):
    with pytest.raises(BudgetExceededError):
        cost_of(other("bedrock_converse", system=["word " * 20_000], max_tokens=100), Budget(usd=0.01))
    assert not provider.requests


def test_the_callback_knows_the_largest_reply(provider, other):
    recorder = UsageRecorder(limits=[Budget(tokens=70_000, strict=True)])
    other("bedrock_converse").invoke("Hi", {"callbacks": [UsageCallbackHandler(recorder)]})
    assert recorder.events()[0].status == "ok"


def test_a_reply_that_a_guardrail_replaced_is_charged_in_full(provider, other):
    provider.script(Reply("Sorry.", output_tokens=900))
    guardrails = {"guardrailIdentifier": "g", "guardrailVersion": "1", "trace": True}
    assert cost_of(other("bedrock", guardrails=guardrails), prices=PRICES) == provider.bill


def test_the_router_keeps_the_cache_setting_for_claude(provider, other):
    model = other("bedrock_converse")
    router = ModelRoutingMiddleware({"main": model})
    create_agent(model, middleware=[BedrockPromptCachingMiddleware(), router]).invoke(ASK)
    assert "cachePoint" in provider.requests[0].body["messages"][0]["content"][-1]


@pytest.mark.parametrize("seller", ["bedrock", "bedrock_converse"])
@pytest.mark.parametrize("failure", [THROTTLED, Reply(status=503)], ids=["in the stream", "503"])
def test_an_outage_is_free_and_falls_back(provider, other, mode, seller, failure):
    provider.script(failure, "Spare")
    registry = LLMRegistry.from_profiles(
        {
            "main": ChatModelProfile(model=f"{seller}:us.{CLAUDE}", fallbacks=["spare"]),
            "spare": ChatModelProfile(model="openai:gpt-5.4-mini"),
        }
    )
    assert "".join(chunk.text for chunk in mode.stream(registry["main"], "Hi")) == "Spare"
    assert [(event.status, event.cost_usd > 0) for event in registry.recorder.events()] == [
        ("error", False),
        ("ok", True),
    ]


def test_each_api_can_have_a_price_of_its_own(provider, other):
    provider.script(Reply("OK", input_tokens=1_000, output_tokens=100))
    sellers = {"bedrock": 1, "anthropic_bedrock": 2}
    prices = {f"{seller}:us.{CLAUDE}": Price(input=usd, output=usd) for seller, usd in sellers.items()}
    assert [cost_of(other(seller), prices=prices) for seller in sellers] == [
        Decimal("0.0011"),
        Decimal("0.0022"),
    ]


@pytest.mark.parametrize("seller", ["bedrock_converse", "anthropic_bedrock"])
@pytest.mark.parametrize(
    ("name", "level", "thinking", "effort"),
    [
        (CLAUDE, "high", {"type": "enabled", "budget_tokens": 16_384}, None),
        ("anthropic.claude-sonnet-4-6", "xhigh", {"type": "adaptive"}, "high"),
        ("anthropic.claude-sonnet-4-6", "none", {"type": "disabled"}, None),
    ],
)
def test_claude_reasons_as_it_does_at_anthropic(provider, other, seller, name, level, thinking, effort):
    LLM(ChatModelProfile(model=f"{seller}:us.{name}", reasoning=level, temperature=0.3)).invoke("Hi")
    (request,) = provider.requests
    sent = request.body.get("additionalModelRequestFields", request.body)
    assert (sent["thinking"], sent.get("output_config", {}).get("effort")) == (thinking, effort)
    assert ("temperature" in request.body.get("inferenceConfig", request.body)) is (level == "none")
    assert (request.cap or math.inf) > thinking.get("budget_tokens", 0)


def test_reasoning_joins_the_profiles_own_request_fields(provider, other):
    own = {"additional_model_request_fields": {"anthropic_beta": ["b"]}}
    LLM(ChatModelProfile(model=f"bedrock_converse:us.{CLAUDE}", reasoning="low", model_kwargs=own)).invoke(
        "Hi"
    )
    assert provider.requests[0].body["additionalModelRequestFields"].keys() == {"thinking", "anthropic_beta"}


def test_a_profiles_key_is_sent_or_refused(provider, other, monkeypatch):
    monkeypatch.setenv("TENANT_KEY", "tenant-key")
    monkeypatch.setenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", provider.url)

    def ask(seller):
        LLM(ChatModelProfile(model=f"{seller}:us.{CLAUDE}", api_key_env="TENANT_KEY")).invoke("Hi")

    ask("bedrock_mantle_anthropic")
    assert provider.requests[0].key == "tenant-key"
    with pytest.raises(ConfigurationError, match="would ignore api_key_env"):
        ask("anthropic_bedrock")


@pytest.mark.parametrize("seller", ["bedrock", "bedrock_converse"])
def test_a_function_gives_a_schema_only_to_the_class_that_can_send_it(provider, other, seller):
    class Order(BaseModel):
        number: int

    provider.script('{"number": 7}')
    assert Runtime(model=other(seller)).exec("Which order?", response_format=Order).number == 7
    body = provider.requests[0].body
    assert ("response_format" in body, "outputConfig" in body) == (False, seller == "bedrock_converse")


def test_cache_points_go_only_to_bedrock(provider, other):
    point = {"cachePoint": {"type": "default"}}
    system = SystemMessage([{"type": "text", "text": "Be brief."}, point])
    for model in (other("bedrock_converse"), provider.model("anthropic"), other("ollama")):
        create_agent(model, system_prompt=system, middleware=[ModelRoutingMiddleware({"m": model})]).invoke(
            ASK
        )
    assert ["cachePoint" in str(request.body) for request in provider.requests] == [True, False, False]


def test_embeddings_have_the_catalogs_price(provider, other):
    provider.script(Reply(body={"embedding": [0.6, 0.8]}))
    recorder = UsageRecorder(limits=[Budget(usd=1)])
    MeteredEmbeddings(BedrockEmbeddings(model_id="amazon.titan-embed-text-v2:0"), recorder).embed_query(
        "green tea"
    )
    (event,) = recorder.events()
    assert (event.provider, event.model, event.cost_source) == (
        "bedrock",
        "amazon.titan-embed-text-v2:0",
        "catalog",
    )


def test_an_application_profile_reasons_as_its_base_model(provider, other):
    own = {"base_model": CLAUDE, "provider": "anthropic"}
    LLM(
        ChatModelProfile(model=f"bedrock_converse:{ARN}", reasoning="low", timeout=30.5, model_kwargs=own)
    ).invoke("Hi")
    assert provider.requests[0].body["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 2_048


@pytest.mark.parametrize("seller", ["bedrock", "bedrock_converse"])
@pytest.mark.parametrize("through", ["middleware", "callback"])
@pytest.mark.parametrize("status", [200, 503])
def test_a_cancelled_call_keeps_its_hold_until_its_thread_has_the_reply(
    provider, other, seller, through, status
):
    gate = threading.Event()
    provider.script(
        Reply(output_tokens=900, input_tokens=300, cache_read_tokens=200, status=status, gate=gate)
    )
    recorder, model = UsageRecorder(limits=[Budget(usd=1)], prices=PRICES), other(seller, max_tokens=1_000)
    agent, config = agent_with(model, recorder, ()), None
    if through == "callback":
        agent, config = create_agent(model), {"callbacks": [UsageCallbackHandler(recorder)]}

    async def cancel_two():
        # The second waits for the only thread, and is never sent.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        runs = []
        for count in (1, 2):
            before = held(recorder)
            runs.append(asyncio.create_task(agent.ainvoke(ASK, config)))
            while held(recorder) == before or not provider.requests:
                await asyncio.sleep(0.01)
            worst = held(recorder) / count
        for run in reversed(runs):
            run.cancel()
            await asyncio.wait([run])
        still_held = held(recorder)
        gate.set()
        return still_held == worst

    assert asyncio.run(cancel_two())  # It returns once the thread has.
    assert [event.status for event in recorder.events()] == ["cancelled"]
    assert (recorder.summary().cost_usd, held(recorder), len(provider.requests)) == (provider.bill, 0, 1)


@pytest.mark.parametrize("hook_raises", [False, True])
def test_a_call_that_is_sent_after_it_was_cancelled_is_charged(provider, other, hook_raises):
    provider.script(Reply(output_tokens=900))
    recorder, model = UsageRecorder(limits=[Budget(usd=1)], prices=PRICES), other("bedrock_converse")
    preparing, cancelled = threading.Event(), threading.Event()

    def prepare(**_):
        preparing.set()
        cancelled.wait(PATIENCE)

    model.client.meta.events.register("before-parameter-build", prepare)
    if hook_raises:
        model.client.meta.events.register("after-call.bedrock-runtime.Converse", lambda **_: 1 / 0)

    async def cancel():
        run = asyncio.create_task(agent_with(model, recorder, ()).ainvoke(ASK))
        await asyncio.to_thread(preparing.wait, PATIENCE)
        run.cancel()
        await asyncio.wait([run])
        cancelled.set()

    asyncio.run(cancel())
    assert ([event.cost_usd for event in recorder.events()], held(recorder)) == ([provider.bill], 0)
