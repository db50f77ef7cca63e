"""A run as a tree of agents and helpers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from langchain_governor.models.summary import UsageSummary, total
from langchain_governor.models.tables import html_table, text_table
from langchain_governor.usage.breakdown import HEADINGS, cells, cost_writer

# The calls of one model at one place in a run: the events' path, their `model` label, and their totals.
Leaf = tuple[tuple[str, ...], str | None, UsageSummary]


@dataclass(frozen=True, slots=True)
class RunTree:
    """A run, or an agent, subagent or summariser within one. It prints as a tree.

    Attributes:
        name: The run's id at the root, and the agent's or helper's name beneath it.
        own: The calls made here.
        total: Those, and all the calls beneath.
        models: The models of the calls made here, dearest first.
        children: What ran beneath, dearest first. Runs of one subagent under one parent share a node.
    """

    name: str
    own: UsageSummary
    total: UsageSummary
    models: tuple[str, ...]
    children: tuple[RunTree, ...]

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], RunTree]]:
        """Yield this node and every one beneath it, parents first, each with its path."""
        yield path, self
        for child in self.children:
            yield from child.walk((*path, child.name))

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each node, with the fields of its `own` summary, so that the rows add up."""
        return [
            {
                "run": self.name,
                "path": " > ".join(path),
                **asdict(node.own),
                "total_cost_usd": node.total.cost_usd,
            }
            for path, node in self.walk()
        ]

    def _lines(self, branch: str, stem: str, write: Callable[[Decimal], str]) -> Iterator[list[str]]:
        own = self.own.cost_text(write) if self.own.calls else ""
        yield [branch + self.name, ", ".join(self.models), own, *cells(self.total, write)]
        for child in self.children:
            last = child is self.children[-1]
            yield from child._lines(
                stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  "), write
            )

    def table(self) -> list[list[str]]:
        """Return the text of the tree: headings, then a row for each node. Counts include all beneath."""
        write = cost_writer(node.own for _, node in self.walk())
        return [["Run", "Models", "Own", "Total", *HEADINGS[1:]], *self._lines("", "", write)]

    def __str__(self) -> str:
        return text_table(self.table(), left=2)

    def _repr_html_(self) -> str:
        return html_table(self.table(), left=2)


def grow(name: str, leaves: Sequence[Leaf]) -> RunTree:
    """Build the tree in which each leaf is counted at the end of its path."""
    here = sorted(
        (leaf for leaf in leaves if not leaf[0]), key=lambda leaf: (-leaf[2].cost_usd, leaf[1] or "")
    )
    beneath: defaultdict[str, list[Leaf]] = defaultdict(list)
    for path, model, summary in leaves:
        if path:
            beneath[path[0]].append((path[1:], model, summary))
    children = [grow(step, rest) for step, rest in beneath.items()]
    return RunTree(
        name=name,
        own=total(summary for *_, summary in here),
        total=total(summary for *_, summary in leaves),
        models=tuple(model for _, model, _ in here if model),
        children=tuple(sorted(children, key=lambda child: (-child.total.cost_usd, child.name))),
    )
