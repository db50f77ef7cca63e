"""Rewrites what one provider left in a request so that another provider accepts it.

Every function returns the object it was given when nothing has to change, and never changes it in place.
"""

import re
from functools import lru_cache
from itertools import count, repeat
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, is_data_content_block

from langchain_governor._upstream.caps import respell_cap
from langchain_governor._upstream.messages import REASONING_BLOCKS
from langchain_governor._upstream.per_model import Params, per_model
from langchain_governor._upstream.targets import target_of

_MARKER = "cache_control"
_OPENAIS = re.compile(r"\b(gpt-|o\d\b)")
# OpenAI rejects these, and LangChain names each reply for its agent.
_NOT_IN_A_NAME = re.compile(r"[\s<|\\/>]")
_REASONING_KWARGS = frozenset(
    ("reasoning", "reasoning_content", "__gemini_function_call_thought_signatures__")
)
_REJECTED_SETTINGS = {
    "anthropic": frozenset(("prompt_cache_key",)),
    "google": frozenset((_MARKER, "prompt_cache_key", "parallel_tool_calls")),
}
# A model's `ls_provider` and its messages' `model_provider` spell one provider in different ways.
_FAMILIES = (
    ("anthropic", "anthropic"),
    ("mantle", "openai"),
    ("bedrock", "bedrock"),
    ("google", "google"),
    ("openai", "openai"),
    ("azure", "openai"),
)


class Dialect(NamedTuple):
    """What a model accepts.

    Attributes:
        family: The provider whose reasoning it can read.
        claude: Whether it is Claude, which reads Anthropic's cache markers wherever it is hosted.
        grok: Whether it is xAI's, or may be behind a gateway's name.
    """

    family: str
    claude: bool
    grok: bool = False


@lru_cache(maxsize=256)
def _family(provider: str, served_model: str = "") -> str:
    family = next((family for word, family in _FAMILIES if word in provider), provider)
    # On the Responses API, xAI's package signs its replies as OpenAI's, as a gateway's client does.
    return "grok" if family == "openai" and "grok" in served_model else family


@per_model
def dialect_of(model: object, settings: Params) -> Dialect:
    """Return what the model accepts."""
    target = target_of(model)
    family = _family(target.provider)
    claude = family == "anthropic" or "claude" in target.name.lower()
    return Dialect(
        family, claude, family == "xai" or (family == "openai" and not _OPENAIS.search(target.name))
    )


def portable_settings(settings: dict[str, Any], model: Any, dialect: Dialect) -> dict[str, Any]:
    """Drop the settings that only another provider takes, and spell the output cap as this one does."""
    if not settings:
        return settings
    family = "anthropic" if dialect.claude and dialect.family == "bedrock" else dialect.family
    rejected = _REJECTED_SETTINGS.get(family, (_MARKER,))
    ported = {name: value for name, value in respell_cap(settings, model).items() if name not in rejected}
    return settings if ported.keys() == settings.keys() else ported


def portable_choice(choice: Any, dialect: Dialect) -> Any:
    """Spell OpenAI's or Anthropic's `tool_choice` as another provider's `bind_tools` takes it."""
    word = "any" if choice is True and dialect.family != "openai" else choice
    if isinstance(choice, dict):
        kind = choice.get("type")
        if kind == "function" and dialect.family != "openai":
            word = choice.get("function", choice).get("name")
        elif kind in ("tool", "any", "auto", "none") and dialect.family != "anthropic":
            word = choice.get("name") or kind
    if dialect.family == "anthropic" and word in ("required", "none"):  # It takes these for tools' names.
        return "any" if word == "required" else {"type": "none"}
    return word


def portable_tools(tools: list[Any], dialect: Dialect) -> list[Any]:
    """Drop cache markers from tools, unless the model reads them."""
    # Only a dict, which has no such attribute, or a tool with extras can hold a marker.
    if not any(map(getattr, tools, repeat("extras"), repeat(True))):
        return tools
    tools = _without_cache_points(tools, dialect)
    return tools if dialect.claude else _unless_same(tools, [_unmarked_tool(tool) for tool in tools])


def _without_cache_points(parts: list[Any], dialect: Dialect) -> list[Any]:
    if dialect.family == "bedrock":
        return parts
    return _unless_same(parts, [p for p in parts if not (isinstance(p, dict) and "cachePoint" in p)])


