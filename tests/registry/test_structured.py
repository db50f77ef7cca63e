"""The typed step."""

import json
import pickle
from dataclasses import dataclass, replace
from typing import TypedDict

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field, ValidationError

from langchain_governor import (
    LLM,
    Budget,
    BudgetExceededError,
    ConfigurationError,
    LLMRegistry,
    StructuredOutputError,
    UsageRecorder,
)
from langchain_governor.testing import ScriptedChatModel
from tests.support.provider import APIS, MODELS, TARIFF, Reply

CODE = 'def f(x):\n\t"""Say \\"hi\\"."""\n    s = "a\\nb"  # é '
CODE += '```json\n{"action_input": "\n"}\n```\n    return s\r\n'


class Patch(BaseModel):
    """A change to a file."""

    lines: int = Field(ge=1)
    code: str


def answer(**fields):
    """Reply as the request's method asks: with a tool call, or with JSON."""
    return lambda request: (
        Reply(tool_calls=[("Patch", fields)]) if request.tools else Reply(json.dumps(fields))
    )


def runtime(provider, api, *limits, **options):
    return LLM.from_model(provider.model(api, **options), UsageRecorder(limits=limits, prices=TARIFF))


everywhere = pytest.mark.parametrize(
    ("api", "method"), [(api, method) for api in APIS for method in ("function_calling", "json_schema")]
)


@everywhere
def test_source_code_survives(mode, provider, api, method):
    provider.script(answer(lines=3, code=CODE))
    step = ChatPromptTemplate([("user", "Fix {file}")]) | runtime(provider, api).structured(
        Patch, method=method
    )
    assert mode.invoke(step, {"file": "a.py"}) == Patch(lines=3, code=CODE)
    assert bool(provider.requests[0].tools) == (method == "function_calling")


@everywhere
def test_an_invalid_reply_is_asked_again_with_the_error_and_both_are_charged(mode, provider, api, method):
    provider.script(answer(lines=0, code="x"), answer(lines=1, code="x"))
    llm = runtime(provider, api, Budget(usd=5))
    result = mode.invoke(llm.structured(Patch, method=method, include_raw=True), "Fix it")

    assert (result["parsed"], result["attempts"], result["raw"].type) == (Patch(lines=1, code="x"), 2, "ai")
    assert (result["usage"].calls, result["usage"].cost_usd) == (2, provider.bill)
    again = provider.requests[1]
    assert "greater than or equal to 1" in again.text
    assert again.messages[-1][0] == ("tool" if method == "function_calling" else "user")
    assert len({event.labels["run"] for event in llm.recorder.events()}) == 1


@everywhere
def test_a_reply_cut_short_is_never_taken_for_whole_and_is_charged(mode, provider, api, method):
    provider.script(lambda request: replace(answer(lines=1, code="word " * 99)(request), output_tokens=99))
    llm = runtime(provider, api, max_tokens=20)
    with pytest.raises(StructuredOutputError, match=r"cut short.*Raise max_tokens") as caught:
        mode.invoke(llm.structured(Patch, method=method, retries=1), "Fix it")
    assert (caught.value.attempts, len(provider.requests)) == (2, 2)
    assert caught.value.usage.cost_usd == llm.usage.cost_usd == provider.bill


@everywhere
def test_it_asks_again_inside_a_graph_that_streams(mode, provider, api, method):
    provider.script(answer(lines=0, code="x"), answer(lines=1, code=CODE))
    step = runtime(provider, api).structured(Patch, method=method)
    graph = StateGraph(dict).add_node("fix", RunnableLambda(lambda _: "Fix it") | step).add_edge(START, "fix")
    items = mode.stream(graph.compile(), {"go": 1}, stream_mode=["messages", "updates"])
    assert items[-1] == ("updates", {"fix": Patch(lines=1, code=CODE)})
    quoted_if_streamed = api in ("openai", "xai") and method == "json_schema"
    assert [request.stream for request in provider.requests] == [not quoted_if_streamed] * 2


