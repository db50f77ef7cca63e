"""A recorder that was in use when its process forked."""

import subprocess
import sys
import textwrap

from langchain_governor import Budget

# In a process of its own, since forking the test runner would copy its servers' threads' locks.
PARENT = """
    import os, sys, threading
    from langchain_governor import Budget, UsageRecorder
    from tests.support.ledger import Desk

    url = sys.argv[1] or None
    books = Desk(UsageRecorder(url, limits=[Budget(calls=10**6)]))
    books.call()
    in_flight, reading = books.hold(), books.recorder.iter_events()
    next(reading)
    stop, made = threading.Event(), []

    def load():
        while not stop.wait(0.001):
            made.append(books.call())

    thread = threading.Thread(target=load)
    thread.start()
    parent_closed, tell = os.pipe()
    children = []
    for _ in range(4):
        if (child := os.fork()) == 0:
            os.close(tell)
            books.settle(in_flight)  # It is the parent's to settle.
            refusals = [books.call() for _ in range(10)]
            os.read(parent_closed, 1)
            refusals += [books.call() for _ in range(10)]
            books.start(is_async=True).result()  # Left open.
            os._exit(any(refusals) or (url is None and books.recorder.status()[0].held != 1))
        children.append(child)
    stop.set()
    thread.join()
    books.settle(in_flight)
    list(reading)
    books.recorder.close()
    os.close(tell)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert not any(made) and books.call() is None
    print(len(made) + 3, books.recorder.summary().calls)
"""


def test_parent_and_children_all_go_on_and_count_each_call_once(store_url, open_desk):
    command = [sys.executable, "-c", textwrap.dedent(PARENT), store_url or ""]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert output.returncode == 0, output.stderr
    parents, recorded = map(int, output.stdout.split())
    assert recorded == parents + (80 if store_url else 0)
    if store_url:
        assert open_desk(store_url, Budget(calls=1)).figures() == [(str(recorded), "4")]
