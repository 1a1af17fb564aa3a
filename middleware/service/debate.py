"""Run the graph for a request, and collect its events, verdicts and usage."""

import math
import random
import time
import zlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from graphs.answers import ParsedQuestion
from graphs.core.concurrency import gather_or_cancel
from graphs.core.errors import StateVersionError
from graphs.core.models import Json, ModelError
from graphs.core.tenancy import current_tenant
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext
from graphs.runtime.events import Chunk, Event
from graphs.runtime.human_review import AwaitingJudge, ResumeInput
from graphs.runtime.verdict import Verdict
from middleware.errors import ApiError
from middleware.schemas.events import StoredEvent
from middleware.schemas.result import DebateSummary
from middleware.service.answer_usage import (
    compute_answer_usage,
    compute_prompt_usage,
    find_plain_usage,
)
from middleware.service.metering import MeteredModelClient, ModelClientWrapper
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult
from middleware.upstream.usage import add_usage
from middleware.vision.detector import create_detector

# Called with the choice index and the event.
EventListener = Callable[[int, Event], None]

# Agents add their index to the seed, so the stride between choices must exceed `MAX_AGENTS`.
_SEED_STRIDE = 1009
# Completion fields that the proxy sets or drops instead of copying them from the upstream.
_PROXY_FIELDS = frozenset({"id", "object", "created", "usage", "debate", "timings", "obfuscation"})


@dataclass(frozen=True, slots=True)
class RunOptions:
    """Changes how one debate runs. See `Service.start_debate`."""

    wrap_model_client: ModelClientWrapper | None = None
    # Seeds the graph's shuffles. By default it is random, unless the request is deterministic.
    seed: int | None = None
    # Debates on the same request may share this, so that each response is parsed once.
    shared_question: ParsedQuestion | None = None


DEFAULT_RUN_OPTIONS = RunOptions()