@everywhere
def test_the_error_after_the_last_attempt_quotes_no_reply(provider, api, method):
    provider.script(answer(lines="planted-reply", code="x"))
    with pytest.raises(OutputParserException, match=r"3 attempt.*lines: int_parsing") as caught:
        runtime(provider, api).structured(Patch, method=method).invoke("Fix it")
    error = caught.value
    assert "planted-reply" not in repr(error)
    assert error.__cause__ is error.__context__ is None
    assert pickle.loads(pickle.dumps(error)).attempts == 3


@pytest.mark.parametrize("api", APIS)
def test_prose_in_place_of_an_answer_is_asked_again(provider, api):
    provider.script("Certainly!", answer(lines=1, code="x"))
    assert runtime(provider, api).structured(Patch).invoke("Fix it").lines == 1


@everywhere
def test_the_cap_is_lowered_to_the_budget(provider, api, method):
    provider.script(Reply(fill=True))
    with pytest.raises(BudgetExceededError):
        runtime(provider, api, Budget(usd=0.01)).structured(Patch, method=method).invoke("Fix it")
    assert 0 < provider.bill <= 0.01


@pytest.mark.filterwarnings("ignore:You are attempting")
def test_claude_that_thinks_and_skips_the_tool_is_asked_again(provider):
    provider.script("Let me think.", answer(lines=1, code="x"))
    llm = runtime(provider, "anthropic", thinking={"type": "enabled", "budget_tokens": 1024})
    assert llm.structured(Patch).invoke("Fix it").lines == 1


def test_it_falls_back_to_another_provider(mode, provider_env):
    provider_env.script(Reply(status=503), answer(lines=1, code="x"))
    profiles = {
        "main": {"model": MODELS["openai"], "fallbacks": ["spare"]},
        "spare": {"model": MODELS["anthropic"]},
    }
    result = mode.invoke(
        LLMRegistry.from_profiles(profiles)["main"].structured(Patch, include_raw=True), "Fix it"
    )
    assert (result["parsed"].lines, result["attempts"], result["usage"].calls) == (1, 1, 2)


def test_a_setting_that_the_model_rejects_is_not_taken_for_a_bad_reply(provider):
    with pytest.raises(ValidationError, match="no_such_setting"):
        runtime(provider, "gemini").structured(Patch).invoke("Fix it", no_such_setting=1)


def test_a_typed_dict_and_a_json_schema_give_dicts(provider):
    class Change(TypedDict):
        lines: int

    llm = runtime(provider, "openai")
    assert llm.structured(Change).invoke("Fix it") == {"lines": 1}
    assert llm.structured(Patch.model_json_schema()).invoke("Fix it") == {"lines": 1, "code": "OK"}


def test_a_model_with_a_chain_of_its_own_design_works(mode):
    class Unusual(ScriptedChatModel):
        def with_structured_output(self, schema, **_):
            return self | (lambda raw: {"raw": raw, "parsed": schema.model_validate_json(raw.text)})

    llm = LLM.from_model(Unusual(['{"lines": 1, "code": "x"}']))
    assert mode.invoke(llm.structured(Patch), "Fix it").lines == llm.usage.calls == 1


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (Patch, {"method": "json-schema"}, "Did you mean 'json_schema'"),
        (Patch, {"retries": -1}, "zero or more"),
        (Patch, {"retry": 1}, "Did you mean 'retries'"),
        (Patch(lines=1, code=""), {}, "pydantic class"),
    ],
)
def test_bad_options_are_refused(schema, options, message):
    with pytest.raises(ConfigurationError, match=message):
        LLM("openai:gpt-5.4-mini").structured(schema, **options)


@everywhere
def test_a_dataclass_is_checked_and_returned_as_itself(mode, provider, api, method):
    @dataclass
    class Patch:
        """A change to a file."""

        lines: int

    provider.script(answer(lines="many"), answer(lines=3))
    assert mode.invoke(runtime(provider, api).structured(Patch, method=method), "Fix it.") == Patch(3)
    assert "lines" in provider.requests[1].messages[-1][1]


