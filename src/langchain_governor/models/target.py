"""The model that one request goes to."""

from typing import NamedTuple


class Target(NamedTuple):
    """What counting and pricing need to know about the model and its settings.

    Attributes:
        provider: `openai`, `anthropic`, `xai`, `google`, `openai-compatible`, or as LangChain names it.
        name: The model's name as it is sent.
        responses_api: Whether the request uses OpenAI's Responses API.
        thinking: Whether thinking or reasoning was switched on in the settings.
        tier: The service tier asked for, such as `flex` or `priority`.
        pro: Whether OpenAI's pro reasoning mode was asked for, which bills more input.
        detail: The resolution asked for every attachment that has none of its own, such as `high`.
        sent_as: On Bedrock, the id in the request, which `name` may be the base model of.
    """

    provider: str
    name: str
    responses_api: bool = False
    thinking: bool = False
    tier: str | None = None
    pro: bool = False
    detail: str | None = None
    sent_as: str | None = None

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"