def _unmarked_tool(tool: Any) -> Any:
    if isinstance(tool, dict):
        return _unmarked(tool)
    extras = getattr(tool, "extras", None)
    return tool.model_copy(update={"extras": _unmarked(extras)}) if extras and _MARKER in extras else tool


def _unmarked(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    if _MARKER in block:
        block = {key: value for key, value in block.items() if key != _MARKER}
    for holder in ("extras", "metadata"):
        if isinstance(nested := block.get(holder), dict) and _MARKER in nested:
            block = {**block, holder: _unmarked(nested)}
    if block.get("type") == "tool_result" and isinstance(inner := block.get("content"), list):
        ported = _unless_same(inner, [_unmarked(part) for part in inner])
        block = block if ported is inner else {**block, "content": ported}
    return block


def _unless_same(original: list[Any], ported: list[Any]) -> list[Any]:
    return original if ported == original else ported


def portable_messages[M: BaseMessage](messages: list[M], dialect: Dialect) -> list[M]:
    """Return messages as the model can read them. Plain text, which most are, gets one quick look."""
    changes: dict[int, M | None] = {}
    for place, message in enumerate(messages):
        extra, name = message.additional_kwargs, message.name
        plain = type(message.content) is str and (not extra or _REASONING_KWARGS.isdisjoint(extra))
        if plain and not (name and _NOT_IN_A_NAME.search(name)):
            continue
        if (ported := portable_message(message, dialect)) is not message:
            changes[place] = ported
    if not changes:
        return messages
    return [kept for kept in map(changes.get, count(), messages) if kept is not None]


def portable_message[M: BaseMessage](message: M, dialect: Dialect) -> M | None:
    """Return the message as the model can read it, or `None` if it held only foreign reasoning."""
    content = message.content
    changes: dict[str, Any] = {}
    if isinstance(message, AIMessage):
        author, model = map(message.response_metadata.get, ("model_provider", "model_name"))
        foreign = bool(author) and not _reads(dialect, _family(str(author), str(model)))
        if foreign and not _REASONING_KWARGS.isdisjoint(message.additional_kwargs):
            kept = message.additional_kwargs.items()
            changes["additional_kwargs"] = {k: v for k, v in kept if k not in _REASONING_KWARGS}
        if isinstance(content, list) and (foreign if author else _has_foreign_reasoning(content, dialect)):
            # Tool calls are rebuilt from `tool_calls`. Their blocks carry ids that point at the reasoning.
            content = _unless_same(content, [plain for block in content if (plain := _plain(block))])
            if not (content or message.tool_calls or message.invalid_tool_calls):
                return None
    if isinstance(content, list):
        content = _without_cache_points(content, dialect)
    if isinstance(content, list) and not dialect.claude:
        content = _unless_same(content, [_unmarked(block) for block in content])
    if message.name and dialect.family == "openai" and _NOT_IN_A_NAME.search(message.name):
        changes["name"] = _NOT_IN_A_NAME.sub("_", message.name)
    if content is not message.content:
        changes["content"] = content or ""
    return message.model_copy(update=changes) if changes else message


def _reads(dialect: Dialect, family: str | None) -> bool:
    if family == "grok":
        return dialect.grok
    return family == dialect.family or (
        family == "anthropic" and dialect.claude and dialect.family != "openai"
    )


def _has_foreign_reasoning(content: list[Any], dialect: Dialect) -> bool:
    blocks = (b for b in content if isinstance(b, dict) and b.get("type") in REASONING_BLOCKS)
    return not all(_reads(dialect, _author_by_shape(block)) for block in blocks)


def _author_by_shape(block: dict[str, Any]) -> str | None:
    """Tell whose reasoning it is, in a history that came back from a client without its metadata."""
    if block["type"] == "redacted_thinking" or (block["type"] == "thinking" and "signature" in block):
        return "anthropic"
    if "encrypted_content" in block or str(block.get("id")).startswith("rs_"):
        return "openai"
    return None


def _plain(block: Any) -> Any:
    """Return the part of a block that every provider reads: its text or its media, with no signature."""
    if not isinstance(block, dict):
        return block
    if block.get("type") == "text":
        kept = {key: block[key] for key in ("type", "text", _MARKER) if key in block}
        return kept if block.get("text") else None
    if block.get("type") == "image_url" or is_data_content_block(block):
        return {key: value for key, value in block.items() if key != "extras"}
    return None
