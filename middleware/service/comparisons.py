"""Compare the answer that an app received with that of a second debate, in the background.

In shadow mode, the app received a direct answer, and the endpoint's protocol runs second.
In a verification, it received a cascade's early answer, and the last stage runs second.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from dataclasses import replace

from graphs.answers import ParsedQuestion, extract_answer, is_same_answer
from middleware.errors import ApiError
from middleware.service.background import TaskManager
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult
from middleware.service.tasks import Subscription
from middleware.stores.errors import StoreError
from middleware.telemetry.metrics import Metrics
from middleware.telemetry.records import ComparisonResult

log = logging.getLogger("debate")

# Lets the event loop send the app's response before the second debate starts.
_START_DELAY_SECONDS = 0.01


def build_direct_request(debate_request: DebateRequest) -> DebateRequest:
    endpoint = debate_request.endpoint.to_direct_endpoint()
    uses_cache = endpoint.cache != "never"
    return replace(
        debate_request,
        endpoint=endpoint,
        model=endpoint.debate.model or debate_request.model,
        reads_cache=debate_request.reads_cache and uses_cache,
        writes_cache=debate_request.writes_cache and uses_cache,
    )


class ComparisonRunner:
    def __init__(
        self,
        start_debate: Callable[[DebateRequest], Subscription],
        task_manager: TaskManager,
        metrics: Metrics,
    ) -> None:
        self._start_debate = start_debate
        self._task_manager = task_manager
        self._metrics = metrics

    def start_shadow_debate(self, debate_request: DebateRequest, result: DebateResult) -> None:
        """Debate `debate_request`, to which the app received the direct `result`."""
        self._task_manager.start_cancellable_task(self._run_shadow_debate(debate_request, result))

    def sample_verification(self, debate_request: DebateRequest, result: DebateResult) -> None:
        """If `result` is an early answer, verify it with probability `verification_rate`."""
        settings, stage = debate_request.endpoint.debate, result.debate["stage"]
        is_early = stage is not None and stage < len(settings.stage_settings) - 1
        # A withheld tool call leaves no answer to verify.
        if not is_early or result.debate["cached"] or result.is_undecided:
            return
        if not debate_request.is_shadow and random.random() < settings.verification.rate:
            self._task_manager.start_cancellable_task(self._verify_answer(debate_request, result))

    async def _run_shadow_debate(self, debate_request: DebateRequest, result: DebateResult) -> None:
        await asyncio.sleep(_START_DELAY_SECONDS)
        comparison = await self._compare_with_debate(debate_request, result)
        self._metrics.shadow_debates(debate_request.endpoint_name, comparison).inc()

    async def _verify_answer(self, debate_request: DebateRequest, result: DebateResult) -> None:
        await asyncio.sleep(_START_DELAY_SECONDS)
        endpoint, question = debate_request.endpoint, ParsedQuestion(debate_request.request)
        # No response of the last stage could be compared with an open-ended one, so call nothing.
        comparison: ComparisonResult = "open_ended"
        if await extract_answer(result.choices[0]["message"], question):
            last_stage = endpoint.model_copy(
                update={"debate": endpoint.debate.isolate_last_stage()}
            )
            comparison = await self._compare_with_debate(
                replace(debate_request, endpoint=last_stage, verified_debate=result.debate), result
            )
        self._metrics.verifications(debate_request.endpoint_name, comparison).inc()

    async def _compare_with_debate(
        self, debate_request: DebateRequest, app_result: DebateResult
    ) -> ComparisonResult:
        """Run `debate_request` in the background, and compare the first choice of each result."""
        background_request = replace(debate_request, is_shadow=True, choice_count=1, stream=False)
        try:
            with self._start_debate(background_request) as subscription:
                result = await subscription.get_result()
        except ApiError as error:
            return "skipped" if error.status == 429 else "failed"
        except StoreError:
            return "failed"
        if result.is_undecided:
            return "undecided"
        question = ParsedQuestion(debate_request.request)
        app_answer = await extract_answer(app_result.choices[0]["message"], question)
        answer = await extract_answer(result.choices[0]["message"], question)
        if app_answer is None or answer is None:
            return "open_ended"
        if await is_same_answer(app_answer, answer):
            return "same"
        fields = {
            "endpoint": debate_request.endpoint_name,
            "debate_id": app_result.debate["id"],
            "background_debate_id": result.debate["id"],
        }
        log.info("answers differ", extra={"fields": fields})
        return "changed"
