"""The timeout for Redis round trips on the request path."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

# Redis is marked down after this timeout, which bounds the latency that a hung server adds.
TIMEOUT_SECONDS = 0.6

_TICK_SECONDS = 0.1
_TIMER_TOLERANCE_SECONDS = 0.003


class TimeoutBudget:
    """A timeout shared by consecutive slow round trips, since one request makes several.

    The budget resets after a round trip shorter than `_TICK_SECONDS`, after a timeout, and after
    event loop lag, which must not count as Redis latency.
    """

    def __init__(self) -> None:
        self._remaining_seconds = TIMEOUT_SECONDS

    @property
    def is_full(self) -> bool:
        return self._remaining_seconds == TIMEOUT_SECONDS

    async def run_with_timeout(self, round_trip: Awaitable[T]) -> T:
        loop = asyncio.get_running_loop()
        initial_seconds, has_loop_lag = self._remaining_seconds, False
        timer: asyncio.TimerHandle

        def on_tick(previous_tick_time: float) -> None:
            nonlocal timer, has_loop_lag
            now = loop.time()
            elapsed_seconds = now - previous_tick_time
            has_loop_lag |= elapsed_seconds > _TICK_SECONDS + _TIMER_TOLERANCE_SECONDS
            self._remaining_seconds -= min(elapsed_seconds, 2 * _TICK_SECONDS)
            if self._remaining_seconds > _TIMER_TOLERANCE_SECONDS:
                timer = loop.call_later(_TICK_SECONDS, on_tick, now)
            else:
                timeout.reschedule(now)

        timer = loop.call_later(_TICK_SECONDS, on_tick, loop.time())
        try:
            async with asyncio.timeout(None) as timeout:
                return await round_trip
        finally:
            timer.cancel()
            if has_loop_lag or self._remaining_seconds == initial_seconds or timeout.expired():
                self._remaining_seconds = TIMEOUT_SECONDS
