"""Enforce `requests_per_minute` and `tokens_per_day`."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from middleware.errors import ApiError
from middleware.service.auth import Caller
from middleware.service.background import TaskManager
from middleware.service.request import DebateRequest
from middleware.stores.key_value.base import KeyValueStore
from middleware.upstream.usage import estimate_completion_tokens, estimate_tokens, get_max_tokens

_SECONDS_PER_DAY = 86400
_COUNTER_TTL = 2 * _SECONDS_PER_DAY
# Retry-After when only reservations exhaust a budget. Most reserved tokens are released soon.
_RESERVATION_RETRY_SECONDS = 5
# Completion tokens reserved for each call: without `max_tokens`, and the upper bound with it.
_DEFAULT_COMPLETION_TOKENS = 512
_MAX_COMPLETION_TOKENS = 4096


class Budget(NamedTuple):
    counter: str
    tokens_per_day: int
    # Names the budget in error messages, after "the daily token budget of".
    description: str


def get_budgets(caller: Caller, endpoint: str, endpoint_limit: int | None) -> list[Budget]:
    budgets = []
    if caller.key and caller.key.tokens_per_day:
        budgets.append(Budget(f"key/{caller.name}", caller.key.tokens_per_day, "this key"))
    if endpoint_limit:
        budgets.append(Budget(f"endpoint/{endpoint}", endpoint_limit, f"endpoint {endpoint!r}"))
    return budgets


def get_debate_budgets(debate_request: DebateRequest) -> list[Budget]:
    name, endpoint = debate_request.endpoint_name, debate_request.endpoint
    budgets = get_budgets(debate_request.caller, name, endpoint.tokens_per_day)
    if debate_request.verified_debate:
        tokens_per_day = endpoint.debate.verification.tokens_per_day
        return [Budget(f"verification/{name}", tokens_per_day, "verifications"), *budgets]
    if debate_request.is_shadow:
        return [Budget(f"shadow/{name}", endpoint.shadow_tokens_per_day, "shadow debates")]
    return budgets


class TokenEstimate(NamedTuple):
    # The request is rejected if a budget has fewer tokens remaining. None disables the check.
    minimum: int | None
    # Reserved until the actual usage is known.
    expected: int


ALREADY_ADMITTED = TokenEstimate(None, 0)


def estimate_debate_tokens(debate_request: DebateRequest) -> TokenEstimate:
    call_count = debate_request.endpoint.debate.count_planned_calls() * debate_request.choice_count
    prompt_tokens = estimate_tokens([debate_request.request, debate_request.overrides])
    completion_tokens = estimate_completion_tokens(
        get_max_tokens(debate_request.request), _DEFAULT_COMPLETION_TOKENS, _MAX_COMPLETION_TOKENS
    )
    return TokenEstimate(
        call_count * prompt_tokens, call_count * (prompt_tokens + completion_tokens)
    )


class QuotaEnforcer:
    def __init__(self, store: KeyValueStore, task_manager: TaskManager) -> None:
        self._store = store
        self._task_manager = task_manager

    async def count_request(self, caller: Caller) -> None:
        if caller.key and (limit := caller.key.requests_per_minute):
            count = await self._store.increment_counter(
                f"requests/{caller.name}", 1, 60, limit=limit - 1
            )
            if not count.accepted:
                message = f"This key is limited to {limit} requests per minute."
                raise build_rate_limit_error(
                    message, "rate_limit_exceeded", count.remaining_seconds
                )

    @asynccontextmanager
    async def reserve_tokens(
        self, budgets: list[Budget], estimate: TokenEstimate, get_used_tokens: Callable[[], int]
    ) -> AsyncIterator[None]:
        """Reserve tokens in each budget during the block, and then charge the actual usage."""
        if not budgets:
            yield
            return
        reservation_task = asyncio.create_task(self._reserve_counters(budgets, *estimate))

        async def settle_reservation() -> None:
            with suppress(ApiError):
                await self._settle_counters(
                    await reservation_task, estimate.expected, get_used_tokens()
                )

        # Both steps are shielded, so that a client disconnect cannot leave tokens reserved.
        try:
            await asyncio.shield(reservation_task)
            yield
        finally:
            await asyncio.shield(self._task_manager.start_task(settle_reservation()))

    async def _settle_counters(
        self, counters: list[str], reserved_tokens: int, used_tokens: int
    ) -> None:
        for counter in counters:
            await self._store.increment_counter(
                counter, used_tokens - reserved_tokens, _COUNTER_TTL
            )
            await self._store.increment_counter(f"settled/{counter}", used_tokens, _COUNTER_TTL)

    async def _reserve_counters(
        self, budgets: list[Budget], minimum_tokens: int | None, expected_tokens: int
    ) -> list[str]:
        day, elapsed_seconds = divmod(int(time.time()), _SECONDS_PER_DAY)
        counters: list[str] = []
        for budget in budgets:
            counter, limit = f"tokens/{day}/{budget.counter}", None
            if minimum_tokens is not None:
                limit = budget.tokens_per_day - max(minimum_tokens, 1)
            reservation = await self._store.increment_counter(
                counter, expected_tokens, _COUNTER_TTL, limit
            )
            if reservation.accepted:
                counters.append(counter)
                continue
            await self._settle_counters(counters, expected_tokens, 0)
            # The `settled/` counter excludes reservations.
            if (
                await self._store.increment_counter(f"settled/{counter}", 0, _COUNTER_TTL, limit)
            ).accepted:
                message = f"Running requests have reserved the budget of {budget.description}."
                raise build_rate_limit_error(
                    message, "rate_limit_exceeded", _RESERVATION_RETRY_SECONDS
                )
            message = (
                f"The daily token budget of {budget.description} is insufficient for this "
                "request. It resets at midnight UTC."
            )
            raise build_rate_limit_error(
                message, "insufficient_quota", _SECONDS_PER_DAY - elapsed_seconds
            )
        return counters


def build_rate_limit_error(message: str, code: str, retry_after_seconds: float) -> ApiError:
    headers = {"retry-after": str(max(1, math.ceil(retry_after_seconds)))}
    return ApiError(429, message, code=code, headers=headers)
