"""Turns a profile's one `reasoning` setting into each provider's own."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from langchain_core.language_models import BaseChatModel

from langchain_governor._upstream.windows import listed_profile
from langchain_governor.errors import ConfigurationError
from langchain_governor.models.profile import ChatModelProfile, Reasoning
from langchain_governor.models.target import Target

_LEVELS: tuple[str, ...] = get_args(Reasoning)
_BUDGETS = dict(zip(_LEVELS, (0, 1024, 2048, 8192, 16384, 24576, 24576), strict=True))
_LEAST_CLAUDE_BUDGET = 1024
_LEAST_GEMINI_PRO_BUDGET = 128
_ROOM_FOR_THE_ANSWER = 4096
_CLAUDE_WITH_BUDGET = re.compile(r"claude-(3|[a-z]+-4(-[0-5])?(-\d{8}|-latest)?$)")
_CLAUDE_THAT_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|sonnet-5-[5-9]$|opus-5-[6-9]$)")
# The levels of models for which LangChain lists none. A model with no levels rejects the setting.
_UNLISTED_LEVELS = {
    r"(azure_)?openai:gpt-5-pro": ("high",),
    r"(azure_)?openai:(o\d|gpt-5-codex)": ("low", "medium", "high"),
    r"(azure_)?openai:gpt-5(-|$)": ("minimal", "low", "medium", "high"),
    r"xai:grok-3-mini": ("low", "high"),
    r"xai:grok-(code|4($|-)|4\.20(?!-multi))": (),
    r"xai:grok-4\.5": ("low", "medium", "high"),
    r"xai:grok-4\.6": ("low", "medium", "high", "xhigh"),
}


def reasoning_keywords(profile: ChatModelProfile) -> Mapping[str, Any]:
    """Return the constructor's keywords for the profile's reasoning level."""
    level = profile.reasoning
    if level is None:
        return {}
    if profile.provider == "anthropic":
        return _claude(profile, level)
    if profile.provider == "google":
        return _gemini(profile.name, level)
    if profile.provider == "ollama":
        return {"reasoning": level != "none"}
    if profile.provider == "openai" and profile.base_url is None and level != "none":
        # From GPT-5.4 on, Chat Completions rejects a reasoning effort beside function tools.
        return {"reasoning_effort": level, "use_responses_api": True}
    return {"reasoning_effort": level}


def fit_reasoning(model: BaseChatModel, profile: ChatModelProfile) -> None:
    """Fit the level to what the built model says that it takes."""
    if profile.reasoning is None or profile.provider == "ollama":
        return
    fields: Any = model
    if "reasoning_effort" not in type(model).model_fields:
        raise ConfigurationError(
            f"{profile.provider} has no reasoning level. Give the provider's own setting in model_kwargs."
        )
    known: Mapping[str, Any] = model.profile or listed_profile(Target(profile.provider, profile.name))
    if known.get("reasoning_output") is False:
        if profile.reasoning != "none":
            raise ConfigurationError(f"{profile.model} does not reason. Leave reasoning out of its profile.")
        fields.reasoning_effort = None
    levels = known.get("reasoning_effort_levels") or next(
        (levels for models, levels in _UNLISTED_LEVELS.items() if re.match(models, profile.model)), None
    )
    if levels == () and fields.reasoning_effort:
        raise ConfigurationError(f"{profile.model} takes no reasoning level. Leave it out of its profile.")
    offered = [level for level in levels or () if level in _LEVELS]
    if offered and fields.reasoning_effort in _LEVELS:
        wanted = _LEVELS.index(fields.reasoning_effort)
        # On a tie, the level nearer the middle: `minimal` is `low` rather than off, `xhigh` is `high`.
        fields.reasoning_effort = min(
            offered, key=lambda level: (abs(_LEVELS.index(level) - wanted), abs(_LEVELS.index(level) - 3))
        )
    budget = (getattr(model, "thinking", None) or {}).get("budget_tokens", 0)
    if budget and profile.max_tokens is None:  # LangChain's default cap for a model it does not know is low.
        fields.max_tokens = max(fields.max_tokens, budget + _ROOM_FOR_THE_ANSWER)


def _claude(profile: ChatModelProfile, level: str) -> Mapping[str, Any]:
    if level == "none" and not _CLAUDE_THAT_ALWAYS_THINKS.match(profile.name):
        return {"thinking": {"type": "disabled"}}
    # Claude rejects a temperature while it thinks.
    if not _CLAUDE_WITH_BUDGET.match(profile.name):
        effort = "low" if level in ("none", "minimal") else level
        return {"thinking": {"type": "adaptive"}, "reasoning_effort": effort, "temperature": None}
    budget = _BUDGETS[level]
    if profile.max_tokens is not None:
        if profile.max_tokens <= _LEAST_CLAUDE_BUDGET:
            raise ConfigurationError(
                f"{profile.model} thinks for at least {_LEAST_CLAUDE_BUDGET} tokens, which count towards "
                "max_tokens. Raise max_tokens above that, or leave reasoning out."
            )
        budget = max(min(budget, profile.max_tokens // 2), _LEAST_CLAUDE_BUDGET)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, "temperature": None}


def _gemini(name: str, level: str) -> Mapping[str, Any]:
    if name.startswith("gemini-2"):
        return {"thinking_budget": max(_BUDGETS[level], _LEAST_GEMINI_PRO_BUDGET if "-pro" in name else 0)}
    return {"reasoning_effort": {"none": "minimal", "xhigh": "high", "max": "high"}.get(level, level)}
