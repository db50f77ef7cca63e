"""Chooses which messages a request keeps.

The plan replays the history turn by turn, and cuts to a little under half of the room at each overflow. A
longer history replays the same cuts, so the prompt's prefix stays put between them with nothing stored.
"""

from bisect import bisect
from collections.abc import Collection, Sequence
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

from langchain_governor.context.meter import Role

# Of the room that pinned messages leave: how much is filled after a cut, and how much a turn that cannot
# fit whole is shortened to.
_KEEP = 0.45
_SHORTENED = 0.5
# Earlier turns that stay beside a shortened one, so that one huge result doesn't erase all the work.
_KEEP_BESIDE_SHORTENED = 0.75
# The least that a shortened result needs, to say that it was cut.
_SHORTEST = 48


class Plan(NamedTuple):
    """The indexes of the messages to send, and the tokens allowed to each result that must be shortened."""

    kept: list[int]
    allowances: dict[int, float]


def _turn_starts(roles: Sequence[Role], resuming: Collection[int]) -> list[int]:
    """A turn is one message, or an assistant's message with everything up to its last tool result."""
    starts: list[int] = []
    caller = -1
    for index, role in enumerate(roles):
        if (role == "tool" or index in resuming) and starts:
            while starts[-1] > caller >= 0:
                starts.pop()
        else:
            starts.append(index)
            caller = index if role == "assistant" else caller
    return starts


def _share(sizes: dict[int, float], room: float) -> dict[int, float]:
    """Give the results that are too large equal shares of what the small ones leave."""
    allowances: dict[int, float] = {}
    for done, index in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = max(_SHORTEST, room / (len(sizes) - done))
        if sizes[index] > share:
            allowances[index] = share
        room -= min(sizes[index], share)
    return allowances


def plan_trim(
    roles: Sequence[Role],
    sizes: Sequence[float],
    pinned: Collection[int],
    room: float,
    resuming: Collection[int],
    summary: int | None,
) -> Plan:
    """Plan a request of at most `room` tokens, or the smallest there is if none fits.

    System messages, the task and the latest turn always stay. So does the user's message that the kept turns
    answer. The task is the first user message, unless some messages are `pinned` in its place.
    A provider's `summary` stays too. A reply that is `resuming` a call is in that call's turn.
    """
    starts = _turn_starts(roles, resuming)
    turns = list(pairwise([*starts, len(roles)]))
    must_stay = {*(pinned or ([roles.index("user")] if "user" in roles else ()))}
    must_stay.update(index for index, role in enumerate(roles) if role == "system" or index == summary)
    totals = [0.0, *accumulate(sizes)]
    costs = [totals[end] - totals[start] for start, end in turns]
    stays = [not must_stay.isdisjoint(range(start, end)) for start, end in turns]
    # For each turn, the user's turn that it answers, where that would be lost by cutting just before it.
    questions: list[int | None] = []
    question = None
    for turn, start in enumerate(starts):
        asks = roles[start] == "user"
        questions.append(None if asks else question)
        if asks:
            question = None if stays[turn] else turn

    def question_cost(turn: int) -> float:
        asked = questions[turn]
        return 0.0 if asked is None else costs[asked]

    allowances: dict[int, float] = {}

    def shorten(turn: int, free: float) -> float:
        """Shorten a turn's results, and return the tokens saved. Among pinned messages, any is a result."""
        start, end = turns[turn]
        results = {
            index: allowances.get(index, sizes[index])
            for index in range(start, end)
            if roles[index] == "tool" or (pinned and end - start == 1 and index != summary)
        }
        shares = _share(results, (free - costs[turn] + sum(results.values())) * _SHORTENED)
        allowances.update(shares)
        saved = sum(results[index] - share for index, share in shares.items())
        costs[turn] -= saved
        return saved

    if summary is not None:  # Its turn stays for good, so its results must leave room for later ones.
        turn = bisect(starts, summary) - 1
        shorten(turn, room - sum(compress(costs, stays)) + costs[turn])

    cut, latest, fixed, tail = 0, 0, 0.0, 0.0
    for turn, start in enumerate(starts):
        if stays[turn]:
            fixed += costs[turn]
        else:
            tail += costs[turn]
            latest = turn
        if fixed + tail + question_cost(cut) <= room or latest < cut or stays[latest]:
            continue
        keep, last_cut = _KEEP, latest
        free = room - fixed - question_cost(latest)
        if costs[latest] > free:
            tail -= shorten(latest, free)
            keep = _KEEP_BESIDE_SHORTENED
            if costs[latest] > free and roles[start] != "system":
                last_cut = turn
        while cut < last_cut and tail + question_cost(cut) > (room - fixed) * keep:
            tail -= 0 if stays[cut] else costs[cut]
            cut += 1

    earlier = [turn for turn in range(cut) if stays[turn] or turn == questions[cut]]
    kept = [index for turn in earlier for index in range(*turns[turn])]
    return Plan([*kept, *range(starts[cut] if starts else 0, len(roles))], allowances)
