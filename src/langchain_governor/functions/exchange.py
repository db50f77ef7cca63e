"""One `exec`: a node of the tree that shows the tree to the model and reads its reply."""

import copy
import logging
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from langchain_governor._io import IO
from langchain_governor._upstream.context_errors import ContextLimitError
from langchain_governor._upstream.messages import pin
from langchain_governor.engine.scope import cost_labels, one_run
from langchain_governor.errors import ConfigurationError
from langchain_governor.functions.attempts import Attempts
from langchain_governor.functions.forms import Form, WrongForm, form_of
from langchain_governor.functions.frames import Frame
from langchain_governor.functions.model import Model
from langchain_governor.functions.prompt import BRIEF_ARGUMENT, View, render_all, reply_message
from langchain_governor.functions.runtime import Choices, Content, Runtime, Tools
from langchain_governor.functions.values import clip, describe, encodable
from langchain_governor.models.event import UsageEvent

_log = logging.getLogger(__name__)

_MAX_PROBLEM = 1000


def _block(block: object) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": encodable(block)}
    if isinstance(block, Mapping) and isinstance(block.get("type"), str):
        if block["type"] != "text":
            return copy.deepcopy(dict(block))
        if isinstance(block.get("text"), str):
            return {**block, "text": encodable(block["text"])}
    raise ConfigurationError(
        "content must be a string, or a list of blocks such as {'type': 'text', 'text': '...'} and "
        f"{{'type': 'image', 'url': '...'}}. It has this in it: {clip(describe(block), 80)}"
    )


def _read_content(content: Content, form: Form) -> tuple[str, Any]:
    """Return the content as it is stored, which is text alone, and as it is sent."""
    if isinstance(content, str) and content.strip() and not form.instruction:
        return content, encodable(content)
    given = [_block(block) for block in (content if isinstance(content, list | tuple) else [content])]
    blocks = [block for block in given if block["type"] != "text" or block["text"].strip()]
    # Providers reject an empty message, and a function may have said everything in its docstring.
    blocks = blocks or [_block("Follow the instructions above.")]
    text = "\n".join(block["text"] if block["type"] == "text" else f"[{block['type']}]" for block in blocks)
    return text, [*blocks, _block(form.instruction)] if form.instruction else blocks


def _charge(frame: Frame, events: dict[str, UsageEvent]) -> None:
    """Put the ledger's figures on the node, and take them off the exchanges whose tools led here."""
    node, own = frame.node, list(events.values())
    for event in own:
        node.input_tokens += event.input_tokens
        node.output_tokens += event.output_tokens
    costs = [event.cost_usd for event in own if event.status != "refused"]
    node.cost_usd = None if None in costs else sum(filter(None, costs), Decimal(0))
    for link in frame.chain():
        if link.events and link is not frame:
            for event in own:
                link.events.pop(event.id, None)


async def _first_reply(
    model: Model,
    view: View,
    request: BaseMessage,
    tools: Sequence[Any],
    form: Form,
    attempts: Attempts,
    io: IO,
) -> list[BaseMessage]:
    """Send the prompt. If the running functions' arguments alone outgrow the window, send them shortened."""
    brevity = 0
    while True:
        try:
            return await model.converse(
                view.system, [*view.messages(brevity), request], tools, form, attempts, io
            )
        except ContextLimitError:
            brevity = next((level for level in (1, 2) if level > brevity and view.can_shorten(level)), 0)
            if not brevity or attempts.steps:
                raise
        if brevity == 2 and view.function:
            _log.warning(
                "The request of %s does not fit the window. Trying with each argument cut to %d characters.",
                view.function.node.name,
                BRIEF_ARGUMENT,
            )


async def _answer(
    model: Model, frame: Frame, sent: Any, tools: Sequence[Any], form: Form, retries: int | None, io: IO
) -> tuple[str, Any]:
    """Return the model's final reply, and what it means."""
    view, attempts = View(frame, await model.input_limit(io)), Attempts(frame, retries)
    await view.collect(io)
    with cost_labels(function=view.function and view.function.node.name):
        conversation = await _first_reply(model, view, pin(HumanMessage(sent)), tools, form, attempts, io)
        while True:
            reply = str(conversation[-1].text)
            try:
                return reply, form.read(reply)
            except WrongForm as wrong:
                problem = clip(str(wrong), _MAX_PROBLEM).rstrip(".")
            if not attempts.take():
                raise form.error(
                    f"The reply of {model.name} was not in the form asked for: {problem}. See the error's "
                    "`reply`; reword the prompt, or allow more attempts with exec(..., retries=).",
                    reply,
                )
            again = HumanMessage(encodable(f"That reply cannot be used. {problem}.\n{form.instruction}"))
            if conversation[-1].type == "ai":  # Otherwise a tool's result was returned directly.
                conversation[-1] = reply_message(reply)
            conversation = await model.converse(
                view.system, [*conversation, again], tools, form, attempts, io
            )


async def exchange(
    runtime: Runtime,
    model: Model,
    content: Content,
    response_format: Any,
    tools: Tools | None,
    choices: Choices | None,
    retries: int | None,
    io: IO,
) -> Any:
    """Do what `Runtime.exec` says."""
    Attempts.check(retries)
    if tools is not None and not isinstance(tools, list | tuple):
        raise ConfigurationError(
            f"tools must be a list of functions or LangChain tools, not {describe(tools)}."
        )
    form = form_of(response_format, choices)
    text, sent = _read_content(content, form)
    events: dict[str, UsageEvent] = {}

    with one_run():
        frame = Frame("llm", model.name, text, runtime)
        frame.events = events
        try:
            with one_run(lambda event: events.__setitem__(event.id, event)):
                reply, meaning = await _answer(model, frame, sent, tools or (), form, retries, io)
        except BaseException as error:
            _charge(frame, events)
            frame.finish(error=error)
            raise
        _charge(frame, events)
        frame.node.rendered = [HumanMessage(sent), *render_all(frame.node.children), reply_message(reply)]
        frame.finish(reply)
        return await form.act(meaning, runtime, io)
