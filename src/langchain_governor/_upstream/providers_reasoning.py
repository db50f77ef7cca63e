"""Turns a profile's one `reasoning` setting into each provider's own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from langchain_core.language_models import BaseChatModel

from langchain_governor._upstream.windows import imported_profile, listed_profile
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
_AROUND_A_BEDROCK_NAME = re.compile(r"^.*anthropic\.|-v\d+(:\w+)*$")
_REQUEST_FIELDS = "additional_model_request_fields"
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


def with_reasoning(profile: ChatModelProfile) -> Mapping[str, Any]:
    """Return the constructor's keywords for the profile's reasoning level, under its `model_kwargs`."""
    ours, given = _keywords(profile), profile.model_kwargs
    keywords = {**ours, **given}
    if _REQUEST_FIELDS in ours:
        keywords[_REQUEST_FIELDS] = ours[_REQUEST_FIELDS] | (given.get(_REQUEST_FIELDS) or {})
    return keywords


def _keywords(profile: ChatModelProfile) -> Mapping[str, Any]:
    level = profile.reasoning
    if level is None:
        return {}
    if profile.provider in ("anthropic", "anthropic_bedrock", "bedrock_mantle_anthropic"):
        return _claude(profile, level)
    if profile.provider == "bedrock_converse":
        return _converse(profile, level)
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
    if fields.reasoning_effort in _LEVELS:
        fields.reasoning_effort = _nearest(fields.reasoning_effort, levels)
    budget = ((getattr(model, _REQUEST_FIELDS, None) or vars(model)).get("thinking") or {}).get(
        "budget_tokens", 0
    )
    if budget and profile.max_tokens is None:  # LangChain's default cap for a model it does not know is low.
        fields.max_tokens = max(fields.max_tokens or 0, budget + _ROOM_FOR_THE_ANSWER)


def _nearest(wanted: str, levels: Sequence[str] | None) -> str:
    place = _LEVELS.index
    offered = [level for level in levels or () if level in _LEVELS] or [wanted]
    # On a tie, the level nearer the middle: `minimal` is `low` rather than off, `xhigh` is `high`.
    return min(offered, key=lambda level: (abs(place(level) - place(wanted)), abs(place(level) - 3)))


def _base_model(profile: ChatModelProfile) -> str:
    """Return the model behind a name, which on Bedrock may be an inference profile's ARN."""
    return str(
        profile.model_kwargs.get("base_model") or profile.model_kwargs.get("base_model_id") or profile.name
    )


def _converse(profile: ChatModelProfile, level: str) -> Mapping[str, Any]:
    """This class checks a level as it is built, and gives Claude no thinking budget."""
    name = _base_model(profile)
    levels = imported_profile(Target(profile.provider, name)).get("reasoning_effort_levels")
    if "claude" not in name:
        return {"reasoning_effort": _nearest(level, levels)}
    keywords = dict(_claude(profile, level))
    request = keywords[_REQUEST_FIELDS] = {"thinking": keywords.pop("thinking")}
    if effort := keywords.pop("reasoning_effort", None):
        request["output_config"] = {"effort": _nearest(effort, levels)}
    return keywords


def _claude(profile: ChatModelProfile, level: str) -> Mapping[str, Any]:
    name = _AROUND_A_BEDROCK_NAME.sub("", _base_model(profile))
    if level == "none" and not _CLAUDE_THAT_ALWAYS_THINKS.match(name):
        return {"thinking": {"type": "disabled"}}
    # Claude rejects a temperature while it thinks.
    if not _CLAUDE_WITH_BUDGET.match(name):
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
