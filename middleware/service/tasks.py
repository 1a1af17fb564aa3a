"""Each debate's asyncio task, and the subscriptions through which requests share it."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Literal

from graphs.runtime.events import Chunk, Event
from middleware.service.background import TaskManager
from middleware.service.cache import is_shared
from middleware.service.quotas import build_rate_limit_error
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult

CacheStatus = Literal["hit", "miss", "bypass"]
# An event, and the index of the choice that it belongs to.
ChoiceEvent = tuple[int, Event]
DebateCoroutineFactory = Callable[["DebateTask"], Coroutine[Any, Any, DebateResult]]


def generate_debate_id() -> str:
    return f"deb_{uuid.uuid4().hex}"


class DebateTask:
    """Runs until the debate ends or the last subscriber unsubscribes."""

    def __init__(self, run_debate: DebateCoroutineFactory, task_manager: TaskManager) -> None:
        # Replaced by the lease owner's debate id while another replica runs the debate.
        self.id = generate_debate_id()
        self.follows_another_replica = False
        self.subscriptions: list[Subscription] = []
        self.task = task_manager.start_task(run_debate(self))
        self.on_last_unsubscribe: Callable[[], object] = self.task.cancel

    def add_result_callback(self, callback: Callable[[DebateResult], None]) -> None:
        def on_task_done(task: asyncio.Task[DebateResult]) -> None:
            if not task.cancelled() and task.exception() is None:
                callback(task.result())

        self.task.add_done_callback(on_task_done)

    def publish_event(self, choice_index: int, event: Event) -> None:
        for subscription in self.subscriptions:
            # A later subscriber has missed chunks, so it gets the complete reply from the result.
            if subscription.is_initiator or not isinstance(event, Chunk):
                subscription.buffer_event(choice_index, event)


class DebateTaskRegistry:
    """The debate tasks that are running in this process."""

    def __init__(self, task_manager: TaskManager) -> None:
        self._task_manager = task_manager
        # Keyed by `(cache_key, writes_cache)`.
        self._shared_tasks: dict[tuple[str | None, bool], DebateTask] = {}
        # Keyed by `is_shadow`.
        self._running_counts = {False: 0, True: 0}

    def find_joinable_task(
        self, debate_request: DebateRequest, cache_key: str
    ) -> DebateTask | None:
        debate_task = self._shared_tasks.get((cache_key, debate_request.writes_cache))
        return debate_task if debate_task and not debate_task.task.cancelling() else None

    def start_task(
        self,
        debate_request: DebateRequest,
        cache_key: str | None,
        run_debate: DebateCoroutineFactory,
    ) -> DebateTask:
        is_shadow = debate_request.is_shadow
        max_running = debate_request.settings.limits.concurrent_debates
        # Background debates are counted separately, against half of the limit.
        if self._running_counts[is_shadow] >= (max_running / 2 if is_shadow else max_running):
            raise build_rate_limit_error(
                "The proxy has reached limits.concurrent_debates.", "overloaded", 1
            )
        debate_task = DebateTask(run_debate, self._task_manager)
        shared_key = (cache_key, debate_request.writes_cache)
        self._running_counts[is_shadow] += 1
        if cache_key and is_shared(debate_request):
            self._shared_tasks[shared_key] = debate_task

        def on_task_done(task: asyncio.Task[DebateResult]) -> None:
            self._running_counts[is_shadow] -= 1
            if self._shared_tasks.get(shared_key) is debate_task:
                del self._shared_tasks[shared_key]
            # Retrieve the exception; with no subscribers left, asyncio would log it as unhandled.
            _ = task.cancelled() or task.exception()

        debate_task.task.add_done_callback(on_task_done)
        return debate_task


class Subscription:
    """A request's access to events and a result. Use it in `with`, or call `unsubscribe`."""

    def __init__(
        self,
        source: DebateTask | DebateResult,
        cache_status: CacheStatus,
        is_initiator: bool = False,
    ) -> None:
        self._source = source
        self._cache_status = cache_status
        self.is_initiator = is_initiator
        # Only a streamed request has chunks. The debate holds every other event anyway.
        self._buffer: list[ChoiceEvent] = []
        # Created by the first wait, so a request that reads no events allocates none.
        self._wakeup: asyncio.Event | None = None
        if isinstance(source, DebateTask):
            source.subscriptions.append(self)

    @property
    def id(self) -> str:
        source = self._source
        return source.id if isinstance(source, DebateTask) else str(source.debate["id"])

    @property
    def cache_status(self) -> CacheStatus:
        source = self._source
        return (
            "hit"
            if isinstance(source, DebateTask) and source.follows_another_replica
            else self._cache_status
        )

    @property
    def is_done(self) -> bool:
        return isinstance(self._source, DebateResult) or self._source.task.done()

    def buffer_event(self, choice_index: int, event: Event) -> None:
        self._buffer.append((choice_index, event))
        if self._wakeup:
            self._wakeup.set()

    async def events(self) -> AsyncIterator[ChoiceEvent]:
        """Yield every event since this subscription was created, until the debate ends."""
        while self._buffer or not self.is_done:
            for choice_event in await self.read_events():
                yield choice_event

    async def read_events(self, timeout_seconds: float | None = None) -> list[ChoiceEvent]:
        """Remove and return the buffered events, waiting up to `timeout_seconds` for the first.

        The list is empty after a timeout, or once the debate has ended and all have been read.
        """
        source = self._source
        if not self._buffer and isinstance(source, DebateTask) and not source.task.done():
            await self._wait_for_event(source.task, timeout_seconds)
        events, self._buffer = self._buffer, []
        return events

    async def _wait_for_event(
        self, task: asyncio.Task[DebateResult], timeout_seconds: float | None
    ) -> None:
        if (wakeup := self._wakeup) is None:
            wakeup = self._wakeup = asyncio.Event()
            task.add_done_callback(lambda _: wakeup.set())
        wakeup.clear()
        if timeout_seconds is None:
            await wakeup.wait()
            return
        # A timer is cheaper than `asyncio.timeout`, and this runs for each streamed chunk.
        timer = asyncio.get_running_loop().call_later(max(timeout_seconds, 0.01), wakeup.set)
        try:
            await wakeup.wait()
        finally:
            timer.cancel()

    async def get_result(self) -> DebateResult:
        """Raises `ApiError` if the debate failed."""
        if isinstance(self._source, DebateResult):
            return self._source
        result = await asyncio.shield(self._source.task)
        return result if self.is_initiator else result.copy_as_cache_hit()

    def unsubscribe(self) -> None:
        source = self._source
        if isinstance(source, DebateTask) and self in source.subscriptions:
            source.subscriptions.remove(self)
            if not source.subscriptions and not source.task.done():
                source.on_last_unsubscribe()

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_: object) -> None:
        self.unsubscribe()
