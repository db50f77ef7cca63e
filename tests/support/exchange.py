"""A request to the loopback provider and a reply from it, whatever the wire format."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

# USD per million tokens.
RATES = {"input": "3", "output": "15", "cache_read": "0.30", "cache_write": "3.75"}
MAX_OUTPUT = 32_000  # What `fill` writes when the request has no cap.


@dataclass
class Reply:
    """What the provider answers. Counts are totals: cached input and reasoning are included."""

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[Any] = ()  # A name, (name, args) or {"name", "args", "id"}.
    input_tokens: int | None = None  # By default, `request.input_tokens`.
    output_tokens: int | None = None  # By default, one a word and ten a tool call.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    fill: bool = False  # Write all that the cap allows, one word a token.
    usage: bool = True  # False leaves the counts out of the answer. The call is still billed.
    model: str | None = None  # The served name, when it differs from the requested one.
    status: int = 200  # Any other answers with an error whose message is `text`, and bills nothing.
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None  # Sent as it is (JSON data, str or bytes), and not billed.
    drop: bool = False  # Close the connection with no answer.
    delay: float = 0
    gate: threading.Event | threading.Barrier | None = None  # Waited for before answering.
    on_chunk: Callable[[int], object] | None = None  # Called before each word of a stream; may block.
    truncated: bool = False  # Set by the provider when the cap cut the reply.

    @property
    def fresh_tokens(self):
        return self.input_tokens - self.cache_read_tokens - self.cache_write_tokens

    @property
    def cost(self):
        counts = (self.fresh_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens)
        return sum(Decimal(rate) * n for rate, n in zip(RATES.values(), counts, strict=True)) / 1_000_000


@dataclass
class Request:
    """One request as it arrived, with the parts that tests ask about read from `body`."""

    api: str  # "chat", "responses", "anthropic", "gemini", "embeddings" or "count".
    path: str
    headers: dict[str, str]  # With lower-case names.
    body: dict[str, Any]
    reply: Reply | None = None  # What was answered, with its counts filled in.

    @property
    def model(self):
        if self.path.startswith("/model/"):  # Bedrock
            return unquote(self.path.split("/")[2])
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def stream(self):
        return (
            bool(self.body.get("stream"))
            or ":streamGenerateContent" in self.path
            or self.path.endswith("-stream")
        )

    @property
    def key(self):
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("x-goog-api-key") or bearer or None

    @property
    def cap(self):
        """The output cap on the wire."""
        names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
        inner = {
            "generationConfig": "maxOutputTokens",
            "inferenceConfig": "maxTokens",
            "options": "num_predict",
        }
        caps = [
            *map(self.body.get, names),
            *(self.body.get(key, {}).get(name) for key, name in inner.items()),
        ]
        if self.body.get("max_completion_tokens") and self.body.get(
            "max_tokens"
        ):  # A server may obey either.
            return max(filter(None, caps))
        return next(filter(None, caps), None)

    @property
    def schemas(self):
        """Each offered tool's name, with the JSON Schema of its arguments."""
        tools = [
            one for tool in self.body.get("tools", ()) for one in tool.get("functionDeclarations", [tool])
        ]
        tools = [tool.get("function", tool) for tool in tools]
        return {
            tool.get("name") or tool.get("type") or next(iter(tool)): (
                tool.get("parameters") or tool.get("input_schema") or tool.get("parametersJsonSchema") or {}
            )
            for tool in tools
        }

    @property
    def tools(self):
        return list(self.schemas)

    @property
    def messages(self):
        """(role, text) pairs. Roles are "system", "user", "assistant" and "tool"."""
        body = self.body
        system = body.get("system") or body.get("instructions") or body.get("systemInstruction")
        items = body.get("messages") or body.get("input") or body.get("contents") or []
        items = [items] if isinstance(items, str) else items
        return ([("system", _text(system))] if system else []) + [(_role(m), _text(m)) for m in items]

    @property
    def system(self):
        return "\n".join(text for role, text in self.messages if role == "system")

    @property
    def text(self):
        """All the text of the request."""
        return "\n".join(text for _, text in self.messages)

    @property
    def turn(self):
        """How many replies of the model the history holds since the user last spoke."""
        roles = [role for role, _ in self.messages]
        since = roles[len(roles) - roles[::-1].index("user") :] if "user" in roles else roles
        return sum(
            a == "assistant" and b != "assistant" for a, b in zip(since, [*since[1:], None], strict=False)
        )

    @property
    def input_tokens(self):
        """One a word and three a message: never more than a real provider would bill."""
        return sum(len(text.split()) + 3 for _, text in self.messages)


def _text(node):
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return "".join(map(_text, node))
    if not isinstance(node, dict):
        return ""
    if "functionResponse" in node:
        return json.dumps(node["functionResponse"].get("response"))
    return "".join(_text(node.get(key)) for key in ("text", "content", "parts", "output"))


def _role(item):
    if not isinstance(item, dict):
        return "user"
    parts = item.get("content") or item.get("parts") or []
    parts = [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
    if item.get("type") == "function_call_output" or any(
        part.get("type") == "tool_result" or "functionResponse" in part for part in parts
    ):
        return "tool"
    role = item.get("role", "assistant")
    return {"model": "assistant", "developer": "system"}.get(role, role)


def plausible(request):
    """The default reply: "OK", or a value of the right shape where a schema or a tool is forced."""
    body = request.body
    config = body.get("generationConfig", {})
    formats = (
        body.get("response_format", {}).get("json_schema"),
        body.get("text", {}).get("format"),
        body.get("output_config", {}).get("format"),
        body.get("output_format"),
        {"schema": config.get("responseJsonSchema") or config.get("responseSchema")},
    )
    if schema := next((form["schema"] for form in formats if form and form.get("schema")), None):
        return Reply(json.dumps(_example(schema, schema)))
    choice = json.dumps(body.get("tool_choice") or body.get("toolConfig") or "")
    named = [name for name in request.tools if f'"{name}"' in choice]
    if request.tools and (named or any(word in choice for word in ('"required"', '"any"', '"ANY"'))):
        name = (named or request.tools)[-1]
        return Reply(tool_calls=[(name, _example(request.schemas[name], request.schemas[name]))])
    return Reply("OK")


def _example(schema, root):
    if "$ref" in schema:
        return _example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _example(options[0], root)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    kind = str(schema.get("type", "object")).lower()
    if kind == "object":
        return {name: _example(inner, root) for name, inner in schema.get("properties", {}).items()}
    if kind == "array":
        return [_example(schema.get("items", {}), root)]
    return {"integer": 1, "number": 1, "boolean": True, "null": None}.get(kind, "OK")
