"""What OpenTelemetry adds to a call: one span and its metrics."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from langchain_governor import OpenTelemetrySubscriber, UsageCallbackHandler, UsageRecorder
from tests.benchmarks.harness import Row, best_of
from tests.support.provider import Provider

CALLS = 100


def run(quick):
    recorder = UsageRecorder()
    exporting = OpenTelemetrySubscriber(
        tracer_provider=TracerProvider(),
        meter_provider=MeterProvider(metric_readers=[InMemoryMetricReader()]),
    )
    idle = OpenTelemetrySubscriber()
    with Provider() as provider:
        model = provider.model()
        model.invoke("Hi", {"callbacks": [UsageCallbackHandler(recorder)]})
        (event,) = recorder.events()
        best = best_of(
            {
                "call": lambda: model.invoke("Hi"),
                "with the SDK": lambda: [exporting(event) for _ in range(CALLS)],
                "with no SDK set up": lambda: [idle(event) for _ in range(CALLS)],
            },
            10 if quick else 50,
        )
    call = best.pop("call") * 1e6
    for name, seconds in best.items():
        yield Row(f"Tracing a call {name}, beside a bare call on loopback", seconds / CALLS * 1e6, call)
