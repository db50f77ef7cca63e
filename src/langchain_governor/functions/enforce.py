"""Has a model keep to a reply's schema by itself, where it can."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from langchain_governor._upstream.structured import rejected_reply, takes_format
from langchain_governor.functions.call_model import CallModel
from langchain_governor.functions.forms import Form


def format_settings(model: BaseChatModel, form: Form) -> dict[str, Any]:
    """Return the settings that give a model the form, if it takes one."""
    if isinstance(model, CallModel):
        return {} if form.response_format is None else {"response_format": form.response_format}
    if form.schema and form.schema.get("properties") and takes_format(model):
        wrapped = {"type": "json_schema", "json_schema": {"name": "reply", "schema": form.schema}}
        return {"response_format": wrapped}
    return {}


def reply_behind(error: Exception, model: BaseChatModel, form: Form) -> AIMessage:
    """Return the reply that a provider's SDK raised over, to be asked for again; or raise the error."""
    enforced = not isinstance(model, CallModel) and format_settings(model, form)
    if enforced and (reply := rejected_reply(error, form.schema)):
        return reply
    raise error
