"""What a refusal does to the run: raise, end it or interrupt it, and leave a history that providers accept.

The outermost agent with an `AccountingMiddleware` decides. A refusal from beneath it ends that agent's
current task with the messages that close the step, and its next model step then raises or ends the run.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command, Interrupt

from langchain_governor._io import IO
from langchain_governor._upstream.errors import refusal_error, unwind_error
from langchain_governor._upstream.graph import loop_of, task_of
from langchain_governor._upstream.interrupts import pause, take_answer
from langchain_governor.engine.frames import Account, Frame
from langchain_governor.engine.labels import Place
from langchain_governor.engine.run import new_id
from langchain_governor.limits.amounts import from_count
from langchain_governor.limits.demand import Demand
from langchain_governor.limits.verdict import Refusal
from langchain_governor.models.money import plain
from langchain_governor.usage.hold import Hold
from langchain_governor.usage.ledger import Ledger

_STOP_REASONS = {"budget": "budget_exceeded", "rate": "rate_limit_exceeded"}


@dataclass(slots=True)
class Stop:
    """A refusal that has ended a task of the governing agent, and must now end its run."""

    refusal: Refusal
    final: AIMessage
    delivered: bool = False

    @property
    def update(self) -> dict[str, Any]:
        """The state that a model step writes, besides `final`, to end the run."""
        return {"stop_reason": _STOP_REASONS[self.refusal.kind], "jump_to": "end"}


def _governor(place: Place) -> Frame | None:
    governor = place.frame.governor if place.frame else None
    return None if governor is None or governor.invocation.finished else governor


def _payload(refusal: Refusal, max_grant: Decimal, cut_at: int) -> dict[str, Any]:
    """Describe a refusal in JSON's types. Dollars are decimal strings."""
    amounts = {"limit": refusal.limit, "spent": refusal.spent, "held": refusal.held, "needed": refusal.needed}
    return {
        "type": _STOP_REASONS[refusal.kind],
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


def _asked(place: Place, frame: Frame) -> list[Interrupt]:
    """Return what the task that makes a call was last interrupted with."""
    return frame.invocation.pending_interrupts(task_of(place.task)[1])


def _is_ours(asked: Interrupt) -> bool:
    return isinstance(asked.value, dict) and asked.value.get("type") in _STOP_REASONS.values()


def _tasks_around(place: Place) -> Iterator[tuple[Frame, str]]:
    """Give each graph that a call is made beneath, innermost first, with the namespace of its task."""
    task, frame = place.task, place.frame
    while frame is not None:
        yield frame, task
        task, frame = str(frame.invocation.metadata.get("langgraph_checkpoint_ns", "")), frame.parent


def _pause(place: Place, frame: Frame, payload: dict[str, Any]) -> NoReturn:
    for outer, task in _tasks_around(place):
        if outer.replay:
            outer.replay.save(task)
    asked, fresh = _asked(place, frame), frame.root.invocation.resume_values()
    pause(place.config, payload, fresh if asked and not any(map(_is_ours, asked)) else ())


def _unanswered(messages: list[BaseMessage]) -> list[ToolCall]:
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            return [call for call in calls if call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []


def stop(refusal: Refusal, place: Place, cut_at: int = 0, again: int = 0) -> NoReturn:
    """Raise whatever makes a refusal take the effect that `exit_behavior` asks for.

    Args:
        refusal: The refusal.
        place: Where the refused call was made.
        cut_at: The lowered cap that cut the call's reply short, if that is why it is stopped.
        again: What the call's task has spent on that limit. A resumed task starts over, and holds it again.
    """
    governor = _governor(place)
    if governor is None or (policy := governor.policy) is None:
        raise refusal_error(refusal)
    # A missing price is the developer's to fix, so it is never shown as a reply or a question.
    behavior = "error" if refusal.reason == "unpriced" else policy.exit_behavior
    if behavior == "interrupt" and place.frame and loop_of(place.config):
        to_resume = replace(refusal, needed=refusal.needed + from_count(again, refusal.unit))
        _pause(place, place.frame, _payload(to_resume, policy.max_grant, cut_at))

    agent, task = governor.invocation, dict(_tasks_around(place))[governor]
    node, task_id = task_of(task)
    calls = agent.tool_calls(task_id) if node == "tools" else _unanswered(agent.messages())
    if behavior != "end" and not calls:
        raise refusal_error(refusal)

    text = f"Stopped: {'a rate limit' if refusal.kind == 'rate' else 'the budget'} allows no further calls."
    details = {"governor_stop": _payload(refusal, policy.max_grant, cut_at)}
    ending = Stop(refusal, AIMessage(text, id=new_id(), response_metadata=details))
    messages: list[BaseMessage] = [
        ToolMessage(text, id=new_id(), tool_call_id=call["id"], name=call["name"], status="error")
        for call in calls
    ]
    update: dict[str, Any] = {"messages": messages}
    if behavior == "end" and node != "tools":
        messages.append(ending.final)
        update.update(ending.update if node == "model" else {"stop_reason": ending.update["stop_reason"]})
    governor.stops[str(messages[-1].id)] = ending
    skips_model = node == "tools" and any(agent.returns_direct(call["name"]) for call in calls)
    raise unwind_error(refusal, Command(graph=task, update=update, goto="model" if skips_model else ()))


def pending_stop(governor: Frame, messages: Sequence[BaseMessage]) -> Stop | None:
    """Return the stop that the agent's model step must deliver, or raise it.

    A refusal counts only if its message reached the history. A tool may have caught it and gone on.
    """
    ending = next((governor.stops[m.id] for m in reversed(messages) if m.id in governor.stops), None)
    if ending is None:
        return None
    # A second delivery means that the graph loops back to the model, which only an error can end.
    ends = governor.policy and governor.policy.exit_behavior == "end"
    if not ends or ending.refusal.reason == "unpriced" or ending.delivered:
        raise refusal_error(ending.refusal)
    ending.delivered = True
    return ending


async def _asker(payload: dict[str, Any], ledgers: list[Ledger], demand: Demand, io: IO) -> Ledger | None:
    """Return the ledger whose limit a payload describes. Two recorders may each have one of that name."""
    named = [
        (ledger, status.limit)
        for ledger in dict.fromkeys(ledgers)
        for status in await ledger.status(demand.labels, io)
        if status.name == payload["name"]
    ]
    exact = (ledger for ledger, limit in named if limit == Decimal(payload["limit"]))
    return next(exact, named[0][0] if named else None)


async def _resume(
    ledger: Ledger, demand: Demand, place: Place, frame: Frame, policy: Account, io: IO
) -> None:
    """If a limit interrupted this task, apply the grant that it is resumed with, once.

    The interrupt may be a subagent's. The task starts over, and needs the grant for a call that comes first.
    """
    fresh = frame.root.invocation.resume_values()
    if not fresh or (place.task, ledger) in frame.answered:
        return
    by_id, ours = fresh[0] if isinstance(fresh[0], dict) else {}, list(filter(_is_ours, _asked(place, frame)))
    if not ours or not loop_of(place.config):
        return
    asked = next((each for each in ours if each.id in by_id), ours[0])
    payload = asked.value
    if await _asker(payload, [ledger, *frame.tool_prices], demand, io) is not ledger:
        return
    answered_above = any((task, ledger) in outer.answered for outer, task in _tasks_around(place))
    frame.answered.add((place.task, ledger))
    answer = by_id.get(asked.id, take_answer(place.config, fresh))
    if answer is None and not answered_above:  # Only other tasks were answered.
        _pause(place, frame, payload)
    amount = answer.get("grant") if isinstance(answer, dict) and asked.id not in frame.root.granted else None
    frame.root.granted.add(asked.id)
    if amount and policy.max_grant and payload["type"] == _STOP_REASONS["budget"]:
        await ledger.grant(payload["name"], amount, payload["labels"], io, at_most=policy.max_grant)
    # The cap that cut the reply short would do so again.
    demand.min_output = min(demand.output_cap, max(demand.min_output, payload["cut_at_tokens"] + 1))


async def admit(ledger: Ledger, demand: Demand, place: Place, io: IO, swapped: Hold | None = None) -> Hold:
    """Hold a demand against the limits, in place of `swapped` if that is given, or stop the call."""
    tally = None
    if ledger.limited:
        place.run.ledgers.add(ledger)
        frame = place.frame
        if frame and frame.policy and frame.policy.exit_behavior == "interrupt":
            await _resume(ledger, demand, place, frame, frame.policy, io)
            tally = frame.spent.setdefault((place.task, ledger), Counter())
    verdict = await ledger.hold(demand, io, swapped)
    if isinstance(verdict, Refusal):
        stop(verdict, place, again=tally[verdict.name] if tally and verdict.kind == "budget" else 0)
    verdict.tally = tally
    return verdict
