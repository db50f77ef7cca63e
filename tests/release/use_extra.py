"""Uses one extra of the installed package, where no other is installed: `python use_extra.py [EXTRA]`.

With no argument, it checks an install with no extras. `--list` prints the extras that the package declares.
"""

import contextlib
import http.server
import importlib.metadata
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import langchain_governor as governor
from langchain_governor.functions import SessionNodeWriter, SessionStore, session_scope
from langchain_governor.testing import ScriptedChatModel

COMMAND = Path(sys.executable).with_name("langchain-governor")
MODELS = {
    "openai": "openai:gpt-5.4-mini",
    "anthropic": "anthropic:claude-sonnet-4-6",
    "xai": "xai:grok-4",
    "google": "google:gemini-2.5-flash",
}
# One body that each provider's client can read.
REPLY = {
    "id": "reply-1",
    "model": "any",
    "role": "assistant",
    "type": "message",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "OK"}}],
    "content": [{"type": "text", "text": "OK"}],
    "candidates": [{"content": {"role": "model", "parts": [{"text": "OK"}]}, "finishReason": "STOP"}],
    "usage": {"prompt_tokens": 7, "completion_tokens": 3, "input_tokens": 7, "output_tokens": 3},
    "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10},
}


class Provider(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())

    def log_message(self, *_):
        pass


def scripted(recorder=None):
    return governor.LLM.from_model(ScriptedChatModel(replies=["OK"]), recorder=recorder)


@contextlib.contextmanager
def served(extra):
    """A registry whose one model, `main`, is that provider's on a loopback server. It must be called once."""
    with http.server.HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        profile = governor.ChatModelProfile(model=MODELS[extra], base_url=url, max_tokens=100)
        llms = governor.LLMRegistry.from_profiles({"main": profile})
        try:
            yield llms
        finally:
            server.shutdown()
    assert (llms.summary().input_tokens, llms.summary().output_tokens) == (7, 3)


def use_provider(extra):
    with served(extra) as llms:
        assert llms["main"].invoke("Hello").text == "OK"


def use_deepagents():
    helper = governor.SubagentProfile(name="helper", description="Helps.")
    profile = governor.AgentProfile(name="desk", default_llm="main", subagents=[helper])
    with served("anthropic") as llms:  # Deep Agents brings that provider's package with it.
        governor.create_profile_agent(profile=profile, llms=llms).invoke({"messages": "Hello"})


def use_postgres():
    # The suite has real servers. Here it is enough that the driver loads and dials a port of ours.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = governor.StoredUsage(f"postgresql://governor@127.0.0.1:{closed.getsockname()[1]}/usage")
        error_of(governor.StoreError, store.summary)


def use_otel():
    heard, subscriber = [], governor.OpenTelemetrySubscriber()
    recorder = governor.UsageRecorder()
    recorder.subscribe(heard.append)
    scripted(recorder).invoke("Hello")
    (event,) = heard
    subscriber(event)  # Called here, because a recorder would swallow its errors.


def use_sessions():
    @governor.agentic_function
    def greet(runtime=None) -> str:
        """Say hello."""
        return runtime.exec("Hello")

    store = SessionStore(root_path="sessions")
    store.create_session("one", agent_id="main")
    with session_scope(store, "one"):
        greet(runtime=governor.Runtime(scripted()))
    assert SessionNodeWriter(store, "one").load().nodes


def use_cli():
    recorder = governor.UsageRecorder("sqlite:///usage.db")
    scripted(recorder).invoke("Hello", {"metadata": {"user": "u-17"}})
    recorder.close()
    report = [COMMAND, "report", "--store", "sqlite:///usage.db"]
    assert "u-17" in subprocess.check_output([*report, "--by", "user"], text=True)
    subprocess.run([*report, "--html", "report.html"], check=True)
    assert "u-17" in Path("report.html").read_text(encoding="utf-8")


def error_of(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function.__name__} did not raise {kind.__name__}")


def use_none():
    """Every public name loads, and every feature that needs an extra names it."""
    assert Path(governor.__file__).with_name("py.typed").is_file()
    for name in governor.__all__:
        getattr(governor, name)
    for extra in extras():
        if extra == "cli":
            message = subprocess.run([COMMAND], capture_output=True, text=True).stderr
        else:
            message = error_of(governor.MissingExtraError, use, extra)
        assert f"langchain-governor[{extra}]" in message, message


def extras():
    declared = importlib.metadata.metadata("langchain-governor").get_all("Provides-Extra")
    return [extra for extra in declared if extra not in ("all", "dev")]


def use(extra):
    use_provider(extra) if extra in MODELS else globals()[f"use_{extra}"]()


if __name__ == "__main__":
    (choice,) = sys.argv[1:] or ["none"]
    if choice == "--list":
        print(*extras())
    else:
        os.environ["LANGCHAIN_GOVERNOR_TOKENIZER"] = "off"  # tiktoken would download its vocabulary.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            use(choice)
        print(f"Extra: {choice}: works")
