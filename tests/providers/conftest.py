import pytest
from langchain.chat_models import init_chat_model

from langchain_governor import ChatModelProfile
from langchain_governor._upstream.providers import build_model
from tests.providers.others import NAMES

PATHS = {"openai": "/v1", "openai-compatible": "/v1", "openai-codex": "/v1", "xai": "/xai/v1"}


@pytest.fixture
def build(provider_env):
    """Build a profile's model, which the usual variables point at the provider. `url` sets `base_url`."""

    def build(model, *, url=False, options=None, **fields):
        seller = model.partition(":")[0]
        if url or seller in ("openai-compatible", "openai-codex", "azure_openai"):
            fields["base_url"] = provider_env.url + PATHS.get(seller, "")
        if seller == "azure_openai":
            fields["model_kwargs"] = {"api_version": "2024-10-21", **fields.get("model_kwargs", {})}
        return build_model(
            ChatModelProfile(model=model, **fields), **{"sdk_retries": False} | (options or {})
        )

    return build


@pytest.fixture(
    params=[
        "openai:gpt-5.4-mini",
        "anthropic:claude-sonnet-4-6",
        "xai:grok-4.3",
        "google:gemini-3.5-flash",
        "openai-compatible:my/model",
        "azure_openai:gpt-4o",
    ]
)
def model_id(request):
    return request.param


@pytest.fixture
def other(provider_env, monkeypatch):
    """Build one of `NAMES`, pointed at the provider, with its SDK's retries off."""
    url = provider_env.url
    environment = {
        **dict.fromkeys(("AWS_ENDPOINT_URL", "ANTHROPIC_BEDROCK_BASE_URL", "PERPLEXITY_BASE_URL"), url),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "COHERE_API_KEY"), "test-key"),
        "AWS_REGION": "us-east-1",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    hosted = {"base_url": f"{url}/v1", "api_key": "test-key"}
    defaults = {
        "anthropic_bedrock": {"max_retries": 0},
        "cohere": {"base_url": url},
        "groq": hosted | {"max_retries": 0},
        "mistralai": hosted | {"max_retries": 1},
        "nvidia": hosted,
        "ollama": {"base_url": url},
        "openrouter": hosted | {"max_retries": 0},
        "perplexity": {"api_key": "test-key", "max_retries": 0},
    }

    def other(seller, name=None, **fields):
        return init_chat_model(
            name or NAMES[seller], model_provider=seller, **defaults.get(seller, {}) | fields
        )

    return other
