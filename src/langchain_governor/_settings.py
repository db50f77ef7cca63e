"""The base of every settings class, and the check of a constructor's keywords."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from langchain_governor.errors import ConfigurationError, suggest


def describe(error: ValidationError, known: Collection[str]) -> str:
    """Word a validation error key by key, without the values, which may be secrets."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown keyword {key!r}. {suggest(problem['loc'][-1], known)}")
        else:
            text = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)


class Settings(BaseModel):
    """A frozen model that rejects unknown keys and raises `ConfigurationError` for bad ones."""

    model_config: ClassVar[ConfigDict] = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    if not TYPE_CHECKING:  # Type checkers keep the signature that they derive from the fields.

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                cls = type(self)
                raise ConfigurationError(f"{cls.__name__}: {describe(error, cls.model_fields)}") from None

        # Nested and `model_validate` use stays with pydantic, which knows the full key path.
        __init__.__pydantic_base_init__ = True


def reject_unknown(function: Callable[..., Any], unknown: Mapping[str, object]) -> None:
    """Raise for the first keyword that `function` collected in its `**unknown`."""
    for keyword in unknown:
        parameters = inspect.signature(function).parameters.values()
        known = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]
        raise ConfigurationError(
            f"{function.__qualname__.removesuffix('.__init__')}: unknown keyword {keyword!r}. "
            f"{suggest(keyword, known)}"
        )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is one of the words that the option `name` takes."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigurationError(f"{name}={value!r} is not valid. {suggest(value, choices)}")
