"""Run a debate within its daily token budgets, and report it to telemetry."""

import asyncio
import time

from graphs.runtime.events import RoundEnded
from middleware.errors import ApiError
from middleware.service.baseline_cost import estimate_baseline_cost
from middleware.service.debate import Debate
from middleware.service.quotas import (
    ALREADY_ADMITTED,
    QuotaEnforcer,
    estimate_debate_tokens,
    get_debate_budgets,
)
from middleware.service.result import DebateResult
from middleware.telemetry.records import DebateRecord, DebateStatus
from middleware.telemetry.telemetry import Telemetry


class DebateRunner:
    def __init__(self, quotas: QuotaEnforcer, telemetry: Telemetry) -> None:
        self._quotas = quotas
        self._telemetry = telemetry

    async def run_debate(self, debate: Debate) -> DebateResult:
        if not (budgets := get_debate_budgets(debate.debate_request)):
            return await self._run_with_telemetry(debate)
        estimate = (
            ALREADY_ADMITTED
            if debate.resume_input
            else estimate_debate_tokens(debate.debate_request)
        )
        usage = debate.model_client.usage
        async with self._quotas.reserve_tokens(budgets, estimate, lambda: usage["total_tokens"]):
            return await self._run_with_telemetry(debate)

    async def _run_with_telemetry(self, debate: Debate) -> DebateResult:
        status: DebateStatus = "failed"
        http_status = None
        try:
            with self._telemetry.track_debate():
                result = await debate.run()
            status = (
                "waiting" if debate.paused else "degraded" if result.debate["degraded"] else "ok"
            )
            return result
        except asyncio.CancelledError:
            status = "cancelled"
            raise
        except ApiError as error:
            http_status = error.status
            raise
        finally:
            self._telemetry.record_debate(_build_record(debate, status, http_status))


def _build_record(debate: Debate, status: DebateStatus, http_status: int | None) -> DebateRecord:
    debate_request, model_client = debate.debate_request, debate.model_client
    upstreams = debate_request.settings.upstreams
    return DebateRecord(
        id=debate.id,
        endpoint_name=debate_request.endpoint_name,
        protocol=debate_request.endpoint.protocol,
        is_single_call=debate_request.endpoint.debate.is_single_call,
        caller_name=debate_request.caller.name,
        is_shadow=debate_request.is_shadow,
        verified_debate=debate_request.verified_debate,
        traceparent=debate_request.traceparent,
        status=status,
        http_status=http_status,
        start_time=debate.start_time,
        seconds=time.time() - debate.start_time,
        call_count=model_client.call_count,
        planned_calls_per_choice=debate_request.endpoint.debate.count_planned_calls(),
        total_tokens=model_client.usage["total_tokens"],
        cost=model_client.cost,
        stage_count=len(debate_request.endpoint.debate.stage_settings),
        baseline_cost=None if debate_request.is_shadow else estimate_baseline_cost(debate),
        attempts=tuple(model_client.attempts),
        upstream_urls={name: upstream.base_url for name, upstream in upstreams.items()},
        verdicts=tuple(debate.verdicts),
        rounds=tuple(
            tuple(event for event in events if isinstance(event, RoundEnded))
            for events in debate.events
        ),
    )
