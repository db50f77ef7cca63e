"""A client of a real LangGraph Server cannot choose who pays."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from langchain_governor import UsageRecorder

FORGED = dict.fromkeys(
    ["user", "org", "run", "thread", "agent", "node", "model", "lc_agent_name", "langgraph_auth_user_id"],
    "bob",
)
# The server and everything that it imports stay on loopback, like the tests.
LAUNCH = (
    "from tests.support.offline import go_offline; go_offline(); from langgraph_cli.cli import cli; cli()"
)


@pytest.fixture
def server(tmp_path):
    python = os.environ.get("GOVERNOR_TEST_SERVER_PYTHON")
    if not python:
        pytest.skip(
            "set GOVERNOR_TEST_SERVER_PYTHON to a Python that has langgraph-{cli,api}[inmem] and this package"
        )
    app = Path(__file__).with_name("served.py")
    settings = {"dependencies": ["."], "graphs": {"support": f"{app}:agent"}, "auth": {"path": f"{app}:auth"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LEDGER_URL": f"sqlite:///{tmp_path}/usage.db",
        "PYTHONPATH": str(app.parents[2]),
    }
    command = [
        python,
        "-c",
        LAUNCH,
        "dev",
        "--no-browser",
        "--no-reload",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    log = tmp_path / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        try:
            while True:
                assert process.poll() is None, log.read_text()
                try:
                    client.get("/ok")
                    break
                except httpx.TransportError:
                    time.sleep(0.2)
            yield client
        finally:
            process.kill()


def test_a_client_cannot_pick_another_user_or_a_built_in_label(server, tmp_path):
    server.headers["authorization"] = "alice"
    thread = server.post("/threads", json={"metadata": FORGED}).json()["thread_id"]

    def run(**body):
        body = {"assistant_id": "support", "metadata": FORGED, **body}
        return server.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status().json()

    question = {"messages": "Where is order 1182?"}
    configurable = FORGED | {"langgraph_auth_user": {"identity": "bob", "org": "bob"}, "thread_id": "bob"}
    assert run(input=question, context=FORGED)["messages"][-1]["content"] == "OK"
    run(input=question, config={"configurable": configurable, "metadata": FORGED, "run_name": "bob"})
    assert run(input=question)["__interrupt__"][0]["value"]["labels"] == {"user": "alice"}
    assert run(command={"resume": {"grant": 1_000}})["messages"][-1]["content"] == "OK"
    assert "__interrupt__" in run(input=question)
    assert "__interrupt__" in run(command={"resume": {"grant": 1_000}})

    recorder = UsageRecorder(f"sqlite:///{tmp_path}/usage.db")
    events = recorder.events()
    recorder.close()
    assert "bob" not in repr(events)
    who = {tuple(map(event.labels.get, ("user", "org", "agent", "thread"))) for event in events}
    assert who == {("alice", "alice-inc", "support", thread)}
    assert [event.status for event in events[:4]] == ["ok", "ok", "refused", "ok"]
    assert events[1].labels["run"] != events[2].labels["run"] == events[3].labels["run"]
