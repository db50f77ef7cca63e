"""A model's largest output cap and its window, from its name alone, which is all that a callback is told."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from langchain_governor.models.catalog import context_window
from langchain_governor.models.target import Target

_PACKAGES = {"google": "google_genai", "azure_openai": "openai"}
_DATE = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")


class ModelLimits(NamedTuple):
    """The most that a model can write in one reply, and the most it can read."""

    max_output: int | None
    window: int | None


@lru_cache(maxsize=1024)
def model_limits(target: Target) -> ModelLimits:
    """Look a model up in the list that its package fills `model.profile` from, and then in the catalog.

    That list goes by exact id, so a dated id is also tried without its date.
    """
    package = _PACKAGES.get(target.provider, target.provider)
    profiles = getattr(sys.modules.get(f"langchain_{package}.data._profiles"), "_PROFILES", {})
    profile = profiles.get(target.name) or profiles.get(_DATE.sub("", target.name)) or {}
    return ModelLimits(
        profile.get("max_output_tokens"), profile.get("max_input_tokens") or context_window(target)
    )
