"""The nodes of a stored session, with their costs added up."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import overload

from langchain_governor.functions.node import Node


def _add(a: Decimal | None, b: Decimal | None) -> Decimal | None:
    return None if a is None or b is None else a + b


def _money(cost: Decimal | None) -> str:
    return "cost unknown" if cost is None else f"${cost.normalize():f}"


class Graph(Sequence[Node]):
    """A session's nodes, in the order they began. Printing it gives the call tree with costs.

    Attributes:
        nodes: The nodes by id.
        roots: The outermost calls.
        cost_usd: What the whole session cost, or `None` when a model had no price or a call never ended.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.roots: list[Node] = []
        self.cost_usd: Decimal | None = Decimal(0)
        self._ordered = list(self.nodes.values())
        for node in self._ordered:
            caller = self._caller_of(node)
            (caller.children if caller else self.roots).append(node)
            if not node.is_llm():
                continue
            self.cost_usd = _add(self.cost_usd, node.cost_usd)
            while caller:
                if caller.is_code():
                    caller.cost_usd = _add(caller.cost_usd, node.cost_usd)
                    caller.input_tokens += node.input_tokens
                    caller.output_tokens += node.output_tokens
                caller = self._caller_of(caller)

    def _caller_of(self, node: Node) -> Node | None:
        return self.nodes.get(node.caller) if node.caller else None

    def __len__(self) -> int:
        return len(self._ordered)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._ordered)

    @overload
    def __getitem__(self, key: int | str) -> Node: ...
    @overload
    def __getitem__(self, key: slice) -> list[Node]: ...
    def __getitem__(self, key: int | str | slice) -> Node | list[Node]:
        return self.nodes[key] if isinstance(key, str) else self._ordered[key]

    def __repr__(self) -> str:
        return f"<Graph of {len(self):,} nodes, {_money(self.cost_usd)}>"

    def __str__(self) -> str:
        lines = []
        stack = [(root, "", "") for root in reversed(self.roots)]
        while stack:
            node, branch, indent = stack.pop()
            lines.append(branch + _line(node))
            for position, child in enumerate(reversed(node.children)):
                tee, bar = ("├─ ", "│  ") if position else ("└─ ", "   ")
                stack.append((child, indent + tee, indent + bar))
        return "\n".join([*lines, f"total  {_money(self.cost_usd)}"])


def _line(node: Node) -> str:
    parts = [node.name if node.is_code() else f"{node.role} {node.name}", node.status]
    if node.duration_ms is not None:
        parts.append(f"{node.duration_ms:,.0f} ms")
    if node.is_llm():
        parts.append(f"{node.input_tokens:,} in, {node.output_tokens:,} out")
    if not node.is_user():
        parts.append(_money(node.cost_usd))
    return "  ".join(parts)
