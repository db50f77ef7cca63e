"""How each provider writes tool schemas and tool calls into the prompt that it bills."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

# References can nest or repeat without end. Past these, a schema is counted as its JSON.
_MAX_DEPTH = 32
_MAX_FIELDS = 20_000
_SCALARS = {"integer": "number", "number": "number", "string": "string", "boolean": "boolean", "null": "null"}
_STRUCTURE = {
    "type", "properties", "required", "items", "anyOf", "oneOf", "allOf", "enum", "const", "description",
    "title", "default", "examples", "additionalProperties", "$defs", "definitions", "$ref", "$schema",
}  # fmt: skip
_UNWRITTEN = {"additionalProperties", "$defs", "definitions", "$ref", "$schema"}
_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


class Function(NamedTuple):
    """A tool's declaration."""

    name: str
    description: str
    parameters: Mapping[str, Any]


class Style(NamedTuple):
    """One provider's way of writing tools.

    Attributes:
        declare: Gives a declaration's text and its number of schema keywords.
        call: Gives the text of a call, from its name and arguments.
    """

    declare: Callable[[Function], tuple[str, int]]
    call: Callable[[str, Mapping[str, Any]], str]


def to_json(value: object) -> str:
    """Return a value as LangChain sends it, or its `repr` if it has no JSON form."""
    if isinstance(value, str):
        return value
    try:
        return _encode(value)
    except TypeError, ValueError:
        return repr(value)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _options(schema: Mapping[str, Any]) -> list[Any]:
    return _list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"))


def _constraints(schema: Mapping[str, Any]) -> list[str]:
    return [f"{key}: {to_json(value)}" for key, value in schema.items() if key not in _STRUCTURE]


class _Walk:
    """Follows a schema's references, and notes when it cannot be written out in full."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._definitions = _mapping(root.get("$defs") or root.get("definitions"))
        self.fields = self.keywords = 0
        self.endless = False

    def enter(self, node: object, path: tuple[object, ...]) -> tuple[Mapping[str, Any], tuple[object, ...]]:
        schema = _mapping(node)
        reference = schema.get("$ref")
        self.fields += 1
        if (
            reference == "#"
            or (reference and reference in path)
            or len(path) > _MAX_DEPTH
            or self.fields > _MAX_FIELDS
        ):
            self.endless = True
            return {}, path
        if reference:
            schema = {**_mapping(self._definitions.get(str(reference).rpartition("/")[2])), **schema}
        return schema, (*path, reference)

    def typescript(self, node: object, path: tuple[object, ...] = ()) -> str:
        schema, path = self.enter(node, path)
        if values := _list(schema.get("enum")) or ([schema["const"]] if "const" in schema else []):
            return " | ".join(f'"{value}"' if isinstance(value, str) else to_json(value) for value in values)
        if options := _options(schema):
            return " | ".join(self.typescript(option, path) for option in options)
        if properties := _mapping(schema.get("properties")):
            required = _list(schema.get("required"))
            lines = [
                self._property(name, name in required, inner, path) for name, inner in properties.items()
            ]
            if any("//" in line for line in lines):
                return "{\n" + "".join(lines) + "}"
            return "{ " + ", ".join(line.removesuffix(",\n") for line in lines) + " }"
        kinds = [str(kind).lower() for kind in _list(schema.get("type")) or [schema.get("type")]]
        return " | ".join(
            f"{self.typescript(schema.get('items'), path)}[]"
            if kind == "array"
            else _SCALARS.get(kind, "object")
            for kind in kinds
        )

    def _property(self, name: str, required: bool, node: object, path: tuple[object, ...]) -> str:
        schema = _mapping(node)
        above = _comment(schema.get("description")) + _comment(", ".join(_constraints(schema)))
        default = f" // default: {to_json(schema['default'])}" if schema.get("default") is not None else ""
        return f"{above}{name}{'' if required else '?'}: {self.typescript(node, path)},{default}\n"

    def words(self, node: object, path: tuple[object, ...] = ()) -> Iterator[str]:
        schema, path = self.enter(node, path)
        self.keywords += len(schema.keys() - _UNWRITTEN)
        yield str(schema.get("description") or "")
        yield from map(to_json, _list(schema.get("enum")))
        yield from _constraints(schema)
        yield from map(str, _list(schema.get("required")))
        for name, inner in _mapping(schema.get("properties")).items():
            yield str(name)
            yield from self.words(inner, path)
        for inner in _options(schema) or ([schema["items"]] if schema.get("items") else []):
            yield from self.words(inner, path)


def _comment(text: object) -> str:
    return "".join(f"// {line.strip()}\n" for line in str(text or "").splitlines() if line.strip())


def _as_typescript(function: Function) -> tuple[str, int]:
    name, description, parameters = function
    walk = _Walk(parameters)
    takes_any = parameters.get("properties") or parameters.get("$ref") or _options(parameters)
    argument = (
        f"_: {_comment(parameters.get('description'))}{walk.typescript(parameters)}" if takes_any else ""
    )
    return f"{_comment(description)}type {name} = ({argument}) => any;\n\n", 0


def _as_json(function: Function) -> tuple[str, int]:
    return to_json(function._asdict()), 0


def _as_words(function: Function) -> tuple[str, int]:
    walk = _Walk(function.parameters)
    words = [function.name, function.description, *walk.words(function.parameters)]
    if walk.endless:
        words.append(to_json(function.parameters))
    return " ".join(filter(None, words)), max(0, walk.keywords - 2)  # Every tool has `type` and `properties`.


def _call_as_json(name: str, arguments: Mapping[str, Any]) -> str:
    # The name is written twice: in the call, and as the author of the result.
    return f"{name} {name} {to_json(arguments)}"


def _call_as_words(name: str, arguments: Mapping[str, Any]) -> str:
    return " ".join([name, *(f"{key} {to_json(value)}" for key, value in arguments.items())])


TYPESCRIPT = Style(_as_typescript, _call_as_json)
JSON = Style(_as_json, _call_as_json)
CLAUDE = Style(_as_json, _call_as_words)
GEMINI = Style(_as_words, lambda name, arguments: f"{name} {_call_as_words(name, arguments)}")
