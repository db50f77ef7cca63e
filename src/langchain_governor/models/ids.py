"""Model ids as people type them, turned into the provider's own spelling."""

import difflib
import re
from functools import lru_cache

from langchain_governor.errors import ConfigurationError, suggest
from langchain_governor.models.target import Target

COMPATIBLE = "openai-compatible"
CODEX = "openai-codex"

# What `init_chat_model` knows, with `google` for its `google_genai`, and our own two.
PROVIDERS = frozenset(
    {
        *("openai", "anthropic", "xai", "google", COMPATIBLE, CODEX),
        *("anthropic_bedrock", "azure_ai", "azure_openai", "baseten", "bedrock", "bedrock_converse"),
        *("bedrock_mantle_anthropic", "bedrock_mantle_openai", "cohere", "deepseek", "fireworks"),
        *("google_anthropic_vertex", "google_vertexai", "groq", "huggingface", "ibm", "langsmith"),
        *("litellm", "meta", "mistralai", "nvidia", "ollama", "openrouter", "perplexity", "together"),
        "upstage",
    }
)
_ALIASES = {
    **{provider.replace("-", "_"): provider for provider in PROVIDERS},
    "amazon_bedrock": "bedrock",
    "azure": "azure_openai",
    "codex": CODEX,
    "gemini": "google",
    "google_genai": "google",
    "mistral": "mistralai",
    "x_ai": "xai",
}
# Names that a provider gives its own models. Any other name may be a deployment's, and is left as typed.
_FAMILIES = {
    "openai": re.compile(r"(chat)?gpt-[\w.-]+|o\d[\w.-]*", re.IGNORECASE),
    "anthropic": re.compile(r"claude-[\w.-]+", re.IGNORECASE),
    "google": re.compile(r"gemini-[\w.-]+", re.IGNORECASE),
    "xai": re.compile(r"grok-[\w.-]+", re.IGNORECASE),
}


@lru_cache(maxsize=256)
def canonical_provider(name: str) -> str:
    """Return our name for a provider, from LangChain's `ls_provider` or from what someone typed."""
    name = name.strip().lower()
    return _ALIASES.get(name.replace("-", "_"), name)


def own_spelling(provider: str, name: str) -> str:
    """Return a model's name as its provider spells it."""
    if provider == "google":
        name = name.removeprefix("models/")
    family = _FAMILIES.get("openai" if provider == CODEX else provider)
    if family is None or not family.fullmatch(name):
        return name
    if provider == "anthropic":
        return name.lower().replace(".", "-")
    return re.sub(r"^(gpt|gemini)-(\d)-(\d)(?=-|$)", r"\1-\2.\3", name.lower())


def parse_model(text: str) -> Target:
    """Read `provider:name` or `provider/name`, or a bare name that only one provider uses.

    A provider outside `PROVIDERS` is kept, since any chat model class can report a name of its own.

    Raises:
        ConfigurationError: There is no provider or no name, or the provider looks misspelt.
    """
    parts = [part.strip() for part in re.split("[:/]", text, maxsplit=1)] if isinstance(text, str) else []
    if len(parts) == 1:
        parts[:0] = [provider for provider, family in _FAMILIES.items() if family.fullmatch(parts[0])]
    if len(parts) != 2 or not all(parts):
        raise ConfigurationError(
            f"{text!r} is not a model id. Write provider:name, such as 'openai:gpt-5.4-mini'."
        )
    provider = canonical_provider(parts[0])
    if provider not in PROVIDERS and difflib.get_close_matches(provider, _ALIASES, cutoff=0.8):
        raise unknown_provider(provider)
    return Target(provider, own_spelling(provider, parts[1]))


def unknown_provider(provider: str) -> ConfigurationError:
    """Return the error for a provider that no model can be built for."""
    return ConfigurationError(f"Unknown provider {provider!r}. {suggest(provider, PROVIDERS)}")
