"""Run the benchmarks: `python -m tests.benchmarks [MODULE ...] [--quick]`."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # Logfire's, from the dev extra, would be timed too.

from tests.support.offline import go_offline


def main():
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [name for name in modules if name not in ("__main__", "harness") and not name.startswith("_")]
    parser = argparse.ArgumentParser(description="Time this package beside its baselines, in one run.")
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"Any of: {', '.join(modules)}.")
    parser.add_argument("--quick", action="store_true", help="Use small inputs and few rounds.")
    arguments = parser.parse_args()
    go_offline()
    for name in arguments.modules or modules:
        print(f"\n{name}\n\n| Measure | Ours | Baseline | Ratio | Bar |\n|---|---|---|---|---|")
        for row in importlib.import_module(f"tests.benchmarks.{name}").run(arguments.quick):
            cells = [
                row.name,
                f"{row.ours:,.4g} {row.unit}" if row.ours < 1000 else f"{row.ours:,.0f} {row.unit}",
            ]
            if row.baseline:
                ratio = row.ours / row.baseline
                bar = "" if row.bar is None else f"{row.bar}{' MISSED' if ratio > row.bar else ''}"
                cells += [f"{row.baseline:,.{1 if row.baseline < 100 else 0}f}", f"{ratio:.2f}", bar]
            print("|", " | ".join(cells + [""] * (5 - len(cells))), "|", flush=True)


main()
