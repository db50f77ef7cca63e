import pytest

from langchain_governor import ConfigurationError
from langchain_governor.models.ids import parse_model


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("OpenAI/gpt-5.4-mini", "openai:gpt-5.4-mini"),
        (" openai: GPT-5-4-Mini\n", "openai:gpt-5.4-mini"),
        ("openai:gpt-4-0613", "openai:gpt-4-0613"),
        ("openai/ft:gpt-4o:Acme::9Xy", "openai:ft:gpt-4o:Acme::9Xy"),
        ("openai:claude-sonnet-4.6", "openai:claude-sonnet-4.6"),
        ("claude-sonnet-4.6", "anthropic:claude-sonnet-4-6"),
        ("anthropic:Claude-3.5-Haiku-latest", "anthropic:claude-3-5-haiku-latest"),
        ("google_genai:models/gemini-2.5-flash", "google:gemini-2.5-flash"),
        ("Gemini/gemini-2-5-pro", "google:gemini-2.5-pro"),
        ("x-ai/grok-4-1-fast", "xai:grok-4-1-fast"),
        ("o3", "openai:o3"),
        ("openai_compatible:HuggingFaceTB/SmolLM2", "openai-compatible:HuggingFaceTB/SmolLM2"),
        ("openrouter/anthropic/claude-sonnet-4.6", "openrouter:anthropic/claude-sonnet-4.6"),
        ("ollama:llama3.2:3b", "ollama:llama3.2:3b"),
    ],
)
def test_an_id_is_read_as_typed(typed, sent):
    assert str(parse_model(typed)) == sent
    assert str(parse_model(sent)) == sent


@pytest.mark.parametrize("typed", ["", "openai:", ":gpt-4o", "llama3", None, 5, "antropic:claude-sonnet-4-6"])
def test_a_bad_id_is_refused(typed):
    with pytest.raises(ConfigurationError, match=r"provider:name|Did you mean 'anthropic'"):
        parse_model(typed)
