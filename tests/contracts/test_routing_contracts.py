"""What routing, fallbacks and the typed step rely on in LangChain and the provider packages."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser
from pydantic import BaseModel

from langchain_governor._upstream.failures import is_outage
from langchain_governor._upstream.portability import dialect_of, portable_message
from langchain_governor._upstream.structured import rejected_reply, take_apart
from tests.support.provider import APIS, Reply


class Answer(BaseModel):
    """An answer."""

    number: int


@pytest.mark.parametrize("api", APIS)
def test_a_model_and_its_replies_name_the_same_provider(provider, api):
    model = provider.model(api)
    metadata = model.invoke("Hi").response_metadata
    assert "model_provider" in metadata, "Replies no longer say in model_provider who wrote them."
    own = AIMessage([{"type": "text", "text": "Hi", "signature": "s"}], response_metadata=metadata)
    assert portable_message(own, dialect_of(model)) is own, "A provider's spelling changed: see _FAMILIES."


def test_chat_completions_is_not_sent_the_responses_apis_reasoning(provider):
    reply = AIMessage(
        [{"type": "reasoning", "id": "rs_1", "summary": []}], response_metadata={"model_provider": "openai"}
    )
    provider.model("openai").invoke([reply, "Hi"])
    assert "rs_1" not in json.dumps(provider.requests[0].body), "The router must now drop it for this API."


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("status", [400, 401, 404, 408, 429, 500, 503])
def test_an_outage_can_be_told_from_a_bad_request(provider, api, status):
    provider.script(Reply("No.", status=status))
    with pytest.raises(Exception, match=str(status)) as caught:
        provider.model(api).invoke("Hi")
    assert is_outage(caught.value) == (status >= 408), (
        f"{api} now raises {caught.type.__name__} for a {status}."
    )


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_a_structured_chain_is_a_bound_model_and_a_parser(provider, api, method):
    model = provider.model(api)
    parts = take_apart(model.with_structured_output(Answer, method=method, include_raw=True), model)
    assert parts.settings, "The chain's shape changed, so structured() can no longer lower the output cap."


@pytest.mark.parametrize("api", ["openai", "responses"])
def test_openais_sdk_raises_for_an_invalid_reply_and_keeps_it(provider, api):
    provider.script('{"number": "many"}')
    with pytest.raises(ValueError, match="number") as caught:
        provider.model(api).with_structured_output(Answer, include_raw=True).invoke("Hi")
    assert rejected_reply(caught.value, Answer).text == '{"number": "many"}', (
        "The reply is no longer on error.response."
    )


def test_langchains_parser_completes_json_that_was_cut_short():
    parsed = JsonOutputParser().invoke('{"code": "half a li')
    assert parsed == {"code": "half a li"}, (
        "The parser rejects it now: was_cut_short is needed only for wording."
    )
