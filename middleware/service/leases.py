"""A lease lets one replica run a debate while the others wait for its cache entry."""

import asyncio
from collections.abc import Awaitable, Callable

from middleware.service.cache import ResultCache
from middleware.service.result import DebateResult
from middleware.service.tasks import DebateTask, generate_debate_id
from middleware.stores.key_value.base import KeyValueStore

# The lease of a crashed owner expires this long after its last renewal.
LEASE_SECONDS = 3.0
_POLL_INTERVAL_SECONDS = 0.05
# The owner value of the `wanted/` key, which waiting replicas renew.
_WAITERS_OWNER = "followers"


async def run_with_lease(
    store: KeyValueStore,
    cache_key: str,
    debate_task: DebateTask,
    run_debate: Callable[[], Awaitable[DebateResult]],
    on_cache_hit: Callable[[DebateResult], None],
) -> DebateResult:
    """Run the debate under a lease, or return the entry that the lease's owner stored."""
    lease_key, owner, cache = f"lease/{cache_key}", debate_task.id, ResultCache(store)

    def use_cached_result(cached_result: DebateResult) -> DebateResult:
        debate_task.id, debate_task.follows_another_replica = cached_result.debate["id"], True
        on_cache_hit(cached_result)
        return cached_result.copy_as_cache_hit()

    while (current_owner := await store.acquire_lease(lease_key, owner, LEASE_SECONDS)) != owner:
        debate_task.follows_another_replica = True
        # `x-debate-id` may be sent before the result, and must name the lease owner's transcript.
        debate_task.id = (
            current_owner
            if current_owner.startswith("deb_") and current_owner[4:].isalnum()
            else generate_debate_id()
        )
        await store.acquire_lease(f"wanted/{cache_key}", _WAITERS_OWNER, LEASE_SECONDS / 4)
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if cached_result := await cache.get_result(cache_key):
            return use_cached_result(cached_result)

    renewal_task = asyncio.create_task(_renew_lease(store, lease_key, owner))
    try:
        # The previous owner may have finished just before this replica acquired the lease.
        if cached_result := await cache.get_result(cache_key):
            return use_cached_result(cached_result)
        debate_task.id, debate_task.follows_another_replica = owner, False
        return await run_debate()
    finally:
        renewal_task.cancel()
        await store.release_lease(lease_key, owner)


async def cancel_if_no_waiters(
    store: KeyValueStore, cache_key: str, debate_task: DebateTask
) -> None:
    """Cancel a task that has no local subscriptions once no other replica waits for it."""
    while (
        not debate_task.follows_another_replica
        and not debate_task.subscriptions
        and not debate_task.task.done()
    ):
        if (
            await store.acquire_lease(f"wanted/{cache_key}", debate_task.id, 0.001)
            != _WAITERS_OWNER
        ):
            break
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    if not debate_task.subscriptions:
        debate_task.task.cancel()


async def _renew_lease(store: KeyValueStore, lease_key: str, owner: str) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 4)
        await store.acquire_lease(lease_key, owner, LEASE_SECONDS)
