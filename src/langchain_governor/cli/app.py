"""The commands, gathered. Each imports what it needs when it runs, so that the others start quickly."""

from typing import Annotated, Any

import typer

from langchain_governor.cli import PROGRAM, ledger, models, report


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version(PROGRAM))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """See what your agents' model calls cost, and where their limits stand."""


def build() -> Any:
    """Return the command group."""
    # Plain help: Rich's takes longer to import than a small report takes to run.
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for command in (
        report.report,
        ledger.export,
        ledger.status,
        ledger.prune,
        models.check,
        models.models,
        models.count,
    ):
        app.command()(command)
    return typer.main.get_command(app)
