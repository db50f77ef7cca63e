"""A real model on loopback: SmolLM2 behind `transformers serve`, which speaks OpenAI's chat protocol.

GOVERNOR_TEST_TRANSFORMERS names the `transformers` executable of an environment that has the serving extra.
The model must be in that user's Hugging Face cache already, because the server runs offline.
"""

import os
import socket
import subprocess
import time

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 300


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def smollm(tmp_path_factory):
    """The server's base URL."""
    executable = os.environ.get("GOVERNOR_TEST_TRANSFORMERS")
    if not executable:
        pytest.skip("GOVERNOR_TEST_TRANSFORMERS does not name a `transformers` executable that can serve")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("smollm") / "server.log"
    command = [executable, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    command += ["--dtype", "float32"]  # Most processors are far slower at the model's own bfloat16.
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | offline)
    try:
        deadline = time.monotonic() + PATIENCE
        while not _listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The SmolLM2 server did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
