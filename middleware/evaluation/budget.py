"""Tracks the usage of new calls, and enforces a run's budgets and concurrency limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from typing import Self

from graphs.core.errors import DebateProxyError
from middleware.errors import ProxyError
from middleware.evaluation.summaries import MeanUsageSummary, UsageSummary


@dataclass(frozen=True, slots=True)
class Usage:
    calls: int = 0
    tokens: int = 0
    # US dollars, or None if a price is unknown.
    cost: float | None = 0.0

    def __add__(self, other: Self) -> Self:
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return type(self)(self.calls + other.calls, self.tokens + other.tokens, cost)

    def compute_mean(self, count: float) -> MeanUsageSummary:
        cost = None if self.cost is None else self.cost / count
        return {"calls": self.calls / count, "tokens": self.tokens / count, "cost": cost}

    def to_json(self) -> UsageSummary:
        return {"calls": self.calls, "tokens": self.tokens, "cost": self.cost}


class BudgetExceededError(DebateProxyError):
    """The next call could exceed the dollar or token budget."""


class BudgetLimiter:
    """A budget fraction is a usage divided by its budget, for whichever budget gives more."""

    def __init__(
        self, concurrency: int, max_dollars: float | None = None, max_tokens: int | None = None
    ) -> None:
        self.concurrency = concurrency
        self.usage = Usage()
        self._max_dollars = inf if max_dollars is None else max_dollars
        self._max_tokens = inf if max_tokens is None else max_tokens
        self._semaphore = asyncio.Semaphore(concurrency)
        self._reserved_fractions: list[float] = []
        self._reservation_released = asyncio.Event()
        self._max_call_fraction = 0.0

    @property
    def has_budget(self) -> bool:
        return min(self._max_dollars, self._max_tokens) < inf

    @property
    def used_fraction(self) -> float:
        return self._compute_fraction(self.usage)

    def _compute_fraction(self, usage: Usage) -> float:
        return max((usage.cost or 0) / self._max_dollars, usage.tokens / self._max_tokens)

    @asynccontextmanager
    async def reserve_call(self, expected_usage: Usage, model: str) -> AsyncIterator[None]:
        """Wait until the concurrency limit and the budget allow a call with `expected_usage`.

        Raises `BudgetExceededError` if the call does not fit and no other call is running.
        """
        if expected_usage.cost is None and self._max_dollars < inf:
            raise ProxyError(
                f"--budget needs the price of {model!r}: add it under `prices` in the settings, "
                "or use --budget-tokens."
            )
        async with self._semaphore:
            while True:
                fraction = max(self._compute_fraction(expected_usage), self._max_call_fraction)
                fits_budget = self.used_fraction + sum(self._reserved_fractions) + fraction <= 1
                # With a budget, the first call runs alone, to measure the actual usage of a call.
                awaits_first_call = (
                    self.has_budget and self._reserved_fractions and not self.usage.calls
                )
                if fits_budget and not awaits_first_call:
                    break
                if not self._reserved_fractions:
                    raise BudgetExceededError
                self._reservation_released.clear()
                await self._reservation_released.wait()
            self._reserved_fractions.append(fraction)
            try:
                yield
            finally:
                self._reserved_fractions.remove(fraction)
                self._reservation_released.set()

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        self._max_call_fraction = max(self._max_call_fraction, self._compute_fraction(usage))
