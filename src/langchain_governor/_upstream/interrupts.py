"""An interrupt that can come anywhere in a task, beside the task's own.

LangGraph matches a task's answers to its `interrupt` calls by position. A refusal is not repeated when the
task is replayed, so its answer would go to the task's next question. These take no position.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt

from langchain_governor._upstream.errors import Pause
from langchain_governor._upstream.graph import in_task

_SCRATCHPAD = "__pregel_scratchpad"


def _among(value: object, values: Sequence[object]) -> bool:
    return any(value is other for other in values)


def pause(config: Any, value: object, unread: Sequence[object], again: Sequence[Interrupt] = ()) -> NoReturn:
    """Interrupt a task, keeping the answers that its own questions have had.

    Args:
        config: The task's config.
        value: The payload.
        unread: The values just resumed with, if they answer a question that the task may not have reached.
        again: Earlier interrupts to raise in place of a new one, so that they keep their ids.
    """
    configurable = config["configurable"]
    pad = configurable[_SCRATCHPAD]

    def unaddressed(consume: bool = False) -> Any:  # The checkpoint also keeps the last resume's value.
        return pad.get_null_resume(consume) if _among(pad.get_null_resume(False), unread) else None

    aside = replace(pad, interrupt_counter=count().__next__, get_null_resume=unaddressed)
    try:
        while True:  # Each answer that is read is saved again.
            in_task({**config, "configurable": {**configurable, _SCRATCHPAD: aside}}, interrupt, value)
    except GraphInterrupt as paused:
        raise Pause(tuple(again) or paused.args[0]) from None


def take_answer(config: Any, fresh: Sequence[object], *, own: bool) -> Any:
    """Remove and return the one of the `fresh` resume values that is addressed to a task, or `None`.

    Only for an interrupt of its `own` is a task given an answer by id. An earlier `True` would look the same.
    """
    pad = config["configurable"][_SCRATCHPAD]
    if _among(answer := pad.get_null_resume(False), fresh) and answer is not None:
        return pad.get_null_resume(True)
    return pad.resume.pop() if own and pad.resume and _among(pad.resume[-1], fresh) else None
