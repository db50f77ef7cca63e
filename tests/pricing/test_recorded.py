"""Real providers' responses, served to the real provider packages."""

import json
from contextlib import suppress

import pytest
from genai_prices import Usage, calc_price

from langchain_governor import UsageCallbackHandler, UsageRecorder
from tests.pricing.bodies import event_stream
from tests.support.provider import Reply

APIS = {
    "openai-chat": "openai",
    "openai-responses": "responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
}


@pytest.fixture(scope="module")
def rows(shared):
    with (shared / "recorded" / "responses.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def misses(provider, rows, send, **model_kwargs):
    """Return the rows whose event does not have the cost of the row's own usage."""
    models = {api: provider.model(ours, **model_kwargs) for api, ours in APIS.items()}
    missed = []
    for row in rows:
        seller, name = row["model"].split(":")
        recorder = UsageRecorder()
        field = "model_name" if seller == "openai" else "model"
        model = models[row["api"]].model_copy(
            update={field: name, "callbacks": [UsageCallbackHandler(recorder)]}
        )
        provider.script(Reply(body=row["body"]))
        with suppress(AttributeError):  # What langchain-anthropic raises on one of the streams.
            send(model, row)
        (event,) = recorder.events()
        priced = calc_price(
            Usage(**row["usage"]), name, provider_id=seller, genai_request_timestamp=event.time
        )
        difference = event.cost_usd - priced.total_price
        if difference < 0 or (difference > 0 and not row["extra_fees"]):
            missed.append(row)
    return missed


def unexplained(missed):
    """Leave out the two kinds of row whose usage LangChain loses, as docs/pricing.md explains."""
    return [
        row["id"]
        for row in missed
        if not (row["api"] == "gemini" and row["usage"].get("input_audio_tokens"))
        and not (row["stream"] and '"compaction"' in row["body"])
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_recorded_responses_are_priced_exactly(provider, mode, rows):
    missed = misses(
        provider, rows, lambda model, row: (mode.stream if row["stream"] else mode.invoke)(model, "Hi")
    )
    print(f"{len(rows) - len(missed)} of {len(rows)} exact; missed: {[row['id'] for row in missed]}")
    assert unexplained(missed) == []
    assert len(missed) <= len(rows) / 100


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["standard blocks", "event stream"])
def test_recorded_streams_cost_the_same_in_every_form(provider, mode, rows, form):
    def send(model, _):
        return event_stream(mode, model) if form == "event stream" else mode.stream(model, "Hi")

    streams = [row for row in rows if row["stream"]]
    assert unexplained(misses(provider, streams, send, output_version="v1")) == []
