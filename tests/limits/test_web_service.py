import re
import runpy
import sys
from pathlib import Path

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "web_service.py")


def test_each_tenant_gets_its_own_429_with_retry_after(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE])
    monkeypatch.setenv("LANGCHAIN_GOVERNOR_TOKENIZER", "off")
    runpy.run_path(EXAMPLE, run_name="__main__")
    answers = re.findall(
        r'^(\w+) +(\d{3}) \{(?:.*"limit": "(\w+)"\} Retry-After: \d+)?', capsys.readouterr().out, re.M
    )
    assert answers == [
        *[("hobby", "200", "")] * 2,
        ("hobby", "429", "daily"),
        *[("acme", "200", "")] * 4,
        ("acme", "429", "pace"),
    ]
