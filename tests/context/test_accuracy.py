"""Counts against the providers' own, and against real tokenizers."""

from statistics import median, quantiles

import pytest

from langchain_governor import LLM, ChatModelProfile
from langchain_governor.engine.counting import count_request, count_text, note_billed
from langchain_governor.models.ids import parse_model
from tests.context import corpus, fit, recorded
from tests.context.helpers import GPT

TEXTS = corpus.for_testing()


@pytest.fixture(scope="module")
def design(vocabularies):
    return fit.Design()


def assert_accurate(errors_of):
    assert median(errors_of(None)) <= 0.02
    assert quantiles(errors_of(None), n=10)[-1] <= 0.15
    for provider in ("OpenAI", "Anthropic", "Google"):
        assert median(errors_of(provider)) <= 0.05, provider


def assert_held(counted):
    assert sum(count.ceiling >= row.billed for row, count in counted) >= 0.99 * len(counted)
    assert all(count.ceiling <= count.total * 1.1 + 256 for _, count in counted)


@pytest.mark.parametrize("folds", [2, 10])
def test_conversations_that_were_not_fitted(design, folds):
    counted = design.cross_validate(folds)
    assert_accurate(lambda provider: fit.errors(counted, provider))
    assert_held(counted)


def test_the_shipped_numbers_are_the_fitted_ones(design):
    shipped = design.base + design.matrix @ design.shipped
    assert design.base + design.matrix @ design.fit() == pytest.approx(shipped, rel=0.01, abs=1)


def test_a_runtimes_snapshot(vocabularies):
    errors = []
    for row in recorded.prompts():
        settings = dict(row.raw["options"])
        if row.provider == "OpenAI":
            settings["use_responses_api"] = row.target.responses_api
        runtime = LLM(ChatModelProfile(model=row.raw["model"], model_kwargs=settings))
        taken = runtime.context_snapshot(
            messages=row.raw["messages"], tools=row.tools, tool_choice=row.tool_choice
        )
        assert taken.system_tokens + taken.tool_tokens + taken.message_tokens == taken.estimated_input_tokens
        errors.append((row.provider, abs(taken.estimated_input_tokens / row.billed - 1)))
    assert_accurate(lambda provider: [error for own, error in errors if provider in (None, own)])


def test_holds_cover_the_bill_with_no_vocabulary(shared, tokenizer_off):
    counted = [(row, row.count()) for row in recorded.prompts()]
    assert {count.source for _, count in counted} == {"estimate"}
    assert median(fit.errors(counted)) <= 0.03
    assert_held(counted)


@pytest.mark.parametrize(
    "names",
    [
        {"OpenAI": "gpt-7-nova", "Anthropic": "claude-sonnet-7", "Google": "gemini-6-flash"},
        dict.fromkeys(("OpenAI", "Anthropic", "Google"), "our-deployment"),
    ],
)
def test_holds_cover_the_bill_under_names_never_seen(vocabularies, names):
    rows = [row._replace(target=row.target._replace(name=names[row.provider])) for row in recorded.prompts()]
    assert_held([(row, row.count()) for row in rows])


def anchored_errors(rows):
    errors = []
    for row in sorted(rows, key=lambda row: (row.conversation, row.turn)):
        count = row.count()
        if count.source == "anchored":
            errors.append(abs(count.total / row.billed - 1))
        note_billed(count, row.billed)
    return errors


def test_later_turns_with_the_anchor(design):
    errors = []
    try:
        for values, rows in design.held_out(10):
            fit.use(values)
            errors += anchored_errors(rows)
    finally:
        fit.use(design.shipped)
    print(f"{len(errors)} anchored turns: median {median(errors):.1%}, worst {max(errors):.1%}")
    assert len(errors) >= 20
    assert median(errors) <= 0.02


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(("model", "encoding"), [("gpt-4o", "o200k_base"), ("gpt-4-turbo", "cl100k_base")])
def test_long_text_matches_tiktoken(vocabularies, kind, model, encoding):
    text = TEXTS[kind] * 20
    exact = len(vocabularies[encoding].encode_ordinary(text))
    assert count_text(parse_model(f"openai:{model}"), text) == pytest.approx(exact, rel=0.002)


@pytest.mark.parametrize("kind", TEXTS)
def test_the_estimate_knows_scripts_differ(vocabularies, tokenizer_off, kind):
    exact = len(vocabularies["o200k_base"].encode_ordinary(TEXTS[kind]))
    assert count_text(GPT, TEXTS[kind]) == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("tokenizer", ["vocabularies", "tokenizer_off"])
@pytest.mark.parametrize(
    "model", ["openai:gpt-4o", "anthropic:claude-sonnet-4-6", "google:gemini-2.5-pro", "xai:grok-4"]
)
def test_a_thousand_characters_of_chinese(request, model, tokenizer):
    request.getfixturevalue(tokenizer)
    taken = LLM(ChatModelProfile(model=model)).context_snapshot((corpus.CHINESE * 8)[:1000])
    assert 700 <= taken.estimated_input_tokens <= 1600


def test_a_sample_stands_for_a_text_too_long_to_tokenize(vocabularies):
    text = "".join(TEXTS[kind] * 100 for kind in TEXTS)
    assert len(text) > 1_500_000
    exact = len(vocabularies["o200k_base"].encode_ordinary(text))
    assert count_text(GPT, text) == pytest.approx(exact, rel=0.02)


def test_the_same_tools_count_alike_in_every_wire_format(vocabularies):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    named = {"name": "weather", "description": "Get the weather."}
    spellings = [
        {"type": "function", "function": {**named, "parameters": schema}},
        {"type": "function", **named, "parameters": schema},
        {**named, "input_schema": schema},
        {"function_declarations": [{**named, "parameters": schema}]},
        {"toolSpec": {**named, "inputSchema": {"json": schema}}},
    ]
    totals = {count_request(GPT, [], tools=[tool]).total for tool in spellings}
    assert len(totals) == 1
    assert totals.pop() > 30
