import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.deep import resumable
from tests.deep.kit import by_role, requests_by_role, role_of, sent
from tests.policies.kit import GO, task
from tests.support.provider import Reply


def pause(mode, folder, why):
    leg = (folder, why, GO)
    assert (mode.run(resumable.arun(*leg)) if mode.is_async else resumable.run(*leg))["__interrupt__"]


def resume_elsewhere(mode, folder, why):
    command = [sys.executable, "-m", resumable.__name__, folder, "async" if mode.is_async else "sync", why]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_run_resumed_in_another_process_is_one_run_with_one_budget(provider_env, mode, tmp_path):
    provider = provider_env
    provider.respond = by_role(
        main=[[task("research"), task("quick")]], research=[["a"], ["risky"], *[["a"]] * 9]
    )
    pause(mode, tmp_path, "approval")
    assert requests_by_role(provider) == {"main": 1, "quick": 1, "research": 2}

    assert resume_elsewhere(mode, tmp_path, "approval") == "budget_exceeded"
    assert requests_by_role(provider) == {"main": 1, "quick": 1, "research": 4}
    with resumable.open_registry(tmp_path, "approval").recorder as recorder:
        assert Counter(event.labels["agent"] for event in sent(recorder)) == requests_by_role(provider)
        assert len(recorder.breakdown("run")) == 1
        assert recorder.summary().cost_usd == provider.bill


def test_a_subagents_summary_is_not_bought_again_by_the_process_that_resumes(provider_env, mode, tmp_path):
    provider, wordy = provider_env, Reply("word " * 7_000, tool_calls=["a"], output_tokens=100)
    provider.script(Reply(tool_calls=[task("research")]), wordy, wordy, "The gist.", "Found.", "Done.")
    pause(mode, tmp_path, "budget")
    assert role_of(provider.requests[-1]) == "summariser"

    assert resume_elsewhere(mode, tmp_path, "budget") == "Done."
    assert requests_by_role(provider) == {"main": 2, "research": 3, "summariser": 1}
    assert "The gist." in provider.requests[4].text
    with resumable.open_registry(tmp_path, "budget").recorder as recorder:
        assert (recorder.summary().calls, recorder.summary().cost_usd) == (6, provider.bill)
