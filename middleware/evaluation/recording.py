"""Records each model call, and replays it for every variant and run that repeats it."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from graphs.answers import ParsedQuestion
from graphs.core.models import (
    CONTEXT_OVERFLOW,
    Json,
    ModelClient,
    ModelError,
    ModelRequest,
    ModelResponse,
)
from middleware.errors import ProxyError
from middleware.evaluation.budget import BudgetExceededError, BudgetLimiter, Usage
from middleware.evaluation.call_store import CallStore
from middleware.evaluation.results import FINAL_STEP
from middleware.service.metering import UpstreamModelClient
from middleware.settings.schema import Settings
from middleware.upstream.error_rules import KEY_REJECTED, classify_error
from middleware.upstream.pricing import compute_call_cost, get_service_tier
from middleware.upstream.usage import (
    estimate_completion_tokens,
    estimate_tokens,
    get_max_tokens,
    make_usage,
)

DEFAULT_COMPLETION_TOKENS = 300

# Only these errors are recorded. The next run retries any other failed call.
_PERMANENT_ERROR_CODES = frozenset({CONTEXT_OVERFLOW, "content_filter", "content_policy_violation"})
# Errors that are independent of the example.
_OUTAGE_STATUSES = frozenset({401, 404})
_OUTAGE_CODES = frozenset({KEY_REJECTED, "upstream_unreachable"})
_MIN_OUTAGE_FAILURES = 12
_MIN_OUTAGE_EXAMPLES = 8
_MAX_FAILURES_BEFORE_FIRST_SUCCESS = 200

# Upstream and model.
_Route = tuple[str | None, str | None]
# Route, round number, role, agent index and repeat index.
_CallId = tuple[_Route, int, str, int, int]


class _CachedCall(NamedTuple):
    body: Json
    result: ModelResponse | ModelError
    usage: Usage


@dataclass(slots=True)
class ExampleCallCache:
    """The calls for one example. Its variants run sequentially, so no call is sent twice."""

    identity: str
    # Request bodies share their strings, so comparing them is much faster than hashing them.
    calls: dict[_CallId, list[_CachedCall]] = field(default_factory=dict)
    error_messages: list[str] = field(default_factory=list)
    has_response: bool = False
    # True while every call has come from the call store.
    is_replayed: bool = True
    # True if a budget or a fatal error prevented a call, which invalidates the example's results.
    is_aborted: bool = False
    _questions: list[tuple[Json, ParsedQuestion]] = field(default_factory=list)

    def get_question(self, request: Json) -> ParsedQuestion:
        """Return one shared instance per `request`, because it caches extracted answers."""
        for cached_request, question in self._questions:
            if cached_request == request:
                return question
        self._questions.append((request, question := ParsedQuestion(request)))
        return question


@dataclass(slots=True)
class _FailureStreak:
    """A model's failures since its last response."""

    failure_count: int = 0
    example_indexes: set[int] = field(default_factory=set)

    def record_failure(self, error: ModelError, example_index: int) -> bool:
        """Add `error` to the streak, and return whether the streak indicates an outage.

        One example can cause a 429, a 5xx or a timeout, so these must span consecutive examples.
        The failure count alone is not enough: a rerun sends only the calls that failed before.
        """
        kind = classify_error(error)
        is_outage_error = (
            kind == "out_of_credit"
            or error.status in _OUTAGE_STATUSES
            or error.code in _OUTAGE_CODES
        )
        if not (is_outage_error or kind == "transient"):
            return False
        self.failure_count += 1
        self.example_indexes.add(example_index)
        starts = range(example_index - _MIN_OUTAGE_EXAMPLES + 1, example_index + 1)
        windows = (range(start, start + _MIN_OUTAGE_EXAMPLES) for start in starts)
        fills_window = any(map(self.example_indexes.issuperset, windows))
        return self.failure_count >= _MIN_OUTAGE_FAILURES and (is_outage_error or fills_window)


