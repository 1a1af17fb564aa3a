"""asyncio helpers."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")


async def gather_or_cancel(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run `coroutines` concurrently. The first exception cancels the others and is raised."""
    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


Arguments = TypeVarTuple("Arguments")

_MAX_INLINE_CHARACTERS = 4000


async def run_in_thread_if_large(
    character_count: int, function: Callable[[*Arguments], T], *arguments: *Arguments
) -> T:
    """Call `function` inline for a small input, where a thread costs more than the call."""
    if character_count <= _MAX_INLINE_CHARACTERS:
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)
