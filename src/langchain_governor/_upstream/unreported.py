"""The settings that some chat model classes send, but leave out of the parameters that they report."""

from collections.abc import Callable

from langchain_governor._upstream import bedrock, gemini
from langchain_governor._upstream.answers import starting_model
from langchain_governor._upstream.per_model import EMPTY, Params

_UNREPORTED = ("max_completion_tokens", "n", "reasoning_effort", "service_tier")


def _with_fields(params: Params, fields: Params, declared_cap: object) -> Params:
    given = {name: value for name, value in params.items() if value is not None}
    return {name: fields.get(name) for name in _UNREPORTED} | (fields.get("model_kwargs") or {}) | given


def _ollama(params: Params, fields: Params, declared_cap: object) -> Params:
    options = params.get("options")  # A call's options replace all of the model's.
    return {**params, "max_tokens": (fields if options is None else options).get("num_predict")}


def _vertex(params: Params, fields: Params, declared_cap: object) -> Params:
    return {**params, "n": params.get("n") or params.get("candidate_count")}


# By a call's `_type`. Each returns its settings under the names that OpenAI and Anthropic use.
READERS: dict[object, Callable[[Params, Params, object], Params]] = {
    gemini.TYPE: gemini.in_usual_names,
    bedrock.CONVERSE: bedrock.in_usual_names,
    bedrock.INVOKE: bedrock.in_usual_names,
    "chat-ollama": _ollama,
    "groq-chat": _with_fields,
    "litellm-chat": _with_fields,
    "openrouter-chat": _with_fields,
    "vertexai": _vertex,
}


def fields_of(serialized: Params | None, params: Params) -> Params:
    """Return the constructor fields of the model that is starting. Not every class gives a callback them."""
    if fields := (serialized or EMPTY).get("kwargs"):
        return fields  # type: ignore[no-any-return]
    model = starting_model() if params.get("_type") in READERS else None
    return EMPTY if model is None else vars(model)
