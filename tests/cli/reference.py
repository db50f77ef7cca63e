"""Writes the reference in docs/cli.md from the commands themselves: `python -m tests.cli.reference`."""

import inspect
from pathlib import Path

from langchain_governor.cli.app import build

PAGE = Path(__file__).resolve().parents[2] / "docs/cli.md"
MARK = "<!-- Written by `python -m tests.cli.reference`, from here to the end. -->\n"


def _row(parameter):
    if parameter.param_type_name == "argument":
        usage = parameter.metavar
    else:
        usage = f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip()
    return f"| `{usage}` | {parameter.help}{' Required.' if parameter.required else ''} |\n"


def page():
    text = PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK
    for name, command in build().commands.items():
        text += f"\n### {name}\n\n{inspect.cleandoc(command.help)}\n\n| Option | Meaning |\n|---|---|\n"
        text += "".join(map(_row, command.params))
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
