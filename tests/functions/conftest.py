import functools
import inspect

import pytest

from langchain_governor import Runtime, agentic_function
from langchain_governor._io import drive
from langchain_governor.functions import SessionStore, set_cancellation_check, set_session_id_provider


class Either:
    """Lets a test write its functions once, as `async def`, and run them as sync or async ones."""

    def __init__(self, mode):
        self._mode = mode

    def function(self, body=None, **options):
        if body is None:
            return functools.partial(self.function, **options)
        if self._mode.is_async:
            return agentic_function(**options)(body)
        return agentic_function(**options)(functools.wraps(body)(lambda *a, **k: drive(body(*a, **k))))

    async def __call__(self, result):
        return await result if inspect.isawaitable(result) else result

    async def call(self, owner, method, *args, **kwargs):
        return await self(getattr(owner, "a" * self._mode.is_async + method)(*args, **kwargs))

    def exec(self, runtime, *args, **kwargs):
        return self.call(runtime, "exec", *args, **kwargs)

    def run(self, function, *args, **kwargs):
        if not self._mode.is_async:
            return function(*args, **kwargs)
        return self._mode.call(type("Once", (), {"arun": staticmethod(function)}), "run", *args, **kwargs)


class Script:
    """A `call=` function that answers from a list, whose last entry repeats, and keeps what it was sent."""

    def __init__(self):
        self.replies = ["fine"]
        self.contents = []
        self.formats = []

    def __call__(self, content, model, response_format):
        reply = self.replies[min(len(self.contents), len(self.replies) - 1)]
        self.contents.append(content)
        self.formats.append(response_format)
        if isinstance(reply, BaseException):
            raise reply
        return reply

    @property
    def prompts(self):
        return ["\n".join(block.get("text", "") for block in content) for content in self.contents]


@pytest.fixture
def either(mode):
    return Either(mode)


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def runtime(script):
    return Runtime(call=script, model="gpt-5.4-mini")


@pytest.fixture
def store(tmp_path):
    sessions = SessionStore(root_path=tmp_path / "sessions")
    sessions.create_session("s", agent_id="main")
    return sessions


@pytest.fixture(autouse=True)
def no_host(monkeypatch):
    monkeypatch.delenv("LANGCHAIN_GOVERNOR_MODEL", raising=False)
    yield
    set_cancellation_check(None)
    set_session_id_provider(None)
