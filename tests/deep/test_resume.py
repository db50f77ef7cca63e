import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.deep import resumable
from tests.deep.kit import by_role, requests_by_role, sent
from tests.policies.kit import GO, task


def test_a_run_resumed_in_another_process_is_one_run_with_one_budget(provider_env, mode, tmp_path):
    provider = provider_env
    provider.respond = by_role(
        main=[[task("research"), task("quick")]], research=[["a"], ["risky"], *[["a"]] * 9]
    )
    state = mode.run(resumable.arun(tmp_path, GO)) if mode.is_async else resumable.run(tmp_path, GO)
    assert state["__interrupt__"]
    assert requests_by_role(provider) == {"main": 1, "quick": 1, "research": 2}

    command = [sys.executable, "-m", resumable.__name__, tmp_path, "async" if mode.is_async else "sync"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.stdout.strip() == "budget_exceeded", done.stderr
    assert requests_by_role(provider) == {"main": 1, "quick": 1, "research": 4}
    with resumable.open_registry(tmp_path).recorder as recorder:
        assert Counter(event.labels["agent"] for event in sent(recorder)) == requests_by_role(provider)
        assert len(recorder.breakdown("run")) == 1
        assert recorder.summary().cost_usd == provider.bill
