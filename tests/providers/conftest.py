import pytest

from langchain_governor import ChatModelProfile
from langchain_governor._upstream.providers import build_model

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
