import dataclasses
import sys
from collections import defaultdict

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.runnables import RunnableLambda
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from langchain_governor import (
    AccountingMiddleware,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    MissingExtraError,
    OpenTelemetrySubscriber,
    UsageCallbackHandler,
    UsageRecorder,
)
from tests.support.provider import TARIFF, Reply


class Telemetry:
    def __init__(self):
        self._exporter, self._reader, provider = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("application")
        self.subscriber = OpenTelemetrySubscriber(
            tracer_provider=provider, meter_provider=MeterProvider(metric_readers=[self._reader])
        )

    def recorder(self, **options):
        recorder = UsageRecorder(prices=TARIFF, **options)
        recorder.subscribe(self.subscriber)
        return recorder

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def totals(self):
        totals = defaultdict(int)
        for metric in self._reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            for point in metric.data.data_points:
                totals[metric.name.removeprefix("gen_ai.client.")] += (
                    getattr(point, "value", None) or point.sum
                )
        return totals


@pytest.fixture
def telemetry():
    return Telemetry()


def test_a_call_is_a_span_under_the_callers_with_metrics_and_no_content(provider, mode, telemetry):
    provider.script(
        Reply("planted", input_tokens=1000, cache_read_tokens=400, output_tokens=100, model="served")
    )
    recorder = telemetry.recorder()
    model = provider.model("xai", api_key="planted")
    agent = create_agent(model, middleware=[AccountingMiddleware(recorder)], name="support")
    with telemetry.tracer.start_as_current_span("request"):
        config = {"metadata": {"user": "u-17"}, "configurable": {"thread_id": "t-1"}}
        mode.stream(agent, {"messages": "planted"}, config, stream_mode="messages")
    (call, request), (event,) = telemetry.spans, recorder.events()
    assert (call.name, call.kind, call.parent.span_id) == (
        "chat grok-4",
        SpanKind.CLIENT,
        request.context.span_id,
    )
    assert (call.end_time - call.start_time) / 1e6 == pytest.approx(event.latency_ms)
    assert request.start_time < call.start_time
    assert (
        dict(call.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "x_ai",
            "gen_ai.request.model": "grok-4",
            "gen_ai.response.model": "served",
            "gen_ai.conversation.id": "t-1",
            "gen_ai.agent.name": "support",
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.cache_read.input_tokens": 400,
            "gen_ai.usage.output_tokens": 100,
            "governor.cost_usd": 0.00342,
            "governor.label.user": "u-17",
        }.items()
    )
    assert "planted" not in call.to_json()
    assert telemetry.totals() == pytest.approx(
        {
            "inference.duration": event.latency_ms / 1000,
            "inference.time_to_first_chunk": event.time_to_first_token_ms / 1000,
            "inference.operation.input_tokens": 1000,
            "inference.operation.output_tokens": 100,
            "inference.usage.input_tokens": 1000,
            "inference.usage.cache_read.input_tokens": 400,
            "inference.usage.output_tokens": 100,
            "operation.duration": event.latency_ms / 1000,
            "token.usage": 1100,
            "governor.cost": 0.00342,
        }
    )


def test_concurrent_calls_keep_their_own_parents_on_a_shared_store(provider, mode, telemetry, tmp_path):
    recorder = telemetry.recorder(store=f"sqlite:///{tmp_path}/usage.db", limits=[Budget(usd=100)])
    model = provider.model(max_tokens=10, callbacks=[UsageCallbackHandler(recorder)])

    def ask(user):
        with telemetry.tracer.start_as_current_span(user):
            model.invoke("Hi", {"metadata": {"user": user}})

    async def aask(user):
        with telemetry.tracer.start_as_current_span(user):
            await model.ainvoke("Hi", {"metadata": {"user": user}})

    mode.batch(RunnableLambda(ask, aask), list("abcdefgh"))
    recorder.close()
    names = {span.context.span_id: span.name for span in telemetry.spans}
    calls = [
        (names[s.parent.span_id], s.attributes["governor.label.user"]) for s in telemetry.spans if s.parent
    ]
    assert sorted(calls) == [(user, user) for user in "abcdefgh"]


