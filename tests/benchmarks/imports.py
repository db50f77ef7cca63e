"""What importing the package adds to importing `langchain.agents`, each timed in a new interpreter."""

import os
import subprocess
import sys
import tempfile

from tests.benchmarks.harness import Row

STEPS = [
    "import langchain_governor",
    "import langchain.agents",
    "from langchain_governor import AccountingMiddleware, ContextGuardMiddleware, DynamicPromptMiddleware, "
    "ModelRoutingMiddleware, ToolPolicyMiddleware, UsageCallbackHandler",
]
# This thread's time: NumPy, which LangChain imports if it is there, starts threads that spin for a while.
# No collections: the first full one scans all of LangChain, and lands in a step or after it by chance.
TIMER = """
import gc, sys, time
gc.disable()
for step in sys.argv[1:]:
    start = time.thread_time()
    exec(step)
    print((time.thread_time() - start) * 1e3)
"""


def run(quick):
    command = [sys.executable, "-c", TIMER, *STEPS]
    # The first round writes bytecode for both sides, as installing them does.
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        outputs = [subprocess.check_output(command, env=env) for _ in range(4 if quick else 16)]
    rounds = [map(float, output.split()) for output in outputs[1:]]
    package, agents, classes = map(min, zip(*rounds, strict=True))
    yield Row("import langchain_governor, beside langchain.agents", package, agents, 0.02, "ms")
    yield Row("Then the six classes, beside langchain.agents", classes, agents, 0.15, "ms")
