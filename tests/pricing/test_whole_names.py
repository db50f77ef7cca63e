"""A colon or a slash in a model's name does not make its first part a provider."""

import pytest

from langchain_governor import (
    LLM,
    Budget,
    BudgetExceededError,
    ChatModelProfile,
    ConfigurationError,
    LLMRegistry,
    Runtime,
    UsageRecorder,
)
from langchain_governor.testing import ScriptedChatModel
from tests.support.provider import tariff

LOCAL = ["qwen2.5:7b", "llama3:8b", "mistral:7b", "phi3:mini", "hf.co/org/repo:Q4_K_M", "Qwen/Qwen3-8B"]
SOLD = {
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0": "bedrock",
    "amazon.nova-pro-v1:0": "bedrock",
    "ft:gpt-4o-mini-2024-07-18:Acme::AbC123": "openai",
}


def answer(content, model, response_format):
    return "Hello.", {"input_tokens": 10, "output_tokens": 2}


@pytest.mark.parametrize("name", [*LOCAL, *SOLD])
@pytest.mark.parametrize("prefixed", [False, True])
def test_a_function_is_labelled_priced_and_limited_by_its_whole_name(mode, name, prefixed):
    key = f"openai-compatible:{name}" if prefixed else name
    recorder = UsageRecorder(limits=[Budget(calls=1, where={"model": key})], prices=tariff(key))
    runtime = Runtime(call=answer, model=key if name in SOLD else name, recorder=recorder)

    mode.call(runtime, "exec", "Hi")

    (event,) = recorder.events(model=name)
    assert (event.model, event.labels["model"], event.cost_source) == (name, name, "custom")
    assert [status.spent for status in recorder.status(model=name)] == [1]
    with pytest.raises(BudgetExceededError):
        mode.call(runtime, "exec", "Hi")


@pytest.mark.parametrize("name", ["cerebras:gpt-oss-120b", "amazon.nova-pro-v1:0"])
def test_a_function_gets_the_price_of_a_seller_in_the_catalog(name):
    runtime = Runtime(call=answer, model=name)
    runtime.exec("Hi")
    assert runtime.recorder.summary().cost_usd > 0


@pytest.mark.parametrize("name", LOCAL)
def test_a_file_prices_and_limits_a_served_model_by_its_whole_name(provider, tmp_path, name):
    (path := tmp_path / "governor.toml").write_text(
        f'[profiles.a]\nmodel = "openai-compatible:{name}"\nbase_url = "{provider.url}/v1"\n'
        f'[prices."{name}"]\ninput = 1\noutput = 1\n[[budgets]]\ncalls = 1\nwhere.model = "{name}"'
    )
    registry = LLMRegistry.from_file(path)
    registry["a"].invoke("Hi")
    assert provider.requests[0].model == name
    assert registry.summary(model=name).cost_usd > 0
    with pytest.raises(BudgetExceededError):
        registry["a"].invoke("Hi")


def test_the_price_of_a_fine_tuned_model_wins_over_the_catalogs(provider):
    name = "ft:gpt-4o-mini-2024-07-18:Acme::AbC123"
    llm = LLM.from_model(provider.model(model=name), UsageRecorder(prices=tariff(name)))
    llm.invoke("Hi")
    assert llm.usage.cost_usd == provider.bill


@pytest.mark.parametrize(
    ("key", "seller", "name"),
    [
        ("qwen2.5:7b", "ollama", "qwen2.5:7b"),
        ("acme:big", "acme", "big"),
        ("acme:v2", "acme", "v2"),
        ("acme:latest", "acme", "latest"),
        ("amazon.nova-pro-v1:0", "amazon_bedrock", "amazon.nova-pro-v1:0"),
        ("google_genai:gemini-2.5-flash", "google_genai", "gemini-2.5-flash"),
        ("GPT-5-4-mini", "openai", "gpt-5.4-mini"),
    ],
)
def test_a_price_and_a_limit_read_an_id_alike(key, seller, name):
    class Sold(ScriptedChatModel):
        def _get_ls_params(self, stop=None, **kwargs):
            return {"ls_provider": seller, "ls_model_name": name, "ls_model_type": "chat"}

        @property
        def _identifying_params(self):
            return {"model": name}

    recorder = UsageRecorder(limits=[Budget(calls=1, where={"model": key})], prices=tariff(key))
    llm = LLM.from_model(Sold(["Hello."]), recorder)
    llm.invoke("Hi")
    assert recorder.events()[0].cost_source == "custom"
    with pytest.raises(BudgetExceededError):
        llm.invoke("Hi")


@pytest.mark.parametrize(("key", "name"), [("acme:big", "acme/big"), ("acme/big", "acme:big")])
def test_a_functions_price_may_have_the_other_separator(key, name):
    runtime = Runtime(call=answer, model=name, recorder=UsageRecorder(prices=tariff(key)))
    runtime.exec("Hi")
    assert runtime.recorder.events()[0].cost_source == "custom"


def test_a_limit_on_a_name_with_a_colon_leaves_its_last_part_alone():
    recorder = UsageRecorder(limits=[Budget(usd=0, where={"model": "premium:search"})])
    with recorder.spend("search", usd=1):
        pass
    with pytest.raises(BudgetExceededError), recorder.spend("premium:search", usd=1):
        pass


@pytest.mark.parametrize("name", ["x-ai/grok-4:online", "openai/gpt-4o:online"])
def test_a_gateways_name_finds_its_own_bucket(provider, name):
    recorder = UsageRecorder(limits=[Budget(calls=1, per="model", name="each")])
    llm = LLM.from_model(provider.model(model=name), recorder)
    llm.invoke("Hi")
    recorder.grant("each", 1, model=name)
    llm.invoke("Hi")
    assert recorder.status(model=name)[0].spent == 2


@pytest.mark.parametrize("name", LOCAL)
def test_a_profile_says_to_put_the_provider_first(name):
    with pytest.raises(ConfigurationError, match=f"'ollama:{name}'"):
        ChatModelProfile(model=name)
    assert ChatModelProfile(model=f"ollama:{name}").name == name


@pytest.mark.parametrize(("name", "seller"), SOLD.items())
def test_a_profile_knows_the_provider_of_a_name_that_only_one_uses(name, seller):
    assert ChatModelProfile(model=name).model == f"{seller}:{name}"
