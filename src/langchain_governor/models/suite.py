"""A named set of profiles."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, JsonValue, model_validator

from langchain_governor._settings import Settings
from langchain_governor.errors import suggest
from langchain_governor.models.profile import ChatModelProfile

_NAME_A_PROFILE = ("cheaper", "larger")


class ModelSuite(Settings):
    """A named set of profiles, as data.

    Attributes:
        name: The suite's name, which events give as their profile version.
        profiles: The profiles, by key.
        defaults: What applies when nothing more is said. A role with a profile's key, such as
            `{"default": "writer"}`, is another name for that profile. A field of `ChatModelProfile` with a
            value, such as `{"temperature": 0}`, goes to each profile that leaves it unset.
    """

    name: str = Field(min_length=1)
    profiles: Mapping[str, ChatModelProfile] = Field(min_length=1)
    defaults: Mapping[str, JsonValue] = Field(default_factory=dict)

    @property
    def roles(self) -> dict[str, str]:
        """The defaults that name a profile."""
        return {
            role: key
            for role, key in self.defaults.items()
            if isinstance(key, str) and key in self.profiles and role not in _NAME_A_PROFILE
        }

    def filled_profiles(self) -> dict[str, ChatModelProfile]:
        """Return the profiles with the defaults filled in."""
        roles = self.roles
        shared = {name: value for name, value in self.defaults.items() if name not in roles}
        if not shared:
            return dict(self.profiles)
        return {key: _filled(key, profile, shared) for key, profile in self.profiles.items()}

    @model_validator(mode="after")
    def _check_defaults(self) -> Self:
        fields, roles = ChatModelProfile.model_fields, self.roles
        for name, value in self.defaults.items():
            if name in roles or name in fields:
                continue
            if isinstance(value, str):
                raise ValueError(f"defaults.{name}: no profile has that key. {suggest(value, self.profiles)}")
            raise ValueError(f"defaults.{name}: not a field of a profile. {suggest(name, fields)}")
        self.filled_profiles()
        return self


def _filled(key: str, profile: ChatModelProfile, shared: Mapping[str, JsonValue]) -> ChatModelProfile:
    fields = {name: value for name, value in profile if value not in (None, (), {})}
    for name, value in shared.items():
        if name == "fallbacks" and isinstance(value, list):  # No profile is its own way out.
            fields.setdefault(name, [] if key in value else value)
        elif name not in _NAME_A_PROFILE or value != key:
            fields.setdefault(name, value)
    return ChatModelProfile(**fields)
