"""The model clients of one debate. `MeteredModelClient` wraps `UpstreamModelClient`."""

import asyncio
import time
from collections.abc import Callable

from graphs.core.models import Json, ModelClient, ModelError, ModelRequest, ModelResponse
from middleware.service.answer_usage import CompletedCall
from middleware.service.request import DebateRequest
from middleware.settings.schema import Settings
from middleware.telemetry.records import Attempt, AttemptResult
from middleware.upstream.client import UpstreamClient
from middleware.upstream.pricing import compute_call_cost, get_service_tier
from middleware.upstream.redaction import describe_error
from middleware.upstream.usage import add_usage, estimate_tokens, has_token_counts, make_usage

# The upstream may have generated tokens before these errors.
_BILLED_ERROR_CODES = ("upstream_timeout", "upstream_unreadable")

# Returns the client to insert between `MeteredModelClient` and the given `UpstreamModelClient`.
ModelClientWrapper = Callable[["UpstreamModelClient"], ModelClient]


class MeteredModelClient:
    """Enforces `deadline_seconds` and `tokens_per_debate`, and counts the calls."""

    def __init__(
        self, debate_request: DebateRequest, wrap_model_client: ModelClientWrapper | None = None
    ) -> None:
        self._debate_request = debate_request
        self._upstream_client = upstream_client = UpstreamModelClient(debate_request)
        self._wrapped = wrap_model_client(upstream_client) if wrap_model_client else upstream_client
        now = asyncio.get_running_loop().time()
        self._deadline = now + debate_request.endpoint.deadline_seconds
        self._reserved_tokens = 0
        self.call_count = 0
        self.completed_calls: list[CompletedCall] = []
        # `upstream_client` updates both in place.
        self.usage = upstream_client.usage
        self.attempts = upstream_client.attempts

    @property
    def cost(self) -> float | None:
        costs = [attempt.cost for attempt in self.attempts]
        return None if None in costs else sum(filter(None, costs))

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        # A request without a route is rejected before it is counted.
        self._upstream_client.resolve_route(model_request)
        if asyncio.get_running_loop().time() >= self._deadline:
            raise self._build_deadline_error()
        reserved_tokens = self._reserve_tokens(model_request)
        self.call_count += 1
        try:
            async with asyncio.timeout_at(self._deadline):
                response = await self._wrapped.complete(model_request)
        except TimeoutError:
            raise self._build_deadline_error() from None
        finally:
            self._reserved_tokens -= reserved_tokens
        self.completed_calls.append(CompletedCall(model_request, response))
        return response

    def _build_deadline_error(self) -> ModelError:
        seconds = self._debate_request.endpoint.deadline_seconds
        message = f"The debate exceeded its deadline of {seconds:g} s (`deadline_seconds`)."
        return ModelError(504, message, code="deadline_exceeded")

    def _reserve_tokens(self, model_request: ModelRequest) -> int:
        """Reserve the estimated prompt tokens in `tokens_per_debate`, and return their count."""
        budget = self._debate_request.endpoint.tokens_per_debate
        if budget is None:
            return 0
        prompt_tokens, quorum = estimate_tokens(model_request.body), model_request.quorum
        used_tokens = self.usage["total_tokens"] + self._reserved_tokens
        remaining_tokens = budget * self._debate_request.choice_count - used_tokens
        if prompt_tokens * max(1, quorum.missing_count if quorum else 1) > remaining_tokens:
            message = f"The request needs more than {budget} tokens (`tokens_per_debate`)."
            raise ModelError(400, message, code="debate_budget_exceeded")
        self._reserved_tokens += prompt_tokens
        if quorum:
            quorum.missing_count -= 1
        return prompt_tokens


