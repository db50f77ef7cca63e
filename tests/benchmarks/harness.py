"""Rows of the benchmark, and a timer that compares fairly on a busy machine."""

import gc
import random
import statistics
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


def added_times(functions, seconds, clock=time.process_time):
    """Return the first function's time on a clock, then what each of the others takes beyond it.

    Each figure is the median over interleaved rounds, which go on for about `seconds`. Their order is
    shuffled, since a function is quicker after one that left the same code in the processor's cache.
    """
    for function in functions:
        function()
    gc.collect()
    gc.freeze()  # Or a full collection, which scans every imported module, lands on one function by chance.
    rounds, until, shuffler = [], clock() + seconds, random.Random(0)
    while len(rounds) < 5 or clock() < until:
        times = [0] * len(functions)
        for index in shuffler.sample(range(len(functions)), len(functions)):
            start = clock()
            _at_depth(len(rounds) * 37 % 150, functions[index])
            times[index] = clock() - start
        rounds.append([times[0], *(taken - times[0] for taken in times[1:])])
    gc.unfreeze()
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _at_depth(frames, function):
    """Vary the stack: CPython allocates it in chunks, and a hot call that straddles two costs more."""
    return _at_depth(frames - 1, function) if frames else function()
