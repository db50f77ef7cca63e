"""Rows of the benchmark, and a timer that compares fairly on a busy machine."""

import gc
import time
from typing import NamedTuple


class Row(NamedTuple):
    """Our figure beside a baseline from the same run. `bar` is the most that their ratio may be."""

    name: str
    ours: float
    baseline: float | None = None
    bar: float | None = None
    unit: str = "µs"


def best_of(functions, rounds, clock=time.perf_counter):
    """Return each function's shortest time in seconds, over interleaved rounds after one to warm up."""
    best = dict.fromkeys(functions, float("inf"))
    for function in functions.values():
        function()
    gc.collect()
    for _ in range(rounds):
        for name, function in functions.items():
            start = clock()
            function()
            best[name] = min(best[name], clock() - start)
    return best
