"""The forms that a reply can be asked to take: free text, JSON of some shape, or one of several options."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from langchain_governor._io import IO
from langchain_governor._settings import describe as describe_problems
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.decorator import AgenticFunction, as_agentic, check_distinct, run_function
from langchain_governor.functions.definition import is_function
from langchain_governor.functions.errors import DecisionError, ReplyError
from langchain_governor.functions.parameters import json_schema
from langchain_governor.functions.values import as_text, describe, snapshot

if TYPE_CHECKING:
    from langchain_governor.functions.runtime import Choices, Runtime

_DECORATION = " \t\r\n\"'`*.!"


class WrongForm(Exception):
    """Says what is wrong with a reply, in words for the model."""


def unfenced(reply: str) -> str:
    """Return what is inside a reply's one code fence, which models add unasked; or the reply."""
    text = reply.strip()
    before, fence, rest = text.partition("```")
    if not fence or before.startswith(("{", "[", '"')):
        return text
    return re.sub(r"\A(?:json\b|[\w+-]*\r?\n)", "", rest.rpartition("```")[0], flags=re.IGNORECASE).strip()


def json_object(reply: str) -> dict[str, Any]:
    """Return the JSON object that a reply is, or an empty one."""
    try:
        data = json.loads(unfenced(reply))
    except ValueError, RecursionError:
        return {}
    return data if isinstance(data, dict) else {}


class Form:
    """Free text.

    Attributes:
        instruction: What to tell the model, after the content.
        response_format: What a `call=` function is given.
        schema: The JSON schema, for a provider that can enforce one.
    """

    instruction: str | None = None
    response_format: dict[str, Any] | None = None
    schema: dict[str, Any] | None = None
    error: type[ReplyError] = ReplyError

    def read(self, reply: str) -> Any:
        """Return what a reply means, or raise `WrongForm`."""
        return reply

    async def act(self, meaning: Any, runtime: Runtime, io: IO) -> Any:
        """Return the call's result, once the exchange is over."""
        return meaning


def _json_instruction(schema: Mapping[str, Any]) -> str:
    return f"Reply with JSON only, matching this JSON schema:\n{as_text(schema)}"


class _Typed(Form):
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.response_format = self.schema = json_schema(self._adapter)
        except PydanticUserError as error:
            raise ConfigurationError(
                f"response_format must be a pydantic model, another type with a JSON form, or a JSON schema, "
                f"not {describe(kind)}."
            ) from error
        self.instruction = _json_instruction(self.schema)

    def read(self, reply: str) -> Any:
        try:
            return self._adapter.validate_json(unfenced(reply))
        except ValidationError as error:
            raise WrongForm(describe_problems(error, (self.schema or {}).get("properties", ()))) from None


class _Schema(Form):
    def __init__(self, text: str) -> None:
        from jsonschema import Draft202012Validator, SchemaError
        from jsonschema.validators import validator_for
        from referencing import Registry

        self.response_format = schema = json.loads(text)
        if schema.get("type") == "json_schema":  # OpenAI's two wrappers.
            schema = schema.get("json_schema", schema).get("schema", schema)
        if schema.get("type") == "json_object":
            schema = {"type": "object"}
        validator = validator_for(schema, Draft202012Validator)
        try:
            validator.check_schema(schema)
        except SchemaError as error:
            raise ConfigurationError(f"response_format is not a valid JSON schema: {error.message}") from None
        self._validator = validator(schema, registry=Registry())  # An empty registry fetches no `$ref`.
        self.schema, self.instruction = schema, _json_instruction(schema)

    def read(self, reply: str) -> Any:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            data = json.loads(unfenced(reply))
            problem = best_match(self._validator.iter_errors(data))
        except (ValueError, RecursionError) as error:
            raise WrongForm(f"Invalid JSON: {error}") from None
        except Unresolvable as error:
            raise ConfigurationError(
                f"response_format refers to {error.ref!r}, which is not in it. Put that schema under $defs."
            ) from None
        if problem:
            raise WrongForm(
                f"{problem.json_path} breaks {problem.validator}: {as_text(problem.validator_value)}"
            )
        return data


def _name_of(option: Any) -> str:
    if is_function(option):
        return as_agentic(option).__name__
    if isinstance(option, Enum) and not isinstance(option.value, str):
        return option.name
    return as_text(snapshot(option))


class _Menu(Form):
    error = DecisionError

    def __init__(self, choices: Choices) -> None:
        if isinstance(choices, str | bytes) or not isinstance(choices, Iterable):
            raise ConfigurationError(f"The options must be a list or a dict, not {describe(choices)}.")
        pairs = choices.items() if isinstance(choices, Mapping) else ((option, option) for option in choices)
        named = [(_name_of(key), option) for key, option in pairs]
        if not named:
            raise ConfigurationError("There are no options to choose from. Give at least one.")
        check_distinct("options", (name for name, _ in named))
        self._options = dict(named)
        self._functions = {name: as_agentic(option) for name, option in named if is_function(option)}

        lines = ["Choose exactly one of these options:"]
        with_arguments = False
        for name in self._options:
            spec = self._functions[name].spec if name in self._functions else None
            lines.append(f"- {name}: {spec['description']}" if spec and spec["description"] else f"- {name}")
            if spec and spec["parameters"]["properties"]:
                lines.append(f"  Its arguments, as a JSON schema: {as_text(spec['parameters'])}")
                with_arguments = True
        lines.append(
            'Reply with JSON only: {"choice": "<the option>", "arguments": {<its arguments, if it has any>}}'
            if with_arguments
            else "Reply with that option only, exactly as it is written."
        )
        self.instruction = "\n".join(lines)

    def _match(self, text: str) -> str | None:
        if text in self._options:
            return text
        plain = text.removeprefix("- ").strip(_DECORATION).casefold()
        matches = [name for name in self._options if name.strip(_DECORATION).casefold() == plain]
        return matches[0] if plain and len(matches) == 1 else None

    def read(self, reply: str) -> Any:
        data = json_object(reply)
        name = self._match(as_text(data["choice"]) if "choice" in data else unfenced(reply))
        if name is None:
            raise WrongForm("It is not one of the options")
        if name not in self._functions:
            return self._options[name], None
        function = self._functions[name]
        try:
            return function, function.definition.parameters.validate(data.get("arguments") or {})
        except ConfigurationError as error:
            raise WrongForm(str(error)) from None

    async def act(self, meaning: tuple[AgenticFunction[..., Any], Any], runtime: Runtime, io: IO) -> Any:
        option, arguments = meaning
        return option if arguments is None else await run_function(option, arguments, runtime, io)


_TEXT = Form()
_typed: Callable[[Any], Form] = lru_cache(maxsize=256)(_Typed)
_schema: Callable[[str], Form] = lru_cache(maxsize=256)(_Schema)


def form_of(response_format: Any, choices: Choices | None) -> Form:
    """Return the form that `exec` was asked for."""
    if choices is not None:
        if response_format is not None:
            raise ConfigurationError(
                "Give choices or response_format, not both: each decides the reply's form."
            )
        return _Menu(choices)
    if response_format is None:
        return _TEXT
    if isinstance(response_format, Mapping):
        return _schema(as_text(snapshot(dict(response_format))))
    if isinstance(response_format, str | list | set):
        raise ConfigurationError(
            f"response_format must be a type or a JSON schema, not {describe(response_format)}. For any JSON "
            "object, pass dict."
        )
    try:
        hash(response_format)
    except TypeError:  # As `Annotated` is, with a dict in it.
        return _Typed(response_format)
    return _typed(response_format)
