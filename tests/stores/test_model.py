"""Seeded walks through hold, swap, settle, cancel, grant, lapse and new windows, against a plain model."""

import random
from dataclasses import dataclass
from decimal import Decimal

import pytest

from langchain_governor import Budget
from langchain_governor.usage.hold import Hold

CAP, DAY_CAP, LEASE = 150, 60, 3_000


@dataclass
class Flight:
    hold: Hold
    user: str
    day: int
    held: int
    lost: int


@pytest.mark.parametrize("seed", range(3))
def test_the_counters_follow_the_model(desk, clock, store_url, seed):
    draw = random.Random(seed)
    limits = Budget(usd=CAP, timeout=0, name="all"), Budget(usd=DAY_CAP, per="user", window="day", timeout=0)
    worker = desk(*limits, lease=LEASE)
    watcher = desk(*limits) if store_url else worker
    flying, lapsed, charges, cap, day = [], [], [], CAP, clock.now // 86_400

    def model(user):
        mine = [(c[2], 0) for c in charges if c[:2] == (user, day)]
        mine += [(0, f.held) for f in flying if (f.user, f.day) == (user, day)]
        mine += [(f.lost, 0) for f in lapsed if (f.user, f.day) == (user, day)]
        spent = sum(charge[2] for charge in charges) + sum(f.lost for f in lapsed)
        return [(spent, sum(f.held for f in flying)), (sum(m[0] for m in mine), sum(m[1] for m in mine))]

    def ask(user, old=None):
        fixed, output, can_lower = draw.randint(1, 6), draw.randint(1, 25), draw.random() < 0.5
        lost = draw.randint(0, fixed)
        fields = {"labels": {"user": user}, "each": "1", "output_cap": output, "can_lower": can_lower}
        fields["expected_usd"] = Decimal(lost)
        hold = worker.swap(old, fixed, **fields) if old else worker.hold(fixed, **fields)
        room = list(zip((cap, DAY_CAP), model(user), strict=True))
        unspent = min(limit - spent for limit, (spent, _) in room)
        need = max(fixed + 1, min(fixed + output, unspent)) if can_lower else fixed + output
        assert isinstance(hold, Hold) == all(spent + held + need <= limit for limit, (spent, held) in room)
        if isinstance(hold, Hold):
            assert fixed + hold.output_cap == need
            flying.append(Flight(hold, user, day, need, lost))

    for _ in range(150):
        user = draw.choice("ab")
        step = draw.choices(["hold", "swap", "settle", "cancel", "grant", "lapse"], [8, 2, 5, 2, 1, 1])[0]
        if step == "hold":
            ask(user)
        elif step == "grant":
            worker.recorder.grant("all", 25)
            cap += 25
        elif step == "lapse":
            clock.advance(draw.choice([LEASE, 86_400]))
            day = clock.now // 86_400
            if store_url:
                lapsed += flying
                flying.clear()
        elif group := draw.choice([flying, flying, lapsed]):
            flight = group.pop(draw.randrange(len(group)))
            if step == "swap":
                ask(user, flight.hold)
            elif step == "cancel":
                worker.release(flight.hold)
            else:
                charges.append((flight.user, flight.day, draw.randint(0, flight.held)))
                worker.settle(flight.hold, charges[-1][2])
        for each in "ab":
            assert [(s.spent, s.held) for s in watcher.recorder.status(user=each)] == model(each)

    for flight in flying + lapsed:
        worker.release(flight.hold)
    total = sum(charge[2] for charge in charges)
    assert watcher.figures(user="a")[0] == (str(total), "0")
    assert (watcher.recorder.summary().cost_usd, watcher.recorder.summary().calls) == (total, len(charges))
