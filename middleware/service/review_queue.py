"""Debates paused for a human judge. They are stored durably, so any process can resume them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from graphs.runtime.human_review import (
    HumanQuestion,
    HumanVerdict,
    ResumeInput,
    ReviewAction,
    TimedOut,
)
from middleware.errors import ApiError
from middleware.schemas.review import DecidedRecord, PausedRecord, QueueEntry, ReviewListItem
from middleware.schemas.transcript import ReviewRequest
from middleware.service.auth import Caller
from middleware.service.debate import Debate
from middleware.service.request import DebateRequest
from middleware.service.resends import ResendIndex
from middleware.service.resolver import RequestResolver
from middleware.service.result import DebateResult, parse_result, serialize_result
from middleware.service.snapshots import restore_debate, serialize_debate
from middleware.service.tasks import generate_debate_id
from middleware.service.transcripts import (
    DECIDED_TABLE,
    PAUSED_TABLE,
    TranscriptStore,
    build_not_found_error,
    build_transcript,
)
from middleware.stores.errors import StoreError
from middleware.stores.key_value.base import KeyValueStore
from middleware.stores.records.base import RecordStore

# One table of `QueueEntry` for all tenants, so that a sweep does not read the large snapshots.
_QUEUE_TABLE = "queue"
_SWEEP_INTERVAL_SECONDS = 0.5
# A waiting request also polls, in case a process dies between storing a verdict and dequeuing.
_POLL_INTERVAL_SECONDS = 15
# TTL of the lease for an action that calls models. It expires only if the process dies.
_ACTION_LEASE_SECONDS = 120
# Minimum TTL of a verdict, even without a transcript, so that a resend after a restart gets it.
_MIN_VERDICT_TTL_SECONDS = 600

log = logging.getLogger("debate.waiting")


class ReviewQueue:
    def __init__(
        self,
        records: RecordStore,
        store: KeyValueStore,
        transcripts: TranscriptStore,
        get_resolver: Callable[[], RequestResolver],
        run_debate: Callable[[Debate], Awaitable[DebateResult]],
        instance_id: str,
    ) -> None:
        self._records = records
        self._store = store
        self._transcripts = transcripts
        self._get_resolver = get_resolver
        self._run_debate = run_debate
        self._instance_id = instance_id
        self._resends = ResendIndex(records)
        # For each waiting request in this process, the event that wakes it and its debate's ID.
        self._waiters: dict[asyncio.Event, str] = {}
        self._is_draining = False

    async def enqueue_debate(self, debate: Debate, result: DebateResult) -> None:
        """Store a newly paused debate, and add it to the queue and the resend index."""
        debate_request = debate.debate_request
        timeout = debate_request.endpoint.debate.get_human_timeout_seconds() or 0
        expires = time.time() + timeout

        async def write_records() -> None:
            await self._store_paused_debate(debate, result, expires)
            await self._index_request(debate_request, debate.id, expires)

        # A client disconnect between the writes would leave a debate that never times out.
        await asyncio.shield(write_records())

    async def _store_paused_debate(
        self, debate: Debate, result: DebateResult, expires: float
    ) -> None:
        assert debate.paused is not None
        tenant = debate.debate_request.caller.tenant
        review_request = cast(ReviewRequest, {**debate.paused.review_request, "expires": expires})
        record: PausedRecord = {
            "transcript": {**build_transcript(debate, result), "docket": review_request},
            "snapshot": serialize_debate(debate, result),
        }
        entry: QueueEntry = {
            "id": debate.id,
            "endpoint": debate.debate_request.endpoint_name,
            "created": debate.start_time,
            **review_request,
            "tenant": tenant,
        }
        await self._records.put(f"{PAUSED_TABLE}/{tenant}", debate.id, {**record})
        await self._records.put(_QUEUE_TABLE, debate.id, {**entry})

    async def _index_request(
        self, debate_request: DebateRequest, debate_id: str, expires: float
    ) -> None:
        ttl = max(0, expires - time.time()) + _get_verdict_ttl(debate_request)
        await self._resends.add_entry(debate_request, debate_id, ttl)

    async def find_resent_debate(self, debate_request: DebateRequest) -> DebateResult | None:
        """Return the result so far of the debate that an identical earlier request started.

        The result has no choices if that debate is still paused. A verdict is returned only if a
        request waited for it and none received it, so a verdict is never reused like a cache entry.
        """
        tenant = debate_request.caller.tenant
        if not (debate_id := await self._resends.get_debate_id(debate_request)):
            return None
        # Read in this order: a verdict is stored before the paused record is deleted.
        paused_record = await self._get_paused_record(tenant, debate_id)
        decided_record = await self._get_decided_record(tenant, debate_id)
        if paused_record and not decided_record:
            expires = paused_record["transcript"]["docket"]["expires"]
            await self._index_request(debate_request, debate_id, expires)
            return parse_result(paused_record["snapshot"]["so_far"])
        await self._resends.remove_entry(debate_request, debate_id)
        if decided_record and await self._resends.was_awaited(tenant, debate_id):
            return parse_result(decided_record["outcome"])
        return None

    async def wait_for_verdict(self, debate_request: DebateRequest, debate_id: str) -> DebateResult:
        """Wait until any process decides the debate. Raises `ApiError` if this process drains."""
        wake_event = asyncio.Event()
        self._waiters[wake_event] = debate_id
        try:
            while not self._is_draining:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                        await wake_event.wait()
                wake_event.clear()
                if result := await self._poll_verdict(debate_request, debate_id):
                    return result
        finally:
            del self._waiters[wake_event]
        message = (
            f"The proxy is shutting down. Debate {debate_id} is still waiting for its judge: "
            "send the same request again to get the verdict."
        )
        headers = {"x-debate-id": debate_id, "retry-after": "1"}
        raise ApiError(503, message, code="shutting_down", headers=headers)

    async def _poll_verdict(
        self, debate_request: DebateRequest, debate_id: str
    ) -> DebateResult | None:
        try:
            # Read in this order: a verdict is stored before the queue entry is deleted.
            queue_entry = await self._records.get(_QUEUE_TABLE, debate_id)
            decided_record = await self._get_decided_record(debate_request.caller.tenant, debate_id)
        except StoreError:
            return None  # The debate is durable, so poll again later.
        if decided_record:
            with suppress(StoreError):
                await self._resends.remove_entry(debate_request, debate_id)
            return parse_result(decided_record["outcome"])
        if not queue_entry:
            message = f"Debate {debate_id} was deleted before its verdict."
            raise ApiError(410, message, code="debate_deleted")
        return None

    def interrupt_waiters(self) -> None:
        """Fail every current and future `wait_for_verdict`. The debates stay in the queue."""
        self._is_draining = True
        for wake_event in self._waiters:
            wake_event.set()

    async def list_reviews(self, caller: Caller) -> list[ReviewListItem]:
        """Return the caller's paused debates, oldest first."""
        items = [
            cast(ReviewListItem, {key: value for key, value in entry.items() if key != "tenant"})
            for entry in await self._list_entries()
            if entry["tenant"] == caller.tenant and caller.can_use_endpoint(entry["endpoint"])
        ]
        return sorted(items, key=lambda item: item["created"])

    async def apply_review_action(
        self, caller: Caller, debate_id: str, action: ReviewAction
    ) -> None:
        """Resume the debate's graph with `action`."""
        if isinstance(action, HumanVerdict):
            return await self._resume_debate(caller, debate_id, action)
        # A question or a timeout may call models, so only one process may apply it.
        lease_key, owner = f"lease/move/{caller.tenant}/{debate_id}", generate_debate_id()
        if await self._store.acquire_lease(lease_key, owner, _ACTION_LEASE_SECONDS) != owner:
            raise ApiError(409, "The debaters are answering another question.", code="debate_busy")
        try:
            return await self._resume_debate(caller, debate_id, action)
        finally:
            await self._store.release_lease(lease_key, owner)

    async def _resume_debate(self, caller: Caller, debate_id: str, action: ReviewAction) -> None:
        record = await self._get_paused_record(caller.tenant, debate_id)
        if await self._get_decided_record(caller.tenant, debate_id):
            await self._dequeue_debate(caller.tenant, debate_id)
            raise _build_already_decided_error()
        if not record or not caller.can_use_endpoint(record["transcript"]["endpoint"]):
            raise build_not_found_error()
        review_request, snapshot = record["transcript"]["docket"], record["snapshot"]
        _validate_action(action, review_request)
        resolver = self._get_resolver()
        debate = restore_debate(debate_id, snapshot, caller, resolver, self._instance_id)
        debate.resume_input = ResumeInput(snapshot["state"], action)
        result = await self._run_debate(debate)
        if not debate.paused:
            await self._store_verdict(debate, result)
        elif await self._records.get(_QUEUE_TABLE, debate_id):
            expires = review_request["expires"]
            await asyncio.shield(self._store_paused_debate(debate, result, expires))
            # Another process may have stored a verdict during that write.
            if await self._get_decided_record(caller.tenant, debate_id):
                await self._dequeue_debate(caller.tenant, debate_id)

    async def _store_verdict(self, debate: Debate, result: DebateResult) -> None:
        debate_request, tenant = debate.debate_request, debate.debate_request.caller.tenant
        record: DecidedRecord = {"outcome": serialize_result(result)}
        if debate_request.keeps_transcript:
            record["transcript"] = build_transcript(debate, result)
        ttl = _get_verdict_ttl(debate_request)
        if not await self._records.put_if_absent(
            f"{DECIDED_TABLE}/{tenant}", debate.id, {**record}, ttl
        ):
            raise _build_already_decided_error()
        await self._dequeue_debate(tenant, debate.id)
        if debate_request.keeps_transcript:
            await self._transcripts.save_transcript(debate, result, None)

    async def _dequeue_debate(self, tenant: str, debate_id: str) -> None:
        await self._records.delete(f"{PAUSED_TABLE}/{tenant}", debate_id)
        await self._records.delete(_QUEUE_TABLE, debate_id)
        for wake_event, awaited_id in self._waiters.items():
            if awaited_id == debate_id:
                wake_event.set()

    async def remove_debates(self, caller: Caller, debate_id: str | None = None) -> None:
        """Remove the caller's debate `debate_id` from the queue, or all of them if it is None."""
        for item in await self.list_reviews(caller):
            if debate_id in (None, item["id"]):
                await self._dequeue_debate(caller.tenant, item["id"])
        if debate_id is None:
            await self._resends.clear_tenant(caller.tenant)

    async def run_sweeper(self, only_awaited: bool = False) -> None:
        """Time out expired debates, and wake the requests whose debates have left the queue.

        With `only_awaited`, time out only the debates that this process waits for. A CLI command
        sets it, because its upstreams may differ from those of a server that shares its records.
        """
        timeout_tasks: dict[str, asyncio.Task[None]] = {}
        # One task for each timeout, so that a slow fallback judge does not delay the others.
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_SWEEP_INTERVAL_SECONDS)
                timeout_tasks = {
                    key: task for key, task in timeout_tasks.items() if not task.done()
                }
                for entry in await self._sweep_queue(only_awaited):
                    if entry["id"] not in timeout_tasks:
                        timeout_tasks[entry["id"]] = group.create_task(self._apply_timeout(entry))

    async def _sweep_queue(self, only_awaited: bool) -> list[QueueEntry]:
        """Return the expired entries, and wake the waiters whose entries no longer exist."""
        waiters = dict(self._waiters)
        try:
            entries = await self._list_entries() if waiters or not only_awaited else []
        except StoreError:
            return []
        queued_ids, awaited_ids = {entry["id"] for entry in entries}, set(waiters.values())
        for wake_event, debate_id in waiters.items():
            if debate_id not in queued_ids:
                wake_event.set()
        expired_entries = (entry for entry in entries if entry["expires"] <= time.time())
        return [
            entry for entry in expired_entries if entry["id"] in awaited_ids or not only_awaited
        ]

    async def _apply_timeout(self, entry: QueueEntry) -> None:
        try:
            await self.apply_review_action(Caller(entry["tenant"]), entry["id"], TimedOut())
        except ApiError as error:
            if error.status == 404:
                with suppress(StoreError):
                    await self._dequeue_debate(entry["tenant"], entry["id"])
        except StoreError:
            pass  # The next sweep retries.
        except Exception:
            # A corrupt record must not stop the sweeper.
            log.exception("timeout failed", extra={"fields": {"debate_id": entry["id"]}})

    async def _list_entries(self) -> list[QueueEntry]:
        return cast(list[QueueEntry], await self._records.list_persistent(_QUEUE_TABLE))

    async def _get_paused_record(self, tenant: str, debate_id: str) -> PausedRecord | None:
        return cast(
            PausedRecord | None, await self._records.get(f"{PAUSED_TABLE}/{tenant}", debate_id)
        )

    async def _get_decided_record(self, tenant: str, debate_id: str) -> DecidedRecord | None:
        return cast(
            DecidedRecord | None, await self._records.get(f"{DECIDED_TABLE}/{tenant}", debate_id)
        )


def _get_verdict_ttl(debate_request: DebateRequest) -> float:
    if debate_request.keeps_transcript:
        return max(_MIN_VERDICT_TTL_SECONDS, debate_request.settings.transcript_ttl_seconds)
    return _MIN_VERDICT_TTL_SECONDS


def _validate_action(action: ReviewAction, review_request: ReviewRequest) -> None:
    if not isinstance(action, TimedOut) and review_request["expires"] <= time.time():
        raise ApiError(409, "The review of this debate has timed out.", code="debate_timed_out")
    if isinstance(action, HumanQuestion) and not review_request["questions_left"]:
        message = "This debate has reached its question limit (`judge.questions`)."
        raise ApiError(409, message, code="no_questions_left")
    position_count = len(review_request["positions"])
    if isinstance(action, HumanVerdict) and (action.winner or 0) >= position_count:
        message = f"winner must be null, or a position's index below {position_count}."
        raise ApiError(400, message, param="winner")


def _build_already_decided_error() -> ApiError:
    return ApiError(409, "This debate already has a verdict.", code="already_decided")
