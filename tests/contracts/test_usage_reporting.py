"""How the provider packages report usage. `_upstream/usage*.py` relies on each of these."""

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import Generation, LLMResult
from langchain_openai.decisions.types import DecisionResponse
from pydantic import BaseModel

from langchain_governor._upstream.usage import read_decision, read_error, read_result
from langchain_governor.models.price_book import PriceBook
from langchain_governor.models.target import Target
from tests.pricing.bodies import chat, claude, claude_stream, events, gemini
from tests.support.provider import APIS, Reply


class Ends(BaseCallbackHandler):
    def on_llm_end(self, response, **_):
        self.result = response

    def on_llm_error(self, error, response=None, **_):
        self.error, self.partial = error, response


def streamed(model):
    chunks = list(model.stream("Hi"))
    return sum(chunks[1:], chunks[0])


def test_openai_renames_the_details_on_the_priority_tier(provider):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}
    provider.script(chat(usage, service_tier="priority"))
    details = provider.model().invoke("Hi").usage_metadata["input_token_details"]
    assert details == {"priority_cache_read": 4, "priority": 5}


def test_anthropic_zeroes_cache_creation_beside_the_lifetimes(provider):
    lifetimes = {"ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 2}
    provider.script(
        claude(
            {
                "input_tokens": 1,
                "output_tokens": 1,
                "cache_creation_input_tokens": 3,
                "cache_creation": lifetimes,
            }
        )
    )
    assert provider.model("anthropic").invoke("Hi").usage_metadata["input_token_details"] == {
        "cache_creation": 0,
        **lifetimes,
    }


def test_anthropic_leaves_iterations_out_of_the_totals_and_out_of_a_stream(provider):
    usage = {
        "input_tokens": 5,
        "output_tokens": 1,
        "iterations": [{"type": "compaction", "input_tokens": 99}],
    }
    provider.script(claude(usage), claude_stream(usage))
    model = provider.model("anthropic")
    whole = model.invoke("Hi")
    assert (whole.usage_metadata["input_tokens"], len(whole.response_metadata["usage"]["iterations"])) == (
        5,
        1,
    )
    assert "usage" not in streamed(model).response_metadata


def test_anthropic_reads_a_streams_input_from_its_last_event_only(provider):
    provider.script(claude_stream({"output_tokens": 7}, opening={"input_tokens": 50, "output_tokens": 1}))
    ends = Ends()
    assert streamed(provider.model("anthropic", callbacks=[ends])).usage_metadata["input_tokens"] == 0
    assert not read_result(ends.result).complete


def test_gemini_drops_the_split_by_modality(provider):
    details = [{"modality": "AUDIO", "tokenCount": 777}]
    provider.script(
        gemini({"promptTokenCount": 900, "candidatesTokenCount": 1, "promptTokensDetails": details})
    )
    message = provider.model("gemini").invoke("Hi")
    assert "777" not in repr((message.usage_metadata, message.response_metadata))


def test_a_stream_joins_a_repeated_model_name_and_drops_a_stated_cost(provider):
    chunk = {
        "id": "1",
        "model": "m",
        "choices": [{"index": 0, "delta": {"role": "assistant"}, "finish_reason": "stop"}],
    }
    provider.script(
        events(chunk, chunk | {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.5}})
    )
    metadata = streamed(provider.model()).response_metadata
    assert (metadata["model_name"], "token_usage" in metadata) == ("mm", False)


def test_a_streams_running_totals_are_added_up(provider):
    choice = {"index": 0, "delta": {"role": "assistant"}, "finish_reason": "stop"}
    chunk = {"id": "1", "choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}
    provider.script(events(chunk, chunk))
    assert streamed(provider.model()).usage_metadata["input_tokens"] == 10


def test_a_cache_hit_has_a_total_cost_of_zero_and_no_llm_output(provider):
    ends = Ends()
    model = provider.model(cache=InMemoryCache(), callbacks=[ends])
    model.invoke("Hi")
    first = ends.result
    assert model.invoke("Hi").usage_metadata["total_cost"] == 0
    assert (read_result(first).cached, read_result(ends.result).cached) == (False, True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_each_provider_says_when_the_cap_cut_a_reply(provider, api, cut, stream):
    provider.script(Reply("OK", fill=cut, model="served"))
    ends = Ends()
    model = provider.model(api, max_tokens=5, callbacks=[ends])
    streamed(model) if stream else model.invoke("Hi")
    reading = read_result(ends.result)
    assert (reading.truncated, reading.served_model, reading.complete) == (cut, "served", True)


@pytest.mark.parametrize("api", ["openai", "responses"])
def test_structured_output_that_was_cut_raises_with_its_usage(provider, api):
    class Answer(BaseModel):
        number: int

    provider.script(Reply(fill=True))
    ends = Ends()
    with pytest.raises(Exception, match=r"length limit|Invalid JSON"):
        provider.model(api, max_tokens=5, callbacks=[ends]).with_structured_output(Answer).invoke("Hi")
    reading = read_error(ends.error, ends.partial)
    assert (reading.usage.output_tokens, reading.truncated, reading.rejected) == (5, True, False)


def test_a_text_completion_reports_in_llm_output():
    output = {"token_usage": {"prompt_tokens": 7, "completion_tokens": 2}, "model_name": "m"}
    reading = read_result(LLMResult(generations=[[Generation(text="OK")]], llm_output=output))
    assert (reading.usage.input_tokens, reading.served_model, reading.message.text) == (7, "m", "OK")


def test_a_decision_has_usage_and_is_billed_for_input_only():
    usage = {"input_tokens": 100_000, "output_tokens": 100_000}
    reading = read_decision(DecisionResponse(model="gpt-6-luna", answers={}, usage=usage))
    book, target, now = PriceBook(), Target("openai", "gpt-6-luna"), 1_798_848_000
    charge = book.charge(target, reading.served_model, reading.usage, now)
    assert str(charge.cost_usd) == "0.01"