class CallRecorder:
    """The call store, budget and failure counts that a run's `RecordingModelClient`s share."""

    def __init__(
        self,
        settings: Settings,
        call_store: CallStore,
        limiter: BudgetLimiter,
        dry_run_client: ModelClient | None = None,
    ) -> None:
        """`dry_run_client` replaces the upstreams, and its responses are not stored."""
        self.settings = settings
        self.call_store = call_store
        self.limiter = limiter
        self._dry_run_client = dry_run_client
        self.is_dry_run = dry_run_client is not None
        self.has_response = False
        self.error_counts: Counter[str] = Counter()
        self.is_budget_exhausted = False
        # The runner raises this. Raised inside a graph, it would be reported as a crash.
        self.fatal_error: ProxyError | None = None
        self._failure_streaks: defaultdict[_Route, _FailureStreak] = defaultdict(_FailureStreak)
        self._example_indexes: dict[str, int] = {}

    async def complete_call(
        self, call_cache: ExampleCallCache, model_request: ModelRequest, model_client: ModelClient
    ) -> tuple[ModelResponse, Usage, bool]:
        """Return the response, its usage, and whether `model_client` was called for it.

        `call_cache` is searched first, then the call store. `model_request` must name its route.
        """
        call_id = (
            _get_route(model_request),
            model_request.round,
            model_request.role,
            model_request.agent,
            model_request.repeat_index,
        )
        cached_calls = call_cache.calls.get(call_id, ())
        call = next((call for call in cached_calls if call.body == model_request.body), None)
        was_sent = False
        if call is None:
            call, was_sent = await self._load_or_send(call_cache, model_request, model_client)
            call_cache.calls.setdefault(call_id, []).append(call)
        if isinstance(call.result, ModelError):
            raise call.result
        return call.result, call.usage, was_sent

    def register_example(self, identity: str) -> int:
        """Return the example's index. Indexes follow the order of first registration."""
        return self._example_indexes.setdefault(identity, len(self._example_indexes))

    def record_error(self, call_cache: ExampleCallCache, message: str) -> None:
        call_cache.error_messages.append(message)
        self.error_counts[message] += 1

    def compute_usage(self, model_request: ModelRequest, response_metadata: Json) -> Usage:
        upstream_name, model = map(str, _get_route(model_request))
        token_usage, reported_model = response_metadata["usage"], response_metadata.get("model")
        service_tier = get_service_tier(model_request.body, response_metadata)
        cost = compute_call_cost(
            self.settings, upstream_name, model, token_usage, reported_model, service_tier
        )
        return Usage(1, token_usage["total_tokens"], cost)

    async def _load_or_send(
        self, call_cache: ExampleCallCache, model_request: ModelRequest, model_client: ModelClient
    ) -> tuple[_CachedCall, bool]:
        key = self._compute_key(call_cache.identity, model_request)
        example_index = self.register_example(call_cache.identity)
        was_sent = False
        try:
            if (result := self.call_store.get(key)) is None:
                call_cache.is_replayed = False
                if self._dry_run_client:
                    result = await self._dry_run_client.complete(model_request)
                    self.limiter.add_usage(
                        self.compute_usage(model_request, result.response_metadata)
                    )
                else:
                    result = await self._send_new_call(
                        key, model_request, model_client, example_index
                    )
                    was_sent = True
        except (BudgetExceededError, ProxyError) as error:
            call_cache.is_aborted = True
            if isinstance(error, ProxyError):
                self.fatal_error = self.fatal_error or error
            else:
                self.is_budget_exhausted = True
            raise ModelError(503, "The run has stopped.", code="run_stopped") from None
        if isinstance(result, ModelError):
            self.record_error(call_cache, result.message)
            return _CachedCall(model_request.body, result, Usage()), was_sent
        self.has_response = call_cache.has_response = True
        usage = self.compute_usage(model_request, result.response_metadata)
        return _CachedCall(model_request.body, result, usage), was_sent

    async def _send_new_call(
        self, key: bytes, model_request: ModelRequest, model_client: ModelClient, example_index: int
    ) -> ModelResponse | ModelError:
        expected_usage = Usage()
        if self.limiter.has_budget:
            expected_metadata = {"usage": estimate_call_usage(model_request)}
            expected_usage = self.compute_usage(model_request, expected_metadata)
        route = _get_route(model_request)
        async with self.limiter.reserve_call(expected_usage, str(model_request.model_spec.model)):
            if self.fatal_error:
                raise self.fatal_error
            try:
                response = await model_client.complete(model_request)
            except ModelError as error:
                has_only_failures = (
                    not self.has_response
                    and self.error_counts.total() >= _MAX_FAILURES_BEFORE_FIRST_SUCCESS
                )
                if error.code in _PERMANENT_ERROR_CODES:
                    self.call_store.put(key, error)
                elif has_only_failures or self._failure_streaks[route].record_failure(
                    error, example_index
                ):
                    raise build_outage_error(error.message) from None
                return error
            self._failure_streaks.pop(route, None)
            self.limiter.add_usage(self.compute_usage(model_request, response.response_metadata))
            self.call_store.put(key, response)
            return response

    def _compute_key(self, identity: str, model_request: ModelRequest) -> bytes:
        """The hashed values are a stored format: changing them invalidates recorded calls."""
        upstream_name = str(model_request.model_spec.upstream)
        upstream = self.settings.upstreams[upstream_name]
        # The built-in model listens on a different port in each run.
        base_url = None if upstream_name == "local" and upstream.model else upstream.base_url
        call_fields = [
            upstream_name,
            base_url,
            upstream.query,
            model_request.model_spec.model,
            model_request.round,
            model_request.role,
            model_request.agent,
        ]
        if model_request.repeat_index:
            call_fields.append(model_request.repeat_index)
        content = orjson.dumps(
            [identity, call_fields, model_request.body], option=orjson.OPT_SORT_KEYS
        )
        return hashlib.sha256(content).digest()


