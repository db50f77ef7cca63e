"""What importing the package adds to importing `langchain.agents`, each timed in a new interpreter."""

import subprocess
import sys

from tests.benchmarks.harness import Row

STEPS = [
    "import langchain_governor",
    "import langchain.agents",
    "from langchain_governor import AccountingMiddleware, ContextGuardMiddleware, DynamicPromptMiddleware, "
    "ModelRoutingMiddleware, ToolPolicyMiddleware, UsageCallbackHandler",
]
TIMER = """
import sys, time
for step in sys.argv[1:]:
    start = time.process_time()
    exec(step)
    print((time.process_time() - start) * 1e3)
"""


def run(quick):
    command = [sys.executable, "-c", TIMER, *STEPS]
    rounds = [map(float, subprocess.check_output(command).split()) for _ in range(3 if quick else 15)]
    package, agents, classes = map(min, zip(*rounds, strict=True))
    yield Row("import langchain_governor, beside langchain.agents", package, agents, 0.02, "ms")
    yield Row("Then the six classes, beside langchain.agents", classes, agents, 0.15, "ms")
