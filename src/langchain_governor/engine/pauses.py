"""Pauses a run at a refusal, and applies the grant that it is resumed with.

LangGraph starts a resumed task over, and every task around it. A graph with no checkpointer, or with
its own thread, starts over whole, so what is known of its calls is kept with the nearest task that resumes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NoReturn

from langgraph.types import Interrupt

from langchain_governor._io import IO
from langchain_governor._upstream.graph import loop_of, task_of
from langchain_governor._upstream.interrupts import pause, take_answer
from langchain_governor.engine.frames import Frame
from langchain_governor.engine.labels import Place
from langchain_governor.limits.amounts import from_count
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.verdict import Refusal
from langchain_governor.models.money import plain
from langchain_governor.usage.ledger import Ledger

STOP_REASONS = {"budget": "budget_exceeded", "rate": "rate_limit_exceeded"}


def payload_of(refusal: Refusal, max_grant: Decimal, cut_at: int) -> dict[str, Any]:
    """Describe a refusal in JSON's types. Dollars are decimal strings."""
    amounts = {"limit": refusal.limit, "spent": refusal.spent, "held": refusal.held, "needed": refusal.needed}
    return {
        "type": STOP_REASONS[refusal.kind],
        "name": refusal.name,
        "unit": refusal.unit,
        **{key: plain(value) if isinstance(value, Decimal) else value for key, value in amounts.items()},
        "resets_at": refusal.resets_at.isoformat() if refusal.resets_at else None,
        "retry_after": refusal.retry_after,
        "reason": refusal.reason,
        "labels": dict(refusal.labels),
        "message": refusal.message,
        "max_grant": plain(max_grant),
        "cut_at_tokens": cut_at,
    }


def tally_at(place: Place, frame: Frame, ledger: Ledger) -> Counter[str]:
    """Return what a call's task has spent on each limit of a ledger."""
    owner, task = frame.resumed_at(place.task)
    return owner.spent.setdefault((task, ledger), Counter())


def pause_for(refusal: Refusal, ledger: Ledger, place: Place, frame: Frame, cut_at: int) -> None:
    """Interrupt the run. It asks for room to hold again the calls that its tasks have made.

    Outside any agent, it returns unless an agent has paused this task before.
    """
    if (max_grant := _max_grant(frame, _asked(place, frame))) is None:
        return
    tallies = (outer.spent.get((task, ledger), Counter()) for outer, task in frame.tasks_around(place.task))
    again = sum(tally[refusal.name] for tally in tallies) if refusal.kind == "budget" else 0
    refusal = replace(refusal, needed=refusal.needed + from_count(again, refusal.unit))
    _pause(place, frame, payload_of(refusal, max_grant, cut_at) | {"recorder": _position(ledger, frame)})


def _max_grant(frame: Frame, asked: Sequence[Interrupt]) -> Decimal | None:
    """Return the policy's, or else that of the agent which paused the task from inside."""
    if frame.policy:
        return frame.policy.max_grant
    return next((Decimal(each.value["max_grant"]) for each in asked if _is_ours(each)), None)


def _position(ledger: Ledger, frame: Frame) -> int:
    """Name a ledger in a way that another process knows: by its place among the agents', outermost first."""
    return list(frame.tool_prices).index(ledger) if ledger in frame.tool_prices else -1


def _asked(place: Place, frame: Frame) -> list[Interrupt]:
    """Return what the task that makes a call was last interrupted with."""
    owner, task = frame.resumed_at(place.task)
    return owner.invocation.pending_interrupts(task_of(task)[1])


def _is_ours(asked: Interrupt) -> bool:
    return isinstance(asked.value, dict) and "cut_at_tokens" in asked.value


def _is_about(payload: dict[str, Any], ledger: Ledger, frame: Frame) -> bool:
    """Return whether a payload describes a limit of this ledger. Another may have one of the same name."""
    position = _position(ledger, frame)
    same_place = frame.policy is None or payload.get("recorder", position) == position
    return same_place and ledger.has_rule(payload["name"])


def _pause(place: Place, frame: Frame, payload: dict[str, Any], again: Sequence[Interrupt] = ()) -> NoReturn:
    for outer, task in frame.tasks_around(place.task):
        if outer.replay:
            outer.replay.save(task)
        if outer.cut_off:
            outer.invocation.pass_interrupts_on()
    asked, fresh = _asked(place, frame), frame.root.invocation.resume_values()
    pause(place.config, payload, fresh if asked and not any(map(_is_ours, asked)) else (), again)


async def resume(ledger: Ledger, demand: Demand, place: Place, frame: Frame, io: IO) -> None:
    """If a ledger's limit interrupted this task, apply the grant that it is resumed with, once.

    The interrupt may be a subagent's. The task starts over, and needs the grant for a call that comes first.
    """
    fresh = frame.root.invocation.resume_values()
    owner, task = frame.resumed_at(place.task)
    if not fresh or (task, ledger) in owner.answered or not loop_of(place.config):
        return
    pending, by_id = _asked(place, frame), fresh[0] if isinstance(fresh[0], dict) else {}
    ours = [each for each in pending if _is_ours(each) and _is_about(each.value, ledger, frame)]
    if not ours:
        return
    answered_above = any((at, ledger) in outer.answered for outer, at in frame.tasks_around(place.task))
    asked = next((each for each in ours if each.id in by_id), ours[0])
    config = owner.invocation.config_of(task_of(task)[1]) if frame.cut_off else place.config
    payload, answer = asked.value, by_id.get(asked.id, take_answer(config, fresh))
    if answer is None and not answered_above:
        if any(each.id in by_id for each in pending):  # The task must go on, to a subagent's own question.
            return
        _pause(place, frame, payload, pending)  # Only other tasks were answered.
    owner.answered.add((task, ledger))
    amount = answer.get("grant") if isinstance(answer, dict) and asked.id not in frame.root.granted else None
    if amount and (max_grant := _max_grant(frame, [asked])) and payload["type"] == STOP_REASONS["budget"]:
        frame.root.granted.add(asked.id)
        await ledger.grant(payload["name"], amount, payload["labels"], io, at_most=max_grant)
    demand.ask_beyond(payload["cut_at_tokens"])
