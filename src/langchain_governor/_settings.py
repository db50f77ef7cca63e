"""The base of every settings class, and the checks of a function's keywords."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from langchain_governor.errors import ConfigurationError, suggest


def _keys_at(kind: Any, place: Sequence[int | str]) -> Iterator[str]:
    """Yield the field names of the model that lies at a place inside a type."""
    fields = getattr(kind, "model_fields", None)
    if fields is None:
        for inner in get_args(kind):
            yield from _keys_at(inner, place)
    elif not place:
        yield from fields
    elif place[0] in fields:
        yield from _keys_at(fields[place[0]].annotation, place[1:])
    else:  # An index or a key of the container that holds it.
        yield from _keys_at(kind, place[1:])


def describe(error: ValidationError, known: Collection[str], owner: type | None = None) -> str:
    """Word a validation error key by key, without the values, which may be secrets."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            keys = set(_keys_at(owner, problem["loc"][:-1])) or known
            problems.append(f"unknown keyword {key!r}. {suggest(problem['loc'][-1], keys)}")
        else:
            text = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)


@contextmanager
def _as_our_error(cls: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ConfigurationError(f"{cls.__name__}: {describe(error, cls.model_fields, cls)}") from None


class Settings(BaseModel):
    """A frozen model that rejects unknown keys and raises `ConfigurationError` for bad ones."""

    model_config: ClassVar[ConfigDict] = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    if not TYPE_CHECKING:  # Type checkers keep the signature that they derive from the fields.

        def __init__(self, /, **fields: Any) -> None:
            with _as_our_error(type(self)):
                super().__init__(**fields)

        # Nested use, and a `TypeAdapter`, stay with pydantic, which knows the full key path.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, *args: Any, **options: Any) -> Self:
            """Read a dict, or raise `ConfigurationError`."""
            with _as_our_error(cls):
                return super().model_validate(*args, **options)

        @classmethod
        def model_validate_json(cls, *args: Any, **options: Any) -> Self:
            """Read JSON, or raise `ConfigurationError`."""
            with _as_our_error(cls):
                return super().model_validate_json(*args, **options)

        @classmethod
        def model_validate_strings(cls, *args: Any, **options: Any) -> Self:
            """Read a dict of strings, or raise `ConfigurationError`."""
            with _as_our_error(cls):
                return super().model_validate_strings(*args, **options)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature, although its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def reject_unknown(function: Callable[..., Any], unknown: Mapping[str, object], name: str = "") -> None:
    """Raise for the first keyword that `function` collected in its `**unknown`, under its `name`."""
    for keyword in unknown:
        parameters = signature_of(function).parameters.values()
        known = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]
        raise ConfigurationError(
            f"{name or function.__qualname__.removesuffix('.__init__')}: unknown keyword {keyword!r}. "
            f"{suggest(keyword, known)}"
        )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is one of the words that the option `name` takes."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigurationError(f"{name}={value!r} is not valid. {suggest(value, choices)}")
