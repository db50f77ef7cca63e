"""Renders the call tree as messages. A node is rendered once, and a prompt only grows at its end."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_governor._io import IO
from langchain_governor._upstream.messages import pin
from langchain_governor.functions.frames import Frame
from langchain_governor.functions.node import Node
from langchain_governor.functions.values import as_text, clip, encodable

BRIEF_ARGUMENT = 500
_LEAST_NODE_TOKENS = 8


def _human(*lines: str) -> HumanMessage:
    return HumanMessage(encodable("\n".join(lines)))


def reply_message(text: str) -> AIMessage:
    """Return an earlier reply as a message. Providers reject an empty one."""
    return AIMessage(encodable(text) if text.strip() else "(no reply)")


def _arguments(arguments: Mapping[str, Any], length: int | None = None) -> list[str]:
    texts = ((name, as_text(value)) for name, value in arguments.items())
    return [f"<{name}>{clip(text, length) if length else text}</{name}>" for name, text in texts]


def _outcome(node: Node) -> str:
    return f"returned:\n{as_text(node.output)}" if node.status == "ok" else f"raised {node.error}"


def _render(node: Node) -> list[BaseMessage]:
    if node.is_user():
        return [_human("Earlier, the user was asked:", node.input, "The answer was:", node.output)]
    if node.is_llm():
        reply = [reply_message(node.output)] if node.status == "ok" else []
        return [_human(node.input), *render_all(node.children), *reply]
    if node.expose == "llm":
        return render_all([child for child in node.children if child.is_llm()])
    called = [f"Earlier, the function `{node.name}` was called{' with:' if node.input else '.'}"]
    called += _arguments(node.input)
    if not node.children:
        return [_human(*called, f"It {_outcome(node)}")]
    return [_human(*called), *render_all(node.children), _human(f"Then `{node.name}` {_outcome(node)}")]


def render_all(nodes: list[Node]) -> list[BaseMessage]:
    """Return the messages that show finished calls to a later one."""
    messages: list[BaseMessage] = []
    for node in nodes:
        if node.rendered is None:
            node.rendered = _render(node)
        messages += node.rendered
    return messages


def _opening(frame: Frame, brief: bool) -> BaseMessage:
    """Return the message that introduces a running function. Trimming never drops it."""
    frame.opening = frame.opening or {}
    if brief not in frame.opening:
        lines = [f"Now running the function `{frame.node.name}`."]
        if frame.definition and frame.definition.instructions:
            lines += ["Its instructions:", frame.definition.instructions]
        if frame.node.input:
            lines += ["Its arguments:", *_arguments(frame.node.input, BRIEF_ARGUMENT if brief else None)]
        frame.opening[brief] = pin(_human(*lines))
    message: BaseMessage = frame.opening[brief]
    return message


class View:
    """What one model call sees of the tree: runs of finished calls, and the running functions between them.

    Attributes:
        function: The frame of the function that makes the call, if any does.
        system: That function's system prompt.
    """

    def __init__(self, exchange: Frame, input_limit: int | None) -> None:
        self._exchange = exchange
        self._too_many = None if input_limit is None else input_limit // _LEAST_NODE_TOKENS + 1
        self.function = next((link for link in exchange.chain() if link.definition), None)
        self.system = self.function.definition.system if self.function and self.function.definition else None
        self._parts: list[Frame | list[Node]] = []  # From the nearest out.

    def _latest(self, nodes: list[Node], end: int, count: int | None) -> list[Node]:
        start = 0 if count is None else end - count
        if step := self._too_many:
            # What cannot possibly fit is not handed to the guard, so a call's cost does not grow with the
            # session. The edge moves in whole steps, to leave the prompt's prefix alone in between.
            start = max(start, (end // step - 1) * step)
        return nodes[max(0, start) : end]

    async def collect(self, io: IO) -> None:
        """Walk from the call to the session, for as far as the function's `render_range` reaches."""
        own = self.function
        definition = own.definition if own else None
        callers = room = definition.callers if definition else None
        outermost = below = self._exchange
        beyond = False  # Past the function itself, among its callers.
        while frame := below.parent:
            if beyond and frame.definition and callers is not None:
                if not callers:
                    return
                callers -= 1
            count = room if beyond else definition.subcalls if definition else None
            earlier = self._latest(frame.children, below.siblings, count)
            if beyond and room is not None:
                room -= len(earlier)
            if beyond and frame.node.expose == "hidden":
                self._parts.append([node for node in earlier if node.is_code()])
            else:
                self._parts += [earlier, frame] if frame.definition else [earlier]
            if frame.journal is outermost.journal:
                outermost = frame
            beyond = beyond or frame is own
            below = frame
        if outermost.journal and callers != 0 and room != 0:
            history = await outermost.journal.history(io)
            if outermost.history is None:
                outermost.history = len(history)
            self._parts.append(self._latest(history, outermost.history, room))

    def can_shorten(self, brevity: int) -> bool:
        """Whether this `brevity` gives a shorter prompt than the one below it."""
        frames = [part for part in self._parts if isinstance(part, Frame)]
        affected = [frame for frame in frames if (frame is self.function) == (brevity == 2)]
        return any(_opening(frame, True).content != _opening(frame, False).content for frame in affected)

    def messages(self, brevity: int) -> list[BaseMessage]:
        """Return the messages. `brevity` 1 shortens the callers' long arguments, and 2 the function's too."""
        messages: list[BaseMessage] = []
        for part in reversed(self._parts):
            if isinstance(part, Frame):
                messages.append(_opening(part, brevity > (part is self.function)))
            else:
                messages += render_all(part)
        return messages
