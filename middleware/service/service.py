"""The request path that all interfaces share: limits, cache, graph and transcript."""

import random
import secrets
from functools import partial
from typing import Self

from graphs.core.models import Json
from middleware.errors import SettingsError
from middleware.service.auth import ANONYMOUS_CALLER, Caller
from middleware.service.background import TaskManager
from middleware.service.cache import ResultCache, compute_cache_key, is_cacheable, is_shared
from middleware.service.comparisons import ComparisonRunner, build_direct_request
from middleware.service.debate import DEFAULT_RUN_OPTIONS, Debate, RunOptions
from middleware.service.leases import cancel_if_no_waiters, run_with_lease
from middleware.service.quotas import QuotaEnforcer
from middleware.service.request import DebateRequest
from middleware.service.resolver import RequestResolver
from middleware.service.result import DebateResult
from middleware.service.review_queue import ReviewQueue
from middleware.service.runner import DebateRunner
from middleware.service.tasks import CacheStatus, DebateTask, DebateTaskRegistry, Subscription
from middleware.service.transcripts import TranscriptStore
from middleware.settings.schema import Settings
from middleware.stores.factory import open_record_store, open_store
from middleware.telemetry.telemetry import Telemetry
from middleware.upstream.http import HttpClient
from middleware.upstream.retries import UpstreamRegistry


