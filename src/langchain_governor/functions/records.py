"""The format of a session's file: a header, then one line as each call starts and one as it ends."""

import json
import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from langchain_governor.errors import StoreError
from langchain_governor.functions.node import Node

FORMAT_VERSION = 1
FILE_NAME = "session.jsonl"

_log = logging.getLogger(__name__)
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_OPENING = b'{"event":"'


def _line(record: dict[str, Any]) -> bytes:
    # A lone surrogate becomes `\udXXX`, which is also JSON's spelling of it.
    return (_encode(record) + "\n").encode(errors="backslashreplace")


def header_line(session_id: str, agent_id: str) -> bytes:
    """Return the first line of a new session."""
    created = datetime.now(UTC).isoformat()
    return _line(
        {"format_version": FORMAT_VERSION, "session": session_id, "agent_id": agent_id, "created": created}
    )


def read_header(line: bytes, path: Path) -> dict[str, Any]:
    """Return a session's header, or raise if this release cannot read what follows it."""
    header = _parse(line)
    if header is None or not isinstance(header.get("format_version"), int):
        raise StoreError(f"{path} does not begin with a session's header. Restore it with `git checkout`.")
    if header["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{path} has session format {header['format_version']}, and this release reads up to format "
            f"{FORMAT_VERSION}. Upgrade langchain-governor."
        )
    return header


def start_line(node: Node, secret: bool) -> bytes:
    """Return the line for the start of a call. A secret one has none of the call's text."""
    return _line(
        {
            "event": "start",
            "id": node.id,
            "caller": node.caller,
            "role": node.role,
            "name": node.name,
            "expose": "hidden" if secret else node.expose,
            "time": node.started,
            "input": None if secret else node.input,
        }
    )


def end_line(node: Node, secret: bool) -> bytes:
    """Return the line for the end of a call."""
    record = {
        "event": "end",
        "id": node.id,
        "status": node.status,
        "duration_ms": node.duration_ms,
        "output": None if secret else node.output,
    }
    if node.error:
        record["error"] = node.error.partition(":")[0] if secret else node.error
    if node.role == "llm":
        record["cost_usd"] = None if node.cost_usd is None else f"{node.cost_usd:f}"
        record["input_tokens"], record["output_tokens"] = node.input_tokens, node.output_tokens
    return _line(record)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        return None
    return record if isinstance(record, dict) else None


def _salvage(line: bytes) -> dict[str, Any] | None:
    """Return the whole record that a live writer appended to the half line of a killed one."""
    start = len(line)
    while (start := line.rfind(_OPENING, 1, start)) > 0:
        if record := _parse(line[start:]):
            return record
    return None


class Replay:
    """Rebuilds nodes from a session's lines, which may arrive a few at a time.

    Attributes:
        running: The nodes that have started and not ended, by id.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.running: dict[str, Node] = {}

    def feed(self, lines: Iterable[bytes]) -> Iterator[Node]:
        """Yield each node as it starts, and again as it ends."""
        for line in lines:
            if line.isspace():
                continue
            try:
                node = self._apply(_parse(line) or _salvage(line) or {})
            except LookupError, TypeError, ValueError, ArithmeticError:
                if line.endswith(b"\n"):  # Otherwise it is the last line, and may still be being written.
                    _log.warning("%s has a line that is cut short or damaged; it was skipped.", self._path)
                continue
            if node:
                yield node

    def _apply(self, record: dict[str, Any]) -> Node | None:
        if record["event"] == "start":
            node = self.running[record["id"]] = Node(
                record["id"],
                record["caller"],
                record["role"],
                record["name"],
                record["input"],
                record["expose"],
                record["time"],
            )
            if node.is_llm():
                node.cost_usd = None  # Unknown until it ends.
            return node
        if record["event"] != "end":
            return None
        node = self.running.pop(record["id"])
        node.status, node.output, node.duration_ms = record["status"], record["output"], record["duration_ms"]
        node.error = record.get("error")
        if node.is_llm():
            node.cost_usd = None if record["cost_usd"] is None else Decimal(record["cost_usd"])
            node.input_tokens, node.output_tokens = record["input_tokens"], record["output_tokens"]
        return node
