"""Where a model's context window is found."""

from langchain_governor._upstream.binding import binding_of
from langchain_governor._upstream.targets import target_of
from langchain_governor.models.catalog import context_window


def declared_window(model: object) -> int | None:
    """Return the window that a model's runtime or LangChain profile gives, without loading the catalog."""
    binding = binding_of(model)
    if binding is not None and binding.context_window:
        return binding.context_window
    # This is the whole window for some models and the input's share for others. Both are safe to fill.
    profile = getattr(model, "profile", None)
    window = profile.get("max_input_tokens") if isinstance(profile, dict) else None
    return window if isinstance(window, int) and window > 0 else None


def window_of(model: object) -> int | None:
    """Return a model's context window, or `None` if it is not known."""
    return declared_window(model) or context_window(target_of(model))
