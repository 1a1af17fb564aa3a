"""The description of a protocol in the registry."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from graphs.runtime.context import Context
from graphs.runtime.execution import DebateGraph, run_graph
from graphs.runtime.settings import ProtocolSettings
from graphs.runtime.verdict import Verdict


@dataclass(frozen=True, slots=True)
class ProtocolEntry:
    settings: type[ProtocolSettings]
    graph: DebateGraph
    # The function behind a one-node graph. Calling it directly avoids LangGraph's start-up cost.
    run_inline: Callable[[Context[Any]], Awaitable[Verdict]] | None = None

    async def run_debate(self, context: Context[Any]) -> Verdict:
        if self.run_inline:
            return await self.run_inline(context)
        return await run_graph(self.graph, context.request, context, context.emit)
