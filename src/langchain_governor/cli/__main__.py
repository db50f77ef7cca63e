"""Runs the command as `python -m langchain_governor.cli`."""

from langchain_governor.cli import main

raise SystemExit(main())