class UpstreamModelClient:
    """Sends each request with retries and fallbacks, and records the usage of every attempt."""

    def __init__(self, debate_request: DebateRequest) -> None:
        self._debate_request = debate_request
        self.usage = make_usage()
        self.attempts: list[Attempt] = []
        # The last `model` that each route reported. It also prices the route's interrupted calls.
        self._reported_models: dict[tuple[str, str], object] = {}

    def resolve_route(self, model_request: ModelRequest) -> tuple[UpstreamClient, str]:
        """Return the primary upstream and the model, after applying the endpoint's defaults."""
        debate_request, model_spec = self._debate_request, model_request.model_spec
        upstream_name = model_spec.upstream or debate_request.endpoint.debate.upstream
        upstream = debate_request.upstreams.get_client(upstream_name)
        model = upstream.settings.model or model_spec.model or debate_request.model
        if not model:
            message = "This endpoint sets no `model`, so the request must name one."
            raise ModelError(400, message, code="model_required", param="model")
        return upstream, model

    def record_response(self, model_request: ModelRequest, response: ModelResponse) -> None:
        """Count the usage and cost of a `response` that a wrapper obtained without `complete`."""
        upstream, model = self.resolve_route(model_request)
        start_time = time.time() - response.seconds
        self._record_attempt(
            model_request, upstream, model, "ok", start_time, response.response_metadata
        )

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        primary, model = self.resolve_route(model_request)
        chunk_count = 0

        def forward_chunk(chunk: Json) -> None:
            nonlocal chunk_count
            chunk_count += 1
            assert model_request.on_chunk is not None
            model_request.on_chunk(chunk)

        on_chunk: Callable[[Json], None] | None = forward_chunk if model_request.on_chunk else None

        async def run_attempt(upstream: UpstreamClient, model: str) -> ModelResponse:
            result: AttemptResult = "cancelled"
            start_time, is_billed, cause = time.time(), True, None
            metadata: Json = {}
            try:
                send = (
                    upstream.create_completion_with_logprobs
                    if model_request.measures_token_probability
                    else upstream.create_completion
                )
                response = await send(
                    {"model": model, **model_request.body},
                    self._debate_request.forwarding_info,
                    on_chunk,
                )
                metadata = response.response_metadata
                metadata["usage"] = _get_or_estimate_usage(model_request, response)
                result = "ok"
                return response
            except ModelError as error:
                result = classify_attempt_error(error)
                is_billed = bool(chunk_count) or error.code in _BILLED_ERROR_CODES
                secrets = (*upstream.secrets, self._debate_request.forwarding_info.key)
                cause = describe_error(error, model_request.body, secrets)
                raise
            finally:
                # A backend bills an interrupted call without reporting its usage.
                if result != "ok" and is_billed:
                    usage = make_usage(estimate_tokens(model_request.body), chunk_count)
                    metadata = {"usage": usage}
                self._record_attempt(
                    model_request, upstream, model, result, start_time, metadata, cause
                )

        upstreams = self._debate_request.upstreams
        return await upstreams.call_with_fallbacks(
            primary, model, run_attempt, lambda: not chunk_count
        )

    def _record_attempt(
        self,
        model_request: ModelRequest,
        upstream: UpstreamClient,
        model: str,
        result: AttemptResult,
        start_time: float,
        response_metadata: Json,
        cause: str | None = None,
    ) -> None:
        if usage := response_metadata.get("usage"):
            add_usage(self.usage, usage)
        route = upstream.name, model
        reported_model = response_metadata.get("model") or self._reported_models.get(route)
        self._reported_models[route] = reported_model
        settings = self._debate_request.settings
        self.attempts.append(
            build_attempt(
                settings,
                upstream.name,
                model,
                result,
                start_time,
                usage,
                model_request.role,
                model_request.round,
                model_request.agent,
                model_request.stage,
                reported_model,
                get_service_tier(model_request.body, response_metadata),
                cause,
            )
        )


def build_attempt(
    settings: Settings,
    upstream_name: str,
    model: str,
    result: AttemptResult,
    start_time: float,
    usage: Json | None,
    role: str,
    round_number: int = 1,
    agent_index: int = 0,
    stage: int | None = None,
    reported_model: object = None,
    service_tier: object = None,
    cause: str | None = None,
) -> Attempt:
    """Return the priced record of an attempt that ends now. Without `usage`, it cost nothing."""
    return Attempt(
        round_number=round_number,
        role=role,
        agent_index=agent_index,
        upstream=upstream_name,
        model=model,
        result=result,
        start_time=start_time,
        seconds=time.time() - start_time,
        prompt_tokens=usage["prompt_tokens"] if usage else 0,
        completion_tokens=usage["completion_tokens"] if usage else 0,
        cost=compute_call_cost(settings, upstream_name, model, usage, reported_model, service_tier)
        if usage
        else 0.0,
        cause=cause,
        stage=stage,
    )


def _get_or_estimate_usage(model_request: ModelRequest, response: ModelResponse) -> Json:
    if has_token_counts(response.usage):
        return response.usage
    estimate = make_usage(estimate_tokens(model_request.body), estimate_tokens(response.message))
    reported_usage = {
        key: count for key in estimate if type(count := response.usage.get(key)) is int
    }
    counts = {**estimate, **reported_usage}
    return make_usage(max(0, counts["prompt_tokens"]), max(0, counts["completion_tokens"]))


def classify_attempt_error(error: ModelError) -> AttemptResult:
    if error.status == 429:
        return "rate_limited"
    if error.code == "upstream_timeout":
        return "timeout"
    return "rejected" if error.status < 500 else "failed"
