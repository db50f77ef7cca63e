"""What a profile's model lacks, found without building it: some packages go online as they build."""

from importlib.util import find_spec

from langchain_governor._upstream.credentials import key_in
from langchain_governor._upstream.package_names import package_of
from langchain_governor._upstream.providers_direct import DIRECT, uses_vertex, usual_key
from langchain_governor.errors import ConfigurationError
from langchain_governor.models.ids import CODEX
from langchain_governor.models.profile import ChatModelProfile


def missing_package(profile: ChatModelProfile) -> str | None:
    """Return how to install the provider's package, if it is not installed."""
    package = package_of(profile.provider)
    if find_spec(package) is not None:
        return None
    if direct := DIRECT.get(profile.provider):
        return f"pip install 'langchain-governor[{direct.extra}]'"
    return f"pip install {package.replace('_', '-')}"


def _on_vertex(profile: ChatModelProfile) -> bool:
    return profile.provider == "google" and uses_vertex(profile, dict(profile.model_kwargs), None)


def missing_key(profile: ChatModelProfile) -> str | None:
    """Return how to give the profile's key, if it is known to be missing.

    A provider outside `DIRECT` finds its own credentials, so only its `api_key_env` is checked.
    """
    try:
        if profile.api_key_env:
            key_in(profile.api_key_env, profile.model)
        elif profile.provider == CODEX:
            return "Set api_key_env to the variable that holds your OAuth token."
        elif profile.provider in DIRECT and not profile.base_url and not _on_vertex(profile):
            usual_key(profile, DIRECT[profile.provider])
    except ConfigurationError as error:
        return str(error).removeprefix(f"{profile.model} needs an API key. ")
    return None