def test_a_refusal(provider, mode, telemetry):
    recorder = telemetry.recorder(limits=[Budget(usd=0.000001, name="tiny")])
    with pytest.raises(BudgetExceededError):
        mode.invoke(provider.model(callbacks=[UsageCallbackHandler(recorder)]), "Hi")
    (span,) = telemetry.spans
    assert (span.attributes["error.type"], span.attributes["governor.limit"]) == ("refused", "tiny")
    assert telemetry.totals() == {"governor.refusals": 1}


def test_a_fallback(provider_env, mode, telemetry):
    provider_env.script(Reply("planted", status=503), "OK")
    profiles = {
        "first": ChatModelProfile(model="anthropic:claude-sonnet-4-6", fallbacks=["second"]),
        "second": ChatModelProfile(model="openai:gpt-5.4-mini"),
    }
    mode.invoke(LLMRegistry.from_profiles(profiles, recorder=telemetry.recorder())["first"], "Hi")
    failed, served = telemetry.spans
    assert (failed.status.status_code, failed.attributes["error.type"]) == (
        StatusCode.ERROR,
        "AnthropicAPIError",
    )
    assert served.attributes["governor.routing.passed_over"] == ("first",)
    assert telemetry.totals()["governor.fallbacks"] == 1
    assert "planted" not in failed.to_json() + served.to_json()


def test_a_cache_hit_adds_no_tokens_and_an_unpriced_call_no_cost(provider, telemetry):
    provider.script(Reply("OK", input_tokens=10, output_tokens=1))
    model = provider.model(
        model="mine", cache=InMemoryCache(), callbacks=[UsageCallbackHandler(telemetry.recorder())]
    )
    model.invoke("Hi")
    model.invoke("Hi")
    paid, hit = telemetry.spans
    assert "governor.cost_usd" not in paid.attributes
    assert "gen_ai.usage.input_tokens" not in hit.attributes
    totals = telemetry.totals()
    assert (totals["token.usage"], totals["governor.unpriced"], totals["governor.cost"]) == (11, 1, 0)


def test_other_costs_and_lost_calls(telemetry):
    recorder = telemetry.recorder()
    with telemetry.tracer.start_as_current_span("request"):
        with recorder.spend("ocr", usd=0.02):
            pass
        telemetry.subscriber(dataclasses.replace(recorder.events()[0], status="lost"))
        telemetry.subscriber("a warning")
    spend, lost, _ = telemetry.spans
    assert (spend.name, spend.parent is None, lost.parent is None) == ("spend ocr", False, True)
    assert telemetry.totals() == {"governor.cost": 0.04}


def test_logfire_needs_no_arguments(provider, mode):
    import logfire
    from logfire.testing import TestExporter

    exporter = TestExporter()
    recorder = UsageRecorder(prices=TARIFF)
    recorder.subscribe(OpenTelemetrySubscriber())
    logfire.configure(
        send_to_logfire=False, console=False, additional_span_processors=[SimpleSpanProcessor(exporter)]
    )
    with logfire.span("request"):
        mode.invoke(provider.model(callbacks=[UsageCallbackHandler(recorder)]), "Hi")
    call, request = exporter.exported_spans_as_dict()
    assert (call["name"], call["parent"]) == ("chat gpt-5.4-mini", request["context"])
    assert call["attributes"]["gen_ai.usage.output_tokens"] == 1


def test_bad_input(monkeypatch):
    with pytest.raises(ConfigurationError, match="Did you mean 'tracer_provider'"):
        OpenTelemetrySubscriber(trace_provider=None)
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with pytest.raises(MissingExtraError, match=r"\[otel\]"):
        OpenTelemetrySubscriber()
