"""Applies a `ToolPolicy` to model requests and to tool calls."""

import difflib
import logging
from collections.abc import Callable, Collection
from itertools import repeat

from langchain.agents.middleware import ToolCallRequest

from langchain_governor._io import IO
from langchain_governor._upstream.deep_agents import GENERAL_PURPOSE, HARNESS_TOOLS, subagent_of
from langchain_governor._upstream.hooks import Request
from langchain_governor._upstream.tool_gate import blocked_here
from langchain_governor._upstream.tools import Tool, is_listed, lacking, tool_name, tool_names, with_tools
from langchain_governor.engine.tool_policy import ToolPolicy
from langchain_governor.errors import NEAR_MISS, suggest

logger = logging.getLogger("langchain_governor")


class ToolRules:
    """A policy, prepared for quick decisions.

    Args:
        policy: The policy.
        exempt: Tools that only `deny` can withhold, unless the policy lists them.
        inherits: Says whether a subagent is handed this agent's tools.
    """

    def __init__(
        self,
        policy: ToolPolicy,
        *,
        exempt: frozenset[str] = frozenset(),
        inherits: Callable[[str], bool] = lambda subagent: subagent == GENERAL_PURPOSE,
    ) -> None:
        self.policy = policy
        allowed = policy.allowed
        self._allowed = None if allowed is None else allowed | exempt
        self._listed = policy.listed
        self._own_tools = frozenset(map(tool_name, policy.objects))
        self._exempt = exempt - self._listed
        self._denied = policy.denied
        self._inherits = inherits
        self._provider_tools = [tool for tool in policy.objects if isinstance(tool, dict)]
        self._spelling_checked = False
        # An agent offers the same tools on every step. These are the last names, and those withheld of them.
        self._last: tuple[list[str | None] | None, set[str]] = (None, set())

    @property
    def restricts(self) -> bool:
        """Whether the policy can withhold anything."""
        return self._allowed is not None or bool(self._denied) or self.policy.when is not None

    async def offer(self, request: Request, io: IO) -> Request:
        """Return the request with only the tools that are on offer."""
        blocked = blocked_here()
        names = list(map(getattr, request.tools, repeat("name"), repeat(None)))  # A dict has none.
        known, withheld = self._last
        if not blocked and names == known:
            if not withheld:
                return request
            return with_tools(request, [t for t in request.tools if tool_name(t) not in withheld], withheld)
        present = {name for tool in request.tools for name in tool_names(tool)}
        # A middleware can register only tools that run here. A provider's own are added to each request.
        added = [part for tool in self._provider_tools if (part := lacking(tool, present))]
        tools = [*request.tools, *added]
        if not self._spelling_checked:
            self._check_spelling([name for tool in tools for name in tool_names(tool)])
        denied, when = self._denied | blocked, self.policy.when
        kept: list[Tool] = []
        for tool in tools:
            parts = tool_names(tool)
            if all(self._lists(name, denied) for name in parts) and (
                not when or parts[0] in self._exempt or await io.resolve(when(tool, request))
            ):
                kept.append(tool)
        withheld = set(map(tool_name, tools)) - set(map(tool_name, kept))
        if not (when or blocked or added or None in names):
            self._last = names, withheld
        return request if len(kept) == len(tools) and not added else with_tools(request, kept, withheld)

    def _lists(self, name: str, denied: Collection[str]) -> bool:
        return not is_listed(name, denied) and (self._allowed is None or is_listed(name, self._allowed))

    def permits(self, offered: Collection[str] | None, name: str) -> bool:
        """Say whether this agent may run a tool. `offered` is its last request's tools, when `when` chose."""
        if not self._lists(name, self._denied):
            return False
        return offered is None or name in offered or name in self._exempt

    def shares_skills(self, request: ToolCallRequest) -> bool:
        """Say whether a tool call starts the subagent that is handed this agent's skills and their tools."""
        return subagent_of(request.tool_call) == GENERAL_PURPOSE and self._inherits(GENERAL_PURPOSE)

    def blocked_beneath(self, request: ToolCallRequest, offered: Collection[str] | None) -> frozenset[str]:
        """Return the tools that this policy lets nothing beneath a tool call run."""
        subagent = subagent_of(request.tool_call)
        if subagent is None or not self._inherits(subagent):
            return self._denied
        # It has its own file tools. The rest are this agent's, handed over with no policy.
        unnamed = HARNESS_TOOLS - self._listed
        handed = {tool.name for tool in request.runtime.tools} - unnamed
        return self._denied | {name for name in handed if not self.permits(offered, name)}

    def _check_spelling(self, present: Collection[str]) -> None:
        """Warn of names that look misspelt. It is no error, since a subagent may have the tool."""
        self._spelling_checked = True
        named = self._denied | self._listed
        unnamed = [name for name in present if name not in named]
        for name in sorted(named.difference(present, self._own_tools)):
            if any(is_listed(other, [name]) for other in present):
                continue
            if name not in self._denied or difflib.get_close_matches(name, unnamed, cutoff=NEAR_MISS):
                logger.warning(
                    "ToolPolicy names %r, which this agent lacks. %s", name, suggest(name, present)
                )
