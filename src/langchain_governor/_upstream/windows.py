"""Where a model's context window is found."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from langchain_governor._upstream.binding import binding_of
from langchain_governor._upstream.package_names import package_of
from langchain_governor._upstream.targets import target_of
from langchain_governor.models.catalog import context_window
from langchain_governor.models.ids import COMPATIBLE, PROVIDERS
from langchain_governor.models.target import Target

# One goes online as it is imported, and the other loads torch.
_NOT_IMPORTED = ("litellm", "huggingface")
_DATE = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")


def listed_profile(target: Target) -> Mapping[str, Any]:
    """Look a model up in the list that its package, once imported, fills `model.profile` from.

    That list goes by exact id, so a dated id is also tried without its date.
    """
    if target.provider == COMPATIBLE:  # The server sets its own limits, whatever it calls the model.
        return {}
    profiles = getattr(sys.modules.get(f"{package_of(target.provider)}.data._profiles"), "_PROFILES", {})
    return profiles.get(target.name) or profiles.get(_DATE.sub("", target.name)) or {}


def imported_profile(target: Target) -> Mapping[str, Any]:
    """Do the same, after importing the package if it is installed."""
    if target.provider in PROVIDERS and target.provider not in _NOT_IMPORTED:
        with suppress(ImportError):
            import_module(package_of(target.provider))
    return listed_profile(target)


def declared_window(model: object) -> int | None:
    """Return the window that a model's runtime or LangChain profile gives, without loading the catalog."""
    binding = binding_of(model)
    if binding is not None and binding.context_window:
        return binding.context_window
    if isinstance(window := getattr(model, "num_ctx", None), int) and window > 0:  # Ollama's.
        return window
    # This is the whole window for some models and the input's share for others. Both are safe to fill.
    profile = getattr(model, "profile", None)
    window = profile.get("max_input_tokens") if isinstance(profile, dict) else None
    if isinstance(window, int) and window > 0:
        return window
    return listed_profile(target_of(model)).get("max_input_tokens") or None


def window_of(model: object) -> int | None:
    """Return a model's context window, or `None` if it is not known."""
    return declared_window(model) or context_window(target_of(model))
