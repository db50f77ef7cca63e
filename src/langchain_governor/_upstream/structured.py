"""Takes apart the chain that `with_structured_output(include_raw=True)` builds, and reads its failures."""

import json
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from pydantic import ValidationError

from langchain_governor._upstream.targets import target_of
from langchain_governor._upstream.usage import read_result


class Parts(NamedTuple):
    """A structured chain, with its model call apart so that the call's output cap can be lowered.

    Attributes:
        settings: The keywords of the model call, or `None` if the chain has an unknown shape.
        rest: Parses `{"raw": reply}`, or raises. With no settings, it is the whole chain.
    """

    settings: dict[str, Any] | None
    rest: Runnable[Any, Any]


def take_apart(chain: Any, model: BaseChatModel) -> Parts:
    """Split the chain `{"raw": model.bind(...)} | assign(parsed=parser).with_fallbacks(...)`."""
    try:
        opening, closing = chain.steps
        call, parser = opening.steps__["raw"], closing.runnable.mapper.steps__["parsed"]
    except AttributeError, KeyError, ValueError:
        return Parts(None, chain)
    # With thinking on, Anthropic adds a step that raises if no tool was called. We ask again instead.
    call = call.first if isinstance(call, RunnableSequence) else call
    if isinstance(call, RunnableBinding) and call.bound is model:
        return Parts(dict(call.kwargs), parser)
    return Parts(None, chain)


def unquoted(model: BaseChatModel, settings: dict[str, Any]) -> dict[str, Any]:
    """Return a call's keywords, with streaming off where a stream would put the reply in a warning.

    On Chat Completions with a class as the format, `langchain-openai` dumps the SDK's parsed chunk, and
    pydantic warns of the object in it by quoting it.
    """
    quotes = (
        isinstance(settings.get("response_format"), type)
        and any(cls.__name__ == "BaseChatOpenAI" for cls in type(model).__mro__)
        and not (getattr(model, "use_responses_api", None) or target_of(model, settings).responses_api)
    )
    return settings | {"stream": False} if quotes else settings


def takes_format(model: BaseChatModel) -> bool:
    """Say whether a model takes OpenAI's `response_format`. `ChatBedrock` would send it on as it is."""
    return bool(
        (model.profile or {}).get("structured_output") and getattr(model, "beta_use_converse_api", True)
    )


def was_cut_short(reply: AIMessage) -> bool:
    """Return whether the output cap ended the reply. LangChain's parsers would complete its JSON."""
    return read_result(LLMResult(generations=[[ChatGeneration(message=reply)]])).truncated


def rejected_reply(error: Exception, schema: Any) -> AIMessage | None:
    """Return the reply behind an error from OpenAI's SDK, which parses it even with `include_raw`."""
    if type(error).__name__ == "LengthFinishReasonError":
        text = error.completion.choices[0].message.content  # type: ignore[attr-defined]
        return AIMessage(text or "", response_metadata={"finish_reason": "length"})
    if not isinstance(error, ValidationError):
        return None
    response = getattr(error, "response", None)
    if (
        response is None
    ):  # In a stream the SDK keeps nothing, and only the title tells this from bad settings.
        title = getattr(schema, "model_config", {}).get("title") or getattr(schema, "__name__", None)
        return AIMessage("") if error.title == title else None
    body = json.loads(response.text)
    if "choices" in body:
        return AIMessage(body["choices"][0]["message"].get("content") or "")
    parts = [part for item in body.get("output", ()) for part in item.get("content") or ()]
    cut = {"incomplete_details": body.get("incomplete_details")}
    return AIMessage("".join(part.get("text", "") for part in parts), response_metadata=cut)
