"""Conversations that OpenAI or Gemini keeps, where a request sends what is new and is billed for all."""

from langchain_core.messages import BaseMessage

from langchain_governor._upstream.per_model import Params


def continues(params: Params, fields: Params) -> str | bool:
    """Return the id of the reply that a call continues, or whether it continues the latest stored one.

    Gemini's package does the latter only for a history that is unchanged, and so is all in the messages.
    """
    named = params.get("previous_response_id") or params.get("previous_interaction_id")
    return str(named) if named else bool(fields.get("use_previous_response_id"))


def is_stored(message: BaseMessage) -> bool:
    """Say whether a message is a reply that a later call can continue."""
    metadata = message.response_metadata
    return str(metadata.get("id")).startswith("resp_") or metadata.get("stored") is True


def unstored(message: BaseMessage) -> BaseMessage:
    """Return a message that is sent itself, and does not stand for the history before it."""
    if not is_stored(message):
        return message
    kept = {key: value for key, value in message.response_metadata.items() if key != "id"}
    return message.model_copy(update={"response_metadata": kept})
