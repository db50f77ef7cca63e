"""Asks a provider to count a request, through the LangChain packages that offer it.

langchain-anthropic counts messages and tools. langchain-google-genai counts only a text. The others count
locally, or with GPT-2's vocabulary, which is no better than the count at hand.
"""

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.messages import BaseMessage

Offer = Literal["request", "text"]

_OFFERS: dict[str, Offer] = {"ChatAnthropic": "request", "ChatGoogleGenerativeAI": "text"}
_TIMEOUT_SECONDS = 10


def preflight_offer(model: object) -> Offer | None:
    """Return what the model's provider can count."""
    return next((_OFFERS[cls.__name__] for cls in type(model).__mro__ if cls.__name__ in _OFFERS), None)


def count_remote_request(model: Any, messages: Sequence[BaseMessage], tools: Sequence[Any]) -> int:
    """Return Anthropic's count of messages and tools."""
    options = {"thinking": model.thinking} if model.thinking else {}
    return int(model.get_num_tokens_from_messages(list(messages), tools, timeout=_TIMEOUT_SECONDS, **options))


def count_remote_text(model: Any, text: str) -> int:
    """Return Gemini's count of a text."""
    return int(model.get_num_tokens(text))