@dataclass(slots=True)
class CallTotals:
    """The usage and latency of one debate's calls, whether they were sent or replayed."""

    latency_seconds: float = 0.0
    usage_by_round: defaultdict[int, Usage] = field(default_factory=lambda: defaultdict(Usage))


@dataclass(frozen=True, slots=True)
class RecordingModelClient:
    """Replays the recorded calls of one debate, and sends and records the others."""

    wrapped: UpstreamModelClient
    recorder: CallRecorder
    call_cache: ExampleCallCache
    totals: CallTotals

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        upstream, model = self.wrapped.resolve_route(model_request)
        route = {"model": model, "upstream": upstream.name}
        model_spec = model_request.model_spec.model_copy(update=route)
        totals, start_seconds = self.totals, self.totals.latency_seconds
        # Yield, so that concurrent calls read their start time before a replayed call returns.
        await asyncio.sleep(0)
        response, usage, was_sent = await self.recorder.complete_call(
            self.call_cache, replace(model_request, model_spec=model_spec), self.wrapped
        )
        if not was_sent:
            # `tokens_per_debate` must end a replayed debate at the same call as the recorded one.
            self.wrapped.record_response(model_request, response)
        totals.latency_seconds = max(totals.latency_seconds, start_seconds + response.seconds)
        step = model_request.round if model_request.role in ("agent", "matcher") else FINAL_STEP
        totals.usage_by_round[step] += usage
        return response


def _get_route(model_request: ModelRequest) -> _Route:
    return model_request.model_spec.upstream, model_request.model_spec.model


def estimate_call_usage(model_request: ModelRequest) -> Json:
    """Return an OpenAI `usage` object, assuming a completion of the maximum requested length."""
    body = model_request.body
    completion_tokens = estimate_completion_tokens(get_max_tokens(body), DEFAULT_COMPLETION_TOKENS)
    return make_usage(estimate_tokens(body), completion_tokens)


def build_outage_error(message: str) -> ProxyError:
    return ProxyError(f"The calls are failing: {message} Run the same command again to resume.")
