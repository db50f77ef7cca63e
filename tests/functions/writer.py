"""Writes to the session `s` from a process of its own. Usage: writer.py WHAT ROOT NAME."""

import itertools
import os
import signal
import sys
import time

from langchain_governor import agentic_function
from langchain_governor.functions import SessionStore, repository, session_scope

what, root, name = sys.argv[1:]
store = SessionStore(root_path=root)


@agentic_function
def inner(name, padding):
    return name


@agentic_function
def outer(name):
    return inner(name, "x" * 9000)  # Larger than a page, and than Python's file buffer.


def write(prefix, scopes, report):
    for scope in scopes:
        with session_scope(store, "s"):
            for call in range(5):
                report(outer(f"{prefix}.{scope}.{call}"))


def together():
    print("ready", flush=True)
    sys.stdin.read()
    store.create_session("s")
    write(name, range(20), print)


def victims():
    """For each delay read, fork a writer, kill it that long after its first call, and list its calls."""
    repository.commit(store.root_path / "s")  # Loads dulwich, so that the kills land in real work.
    for number, delay in enumerate(sys.stdin):
        heard, told = os.pipe()
        if not (child := os.fork()):
            try:
                write(
                    f"{name}{number}",
                    itertools.count(),
                    lambda done, to=told: os.write(to, f"{done} ".encode()),
                )
            finally:
                os._exit(1)
        os.close(told)
        with open(heard, "rb") as pipe:
            first = pipe.read(1)
            time.sleep(float(delay))
            os.kill(child, signal.SIGKILL)
            print((first + pipe.read()).decode(), os.waitpid(child, 0)[1], flush=True)


def fork():
    with session_scope(store, "s"):
        child = os.fork()
        outer("parent" if child else "child")
    if child:
        os.waitpid(child, 0)


{"together": together, "victims": victims, "fork": fork}[what]()
