"""The loopback provider is the oracle of most tests, so the real provider packages check it here."""

from decimal import Decimal
from functools import reduce
from operator import add

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel

from tests.support.provider import APIS, Reply


class Order(BaseModel):
    """Find an order."""

    number: int


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_text_tool_calls_and_usage_arrive(provider, mode, api, streamed):
    usage = {"input_tokens": 1_000, "output_tokens": 100, "cache_read_tokens": 400, "reasoning_tokens": 30}
    provider.script(Reply("Let me look.", tool_calls=[("Order", {"number": 7})], **usage))
    model = provider.model(api).bind_tools([Order])
    history = [SystemMessage("Be brief."), HumanMessage("Where?")]

    reply = reduce(add, mode.stream(model, history)) if streamed else mode.invoke(model, history)

    assert reply.text == "Let me look."
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("Order", {"number": 7})]
    assert (reply.usage_metadata["input_tokens"], reply.usage_metadata["output_tokens"]) == (1_000, 100)
    assert provider.bill == Decimal("0.00342")

    mode.invoke(model, [*history, reply, ToolMessage("Sent.", tool_call_id=reply.tool_calls[0]["id"])])
    first, second = provider.requests
    assert (first.system, first.tools, first.stream, first.turn) == ("Be brief.", ["Order"], streamed, 0)
    assert (second.messages[-1][0], second.turn) == ("tool", 1)


@pytest.mark.parametrize("api", APIS)
def test_the_cap_is_obeyed(provider, api):
    provider.script(Reply(fill=True))
    reply = provider.model(api, max_tokens=20).invoke("Go on.")
    assert len(reply.text.split()) == reply.usage_metadata["output_tokens"] == 20


@pytest.mark.parametrize("api", APIS)
def test_an_error_is_one_request_and_is_not_billed(provider, api):
    provider.script(Reply("We are down.", status=503))
    with pytest.raises(Exception, match="We are down"):
        provider.model(api).invoke("Hello")
    assert (len(provider.requests), provider.bill) == (1, 0)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
@pytest.mark.parametrize("api", APIS)
def test_the_default_reply_fits_a_schema(provider, api, method):
    assert provider.model(api).with_structured_output(Order, method=method).invoke("Hi") == Order(number=1)


@pytest.mark.parametrize(
    "model",
    ["openai:gpt-5.4-mini", "anthropic:claude-sonnet-4-6", "xai:grok-4", "google_genai:gemini-2.5-flash"],
)
def test_the_environment_points_each_package_here(provider_env, model):
    assert init_chat_model(model).invoke("Hello").text == "OK"