class Debate:
    def __init__(
        self,
        debate_id: str,
        debate_request: DebateRequest,
        listener: EventListener,
        options: RunOptions = DEFAULT_RUN_OPTIONS,
    ) -> None:
        self.id = debate_id
        self.debate_request = debate_request
        self.start_time = time.time()
        self.model_client = MeteredModelClient(debate_request, options.wrap_model_client)
        self._options = options
        self._listener = listener
        # Both lists have one item for each choice.
        self.events: list[list[StoredEvent]] = [[] for _ in range(debate_request.choice_count)]
        self.verdicts: list[Verdict] = []
        # Set instead of `verdicts` when the debate pauses for a human judge.
        self.paused: AwaitingJudge | None = None
        # The prompt fields of the answer's usage. Set by the first run, and kept across pauses.
        self.prompt_usage: Json | None = None
        # Both are set to resume a stored debate.
        self.resume_input: ResumeInput | None = None
        self.result_before_pause: DebateResult | None = None

    async def run(self) -> DebateResult:
        current_tenant.set(self.debate_request.caller.tenant)
        choice_count = self.debate_request.choice_count
        try:
            if choice_count == 1:
                self.verdicts = [await self._run_choice(0)]
            else:
                self.verdicts = await gather_or_cancel(map(self._run_choice, range(choice_count)))
        except AwaitingJudge as pause:
            self.paused = pause
        except ModelError as error:
            raise convert_model_error(error) from None
        except StateVersionError as error:
            raise ApiError(409, str(error), code="unknown_state_version") from None
        return self._build_result()

    async def _run_choice(self, choice_index: int) -> Verdict:
        debate_request, request = self.debate_request, self.debate_request.request
        if choice_index and "seed" in request:
            request = {**request, "seed": (request["seed"] + choice_index * _SEED_STRIDE) % 2**31}
        detector = debate_request.endpoint.detector
        context = RunContext(
            settings=debate_request.endpoint.debate,
            model_client=self.model_client,
            seed=self._choose_seed() + choice_index,
            stream=debate_request.stream,
            default_model=debate_request.model,
            resume_input=self.resume_input,
            detector=create_detector(detector) if detector else None,
            shared_question=self._options.shared_question,
        )
        emit = partial(self._emit_event, choice_index)
        return await run_protocol(debate_request.endpoint.protocol, request, context, emit)

    def _choose_seed(self) -> int:
        debate_request = self.debate_request
        if self._options.seed is not None:
            return self._options.seed
        if debate_request.is_deterministic:
            question = str(debate_request.request["messages"][-1].get("content"))[:1000]
            return zlib.crc32(f"{debate_request.request.get('seed')}{question}".encode())
        return random.getrandbits(32)

    def _emit_event(self, choice_index: int, event: Event) -> None:
        if not isinstance(event, Chunk):
            self.events[choice_index].append(event)
        self._listener(choice_index, event)

    def _build_result(self) -> DebateResult:
        verdicts = self.verdicts
        upstream_metadata = verdicts[0].response.response_metadata if verdicts else {}
        metadata = {
            key: value
            for key, value in upstream_metadata.items()
            if key not in _PROXY_FIELDS and value is not None
        }
        return DebateResult(
            choices=[
                {**verdict.response.choice, "index": index}
                for index, verdict in enumerate(verdicts)
            ],
            response_metadata={"model": self.debate_request.model_name, **metadata},
            debate=self._build_summary(),
            answer_usage=self._compute_answer_usage(),
            is_undecided=any(verdict.winner is None for verdict in verdicts),
            streamed_choices=frozenset(
                index for index, verdict in enumerate(verdicts) if verdict.streamed
            ),
            confidence_features=verdicts[0].details.get("confidence_features")
            if verdicts
            else None,
        )

    def _build_summary(self) -> DebateSummary:
        verdicts = self.verdicts
        call_count, usage, cost = self._compute_totals()
        return {
            "id": self.id,
            "protocol": self.debate_request.endpoint.protocol,
            "rounds": max((verdict.rounds for verdict in verdicts), default=0),
            "calls": call_count,
            "cached": False,
            "degraded": any(verdict.degraded for verdict in verdicts),
            "agreement": verdicts[0].agreement if verdicts else None,
            "initial_agreement": verdicts[0].initial_agreement if verdicts else None,
            "disputed": verdicts[0].disputed if verdicts else None,
            "decided_by": verdicts[0].decided_by if verdicts else None,
            "confidence": verdicts[0].confidence if verdicts else None,
            "stage": verdicts[0].stage if verdicts else None,
            "abstained": any(verdict.abstained for verdict in verdicts),
            "usage": usage,
            "cost": cost,
        }

    def _compute_totals(self) -> tuple[int, Json, float | None]:
        """Return the call count, usage and cost, including those from before a pause."""
        client, previous = self.model_client, self.result_before_pause
        if previous is None:
            return client.call_count, client.usage, client.cost
        usage = deepcopy(previous.usage)
        add_usage(usage, client.usage)
        cost = None if previous.cost is None or client.cost is None else previous.cost + client.cost
        return previous.debate["calls"] + client.call_count, usage, cost

    def _compute_answer_usage(self) -> Json:
        request, calls = self.debate_request.request, self.model_client.completed_calls
        responses = [verdict.response for verdict in self.verdicts]
        if len(responses) == 1 and (usage := find_plain_usage(request, calls, responses[0])):
            return usage
        if self.prompt_usage is None:
            self.prompt_usage = compute_prompt_usage(request, calls, next(iter(responses), None))
        return compute_answer_usage(self.prompt_usage, responses)


def convert_model_error(error: ModelError) -> ApiError:
    headers = {}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    if not error.app_may_retry:
        # The proxy has already retried, and each retry by the app's SDK would run another debate.
        headers["x-should-retry"] = "false"
    return ApiError(
        error.status,
        error.message,
        code=error.code,
        param=error.param,
        error_type=error.error_type,
        headers=headers,
    )
