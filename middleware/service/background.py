"""Background tasks that may outlive the request that started them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class TaskManager:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._cancellable_tasks: set[asyncio.Task[None]] = set()

    def start_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that `close` waits for."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def start_cancellable_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Start a task that `close` cancels. No request may wait for it."""
        task = self.start_task(coroutine)
        self._cancellable_tasks.add(task)
        task.add_done_callback(self._cancellable_tasks.discard)

    async def close(self) -> None:
        for task in self._cancellable_tasks:
            task.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks)