class Service:
    """An async context manager. Create it in the event loop that will use it."""

    def __init__(
        self, settings: Settings, instance_id: str | None = None, is_server: bool = False
    ) -> None:
        if not settings.upstreams:
            raise SettingsError("No upstream is configured: set OPENAI_BASE_URL or OPENAI_API_KEY.")
        # Sent to upstreams, to detect a request that loops back to this proxy.
        self.instance_id = instance_id or secrets.token_hex(8)
        # False for a CLI command, which shares a server's records but must not modify its debates.
        self._is_server = is_server
        self.telemetry = Telemetry(settings)
        self.store = open_store(settings, self.telemetry.metrics.redis_up.set)
        self._task_manager = TaskManager()
        self._debate_tasks = DebateTaskRegistry(self._task_manager)
        self.quotas = QuotaEnforcer(self.store, self._task_manager)
        self._runner = DebateRunner(self.quotas, self.telemetry)
        self._comparisons = ComparisonRunner(
            self._start_background_debate, self._task_manager, self.telemetry.metrics
        )
        self.cache = ResultCache(self.store)
        self.records = open_record_store(settings)
        self.transcripts = TranscriptStore(self.store, self.records)
        self.review_queue = ReviewQueue(
            self.records,
            self.store,
            self.transcripts,
            lambda: self.resolver,
            self._runner.run_debate,
            self.instance_id,
        )
        self._http_client = HttpClient()
        self.resolver = RequestResolver(
            settings, UpstreamRegistry(settings.upstreams, self._http_client)
        )

    async def __aenter__(self) -> Self:
        self._task_manager.start_cancellable_task(
            self.review_queue.run_sweeper(only_awaited=not self._is_server)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._task_manager.close()
        await self._http_client.aclose()
        await self.store.close()
        await self.records.close()
        self.telemetry.close()

    @property
    def settings(self) -> Settings:
        return self.resolver.settings

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings` to new requests. Running requests keep their settings."""
        upstreams = UpstreamRegistry(settings.upstreams, self._http_client, self.resolver.upstreams)
        self.resolver = RequestResolver(settings, upstreams)
        self.telemetry.metrics.initialize_series(settings)

    def begin_drain(self) -> None:
        """End the requests that wait for a human judge, which would outlast `drain_seconds`."""
        self.review_queue.interrupt_waiters()

    def resolve_request(
        self, body: Json, endpoint_name: str | None = None, caller: Caller = ANONYMOUS_CALLER
    ) -> DebateRequest:
        """Resolve a valid Chat Completions request that was not received over HTTP."""
        endpoint_name = self.resolver.choose_endpoint(caller, endpoint_name, body.get("model"))
        return self.resolver.resolve_request(caller, body, endpoint_name, self.instance_id)

    async def subscribe(self, debate_request: DebateRequest) -> Subscription:
        """Subscribe to a cached result or an existing debate, or else start a new debate."""
        await self.quotas.count_request(debate_request.caller)
        if subscription := await self._join_resent_debate(debate_request):
            return subscription
        request_to_shadow = None
        if debate_request.endpoint.shadow is not None:
            if random.random() < debate_request.endpoint.shadow:
                request_to_shadow = debate_request
            debate_request = build_direct_request(debate_request)
        cache_key = compute_cache_key(debate_request) if is_cacheable(debate_request) else None
        cache_status: CacheStatus = "miss" if cache_key and debate_request.reads_cache else "bypass"
        metrics = self.telemetry.metrics

        if cache_key and debate_request.reads_cache:
            if cached_result := await self.cache.get_result(cache_key):
                metrics.record_cache_lookup(debate_request.endpoint_name, "hit")
                self._record_cache_savings(debate_request, cached_result)
                return Subscription(cached_result.copy_as_cache_hit(), "hit")
            if running_task := self._debate_tasks.find_joinable_task(debate_request, cache_key):
                metrics.record_cache_lookup(debate_request.endpoint_name, "shared")
                running_task.add_result_callback(
                    partial(self._record_cache_savings, debate_request)
                )
                return Subscription(running_task, "hit")
        debate_task = self._start_debate_task(debate_request, cache_key, request_to_shadow)
        metrics.record_cache_lookup(debate_request.endpoint_name, cache_status)
        return Subscription(debate_task, cache_status, is_initiator=True)

    async def start_debate(
        self, debate_request: DebateRequest, options: RunOptions
    ) -> Subscription:
        """Start a debate that is not cached, shared or shadowed, as `options` affect its result."""
        await self.quotas.count_request(debate_request.caller)
        run_debate = partial(self._run_and_store_debate, debate_request, None, options=options)
        debate_task = self._debate_tasks.start_task(debate_request, None, run_debate)
        return Subscription(debate_task, "bypass", is_initiator=True)

    async def _join_resent_debate(self, debate_request: DebateRequest) -> Subscription | None:
        """Subscribe to the human-judged debate of an identical earlier request, if there is one."""
        # A CLI command always starts its own debates: a dataset may repeat a question.
        if not (self._is_server and debate_request.endpoint.debate.has_human_judge):
            return None
        result = await self.review_queue.find_resent_debate(debate_request)
        if result is None:
            return None
        self.telemetry.metrics.record_cache_lookup(debate_request.endpoint_name, "bypass")
        if result.choices or debate_request.responds_async:
            return Subscription(result, "bypass")
        debate_id = result.debate["id"]
        debate_task = self._debate_tasks.start_task(
            debate_request,
            None,
            lambda _: self.review_queue.wait_for_verdict(debate_request, debate_id),
        )
        debate_task.id = debate_id
        return Subscription(debate_task, "bypass", is_initiator=True)

    def _start_debate_task(
        self,
        debate_request: DebateRequest,
        cache_key: str | None,
        request_to_shadow: DebateRequest | None = None,
    ) -> DebateTask:
        debate_task = self._debate_tasks.start_task(
            debate_request,
            cache_key,
            partial(self._run_debate_task, debate_request, cache_key, request_to_shadow),
        )
        if cache_key and _is_shared_across_replicas(debate_request):
            debate_task.on_last_unsubscribe = lambda: self._task_manager.start_task(
                cancel_if_no_waiters(self.store, cache_key, debate_task)
            )
        return debate_task

    async def _run_debate_task(
        self,
        debate_request: DebateRequest,
        cache_key: str | None,
        request_to_shadow: DebateRequest | None,
        debate_task: DebateTask,
    ) -> DebateResult:
        run_debate = partial(self._run_and_store_debate, debate_request, cache_key, debate_task)
        if cache_key and _is_shared_across_replicas(debate_request):
            result = await run_with_lease(
                self.store,
                cache_key,
                debate_task,
                run_debate,
                partial(self._record_cache_savings, debate_request),
            )
        else:
            result = await run_debate()
        if request_to_shadow:
            self._comparisons.start_shadow_debate(request_to_shadow, result)
        elif self._is_server:
            self._comparisons.sample_verification(debate_request, result)
        return result

    async def _run_and_store_debate(
        self,
        debate_request: DebateRequest,
        cache_key: str | None,
        debate_task: DebateTask,
        options: RunOptions = DEFAULT_RUN_OPTIONS,
    ) -> DebateResult:
        debate = Debate(debate_task.id, debate_request, debate_task.publish_event, options)
        result = await self._runner.run_debate(debate)
        if debate.paused:
            await self.review_queue.enqueue_debate(debate, result)
            if debate_request.responds_async:
                return result
            return await self.review_queue.wait_for_verdict(debate_request, debate.id)
        if debate_request.keeps_transcript:
            await self.transcripts.save_transcript(debate, result, cache_key)
        if cache_key and debate_request.writes_cache:
            await self.cache.store_if_reusable(cache_key, debate, result)
        return result

    def _record_cache_savings(self, debate_request: DebateRequest, result: DebateResult) -> None:
        tokens = result.usage["total_tokens"]
        self.telemetry.metrics.record_savings(
            debate_request.endpoint_name, "cache", tokens, result.cost
        )

    def _start_background_debate(self, debate_request: DebateRequest) -> Subscription:
        debate_task = self._start_debate_task(debate_request, None)
        return Subscription(debate_task, "bypass", is_initiator=True)


def _is_shared_across_replicas(debate_request: DebateRequest) -> bool:
    """Return True if other replicas can share this debate through its cache entry."""
    return (
        debate_request.settings.redis_url is not None
        and is_shared(debate_request)
        and debate_request.writes_cache
    )
