import asyncio
from functools import reduce
from operator import add

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from langchain_governor import ConfigurationError
from langchain_governor.testing import Reply, ScriptedChatModel


def test_the_script_is_played_in_order_across_copies_and_its_end_repeats(mode):
    async def echo(messages):
        await asyncio.sleep(0)
        return messages[-1].text

    model = ScriptedChatModel(replies=["one", AIMessage("two"), TimeoutError("three"), echo])
    copy = model.model_copy(update={"metadata": {"a": 1}})
    assert [mode.invoke(model, "Hi").text, mode.invoke(copy, "Hi").text] == ["one", "two"]
    with pytest.raises(TimeoutError, match="three"):
        mode.invoke(model, "Hi")
    assert [mode.invoke(copy, text).text for text in ("four", "five")] == ["four", "five"]
    assert (model.calls, model.requests[-1].messages[0].text) == (5, "five")


def test_a_stream_adds_up_to_the_whole_reply(mode):
    calls = [{"name": "find", "args": {"n": 1}, "id": "c1"}]
    reply = Reply(
        " One  two\nthree", tool_calls=calls, input_tokens=90, output_tokens=9, cache_read_tokens=50
    )
    model = ScriptedChatModel(reply)
    whole, chunks = mode.invoke(model, "Hi"), mode.stream(model, "Hi")
    joined = reduce(add, chunks)
    assert len(chunks) > 3
    assert (joined.text, joined.tool_calls, joined.usage_metadata) == (
        reply.text,
        whole.tool_calls,
        whole.usage_metadata,
    )
    assert whole.usage_metadata["total_tokens"] == 99
    assert whole.usage_metadata["input_token_details"]["cache_read"] == 50


@pytest.mark.parametrize("reply", [Reply(tool_calls=["find"]), AIMessage("Hi")])
def test_a_repeated_reply_gets_new_ids_and_has_usage(reply):
    first, second = ScriptedChatModel(reply).batch(["a" * 400, "b"])
    assert first.id != second.id
    assert not {call["id"] for call in first.tool_calls} & {call["id"] for call in second.tool_calls}
    assert first.usage_metadata["input_tokens"] > 100 > second.usage_metadata["input_tokens"]


@pytest.mark.parametrize(
    ("settings", "cap"), [({}, 50), ({"max_tokens": 10}, 10), ({"max_completion_tokens": 20}, 20)]
)
def test_a_cap_cuts_the_reply(mode, settings, cap):
    model = ScriptedChatModel(Reply("x" * 100, tool_calls=["find"], output_tokens=100), max_tokens=50)
    reply = mode.invoke(model, "Hi", **settings)
    assert (len(reply.text), reply.usage_metadata["output_tokens"], model.requests[0].max_tokens) == (
        cap,
    ) * 3
    assert (reply.response_metadata["finish_reason"], reply.tool_calls) == ("length", [])


def test_structured_output_comes_from_a_tool_call(mode):
    class Order(BaseModel):
        number: int

    model = ScriptedChatModel(Reply(tool_calls=[("Order", {"number": 7})]))
    assert mode.invoke(model.with_structured_output(Order), "Hi") == Order(number=7)
    assert model.requests[0].tools == ["Order"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ScriptedChatModel(replys=["Hi"]), "Did you mean 'replies'"),
        (lambda: ScriptedChatModel([]), "at least 1 item"),
        (lambda: ScriptedChatModel(model="gpt"), "provider:name"),
        (lambda: ScriptedChatModel([3]).invoke("Hi"), "not int"),
        (lambda: Reply(input_tokens=-1), "0 or more"),
        (lambda: Reply(tool_calls="find"), "is a list"),
    ],
)
def test_bad_input_says_how_to_fix_it(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()
