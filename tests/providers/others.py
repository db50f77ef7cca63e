"""A model of each package that has no extra of ours, priced as the loopback provider bills."""

from tests.support.provider import tariff

CLAUDE = "anthropic.claude-sonnet-4-5-20250929-v1:0"
BEDROCK = {
    "bedrock": f"us.{CLAUDE}",
    "bedrock_converse": f"us.{CLAUDE}",
    "anthropic_bedrock": f"us.{CLAUDE}",
}
NAMES = {
    **BEDROCK,
    "cohere": "command-a-03-2025",
    "groq": "llama-3.3-70b-versatile",
    "mistralai": "mistral-medium-latest",
    "nvidia": "meta/llama-3.3-70b-instruct",
    "ollama": "qwen2.5:7b",
    "openrouter": "anthropic/claude-sonnet-4.5",
    "perplexity": "sonar-pro",
}
PRICES = tariff(*(f"{seller}:{name}" for seller, name in NAMES.items()))