def test_the_error_quotes_no_key_that_the_model_wrote(provider):
    class Counts(BaseModel, extra="forbid"):
        by_name: dict[str, int]

    provider.script('{"by_name": {"Planted": "x"}, "Planted": 1}')
    with pytest.raises(StructuredOutputError, match="by_name: int_parsing") as caught:
        runtime(provider, "openai").structured(Counts, retries=0).invoke("Count.")
    assert "Planted" not in str(caught.value)


def test_a_schema_or_model_that_cannot_work_is_refused(provider):
    with pytest.raises(ConfigurationError, match="title"):
        runtime(provider, "openai").structured({"type": "object"}).invoke("Hi")
    with pytest.raises(ConfigurationError, match="no structured output"):
        LLM.from_model(FakeListChatModel(responses=["{}"])).structured(Patch).invoke("Hi")


@everywhere
def test_with_structured_output_asks_once_as_langchain_does(mode, provider, api, method):
    provider.script(answer(lines=3, code="x"), answer(lines=0, code="x"))
    llm = runtime(provider, api, Budget(usd=5))
    step = llm.with_structured_output(Patch, method=method)
    assert mode.invoke(step, "Fix it") == Patch(lines=3, code="x")
    with pytest.raises(OutputParserException):
        mode.invoke(step, "Fix it")
    assert (llm.usage.calls, llm.usage.cost_usd) == (2, provider.bill)


@everywhere
def test_with_structured_output_and_include_raw_returns_the_error(mode, provider, api, method):
    provider.script(answer(lines=3, code="x"), answer(lines=0, code="x"))
    step = runtime(provider, api).with_structured_output(Patch, method=method, include_raw=True)
    good, bad = mode.invoke(step, "Fix it"), mode.invoke(step, "Fix it")
    assert good.keys() == bad.keys() == {"raw", "parsed", "parsing_error"}
    assert (good["parsed"], good["parsing_error"]) == (Patch(lines=3, code="x"), None)
    assert (bad["parsed"], type(bad["parsing_error"]), bad["raw"].type) == (None, StructuredOutputError, "ai")


def test_include_raw_does_not_swallow_a_budgets_refusal(mode, provider):
    step = runtime(provider, "openai", Budget(calls=0)).with_structured_output(Patch, include_raw=True)
    with pytest.raises(BudgetExceededError):
        mode.invoke(step, "Fix it")
    assert provider.requests == []


@pytest.mark.filterwarnings("error:Pydantic serializer warnings")
def test_a_tight_budget_does_not_stream_a_class_which_would_be_quoted_in_a_warning(mode, provider):
    provider.script(answer(lines=3, code="x"))
    llm = runtime(provider, "openai", Budget(usd=0.05))
    for step in (llm.structured(Patch), llm.runnable.with_structured_output(Patch)):
        assert mode.invoke(step, "Fix it").lines == 3
    assert [request.stream for request in provider.requests] == [False, False]


@pytest.mark.parametrize("api", ["openai", "responses", "xai"])
@pytest.mark.parametrize("streaming", [{}, {"streaming": True}])
def test_a_streamed_graph_or_model_puts_no_reply_in_a_warning(mode, provider, recwarn, api, streaming):
    provider.script(answer(lines=3, code="SECRET"))
    llm = LLM.from_model(provider.model(api, **streaming), UsageRecorder(prices=TARIFF))
    steps = [
        llm.structured(Patch, method="json_schema"),
        llm.with_structured_output(Patch, method="json_schema", include_raw=True),
        llm.bind(response_format=Patch),
    ]
    for step in steps:
        graph = StateGraph(str).add_node("step", step | str).add_edge(START, "step").compile()
        *_, (_, result) = mode.stream(graph, "Fix it", stream_mode=["messages", "values"])
        assert "SECRET" in result

    assert [warning for warning in recwarn if "SECRET" in str(warning.message)] == []
    assert [request.stream for request in provider.requests] == [api == "responses"] * 3
    assert llm.usage.cost_usd == provider.bill


def test_upstream_still_quotes_a_streamed_reply_in_a_warning(provider):
    provider.script(answer(lines=3, code="SECRET"))
    with pytest.warns(UserWarning, match="SECRET"):
        list(provider.model().stream("Fix it", response_format=Patch))
