"""`cascade`: run other protocols as stages, until the verdict of one is accepted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from langgraph.errors import GraphInterrupt
from langgraph.graph import END, START
from langgraph.runtime import Runtime
from pydantic import Field, SerializationInfo, model_serializer, model_validator

from graphs.core.model_spec import ModelSpec, SettingsModel
from graphs.core.models import Json, ModelClient, ModelError, ModelRequest, ModelResponse
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.events import Chunk, Event, Turn
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.protocol import ProtocolEntry
from graphs.runtime.settings import Count, ProtocolSettings, Verification
from graphs.runtime.state import DebateState
from graphs.runtime.verdict import Verdict
from graphs.voting.rounds import get_failure_reason

# Each stage is one graph step, and LangGraph limits the steps of a run.
MAX_STAGES = 8


class Stage(SettingsModel):
    """In the settings file, the keys of `settings` are at the same level as `protocol`."""

    # The protocols that a stage may use. `create_entry` sets it, to avoid importing the registry.
    protocols: ClassVar[Mapping[str, ProtocolEntry]] = {}

    protocol: str
    settings: ProtocolSettings

    @model_validator(mode="before")
    @classmethod
    def _parse_protocol_settings(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = dict(value)
        name = fields.pop("protocol", "panel")
        if not isinstance(name, str) or name not in cls.protocols:
            raise ValueError(f"protocol {name!r} is not one of {', '.join(cls.protocols)}")
        if fields.get("review"):
            raise ValueError("set review on the endpoint, so that it covers every stage")
        return {"protocol": name, "settings": cls.protocols[name].settings.model_validate(fields)}

    @model_serializer
    def _serialize_flat(self, info: SerializationInfo) -> Json:
        fields = self.settings.model_dump(mode="json", exclude_defaults=info.exclude_defaults)
        # The coefficients go last, so that the printed settings start with the models.
        keys = sorted(fields, key=lambda key: key == "calibration")
        return {"protocol": self.protocol, **{key: fields[key] for key in keys}}


class CascadeSettings(ProtocolSettings):
    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    # The fraction of early answers that the service also sends to the last stage, to compare them.
    verification_rate: float = Field(0, ge=0, le=1)
    verification_tokens_per_day: Count = 1_000_000

    @model_validator(mode="before")
    @classmethod
    def _inherit_model(cls, value: Any) -> Any:
        """Give each stage the cascade's `model` and `upstream`, unless it names its own."""
        if not isinstance(value, dict) or not isinstance(stages := value.get("stages"), list):
            return value
        defaults = {key: value[key] for key in ("model", "upstream") if value.get(key)}
        stages = [{**defaults, **stage} if isinstance(stage, dict) else stage for stage in stages]
        return {**value, "stages": stages}

    @model_validator(mode="after")
    def _validate_human_judge(self) -> Self:
        if any(stage.settings.has_human_judge for stage in self.stages[:-1]):
            raise ValueError("only the last stage may have a human judge")
        if self.has_human_judge and self.verification_rate:
            raise ValueError("verification_rate cannot be used with a human judge")
        return self

    def resolve_model_spec(self, model_spec: ModelSpec) -> ModelSpec:
        if model_spec.model:
            return model_spec
        last_settings = self.stages[-1].settings
        return last_settings.apply_default_model(last_settings.resolve_model_spec(model_spec))

    def count_planned_calls(self) -> int:
        return sum(stage.settings.count_planned_calls() for stage in self.stages)

    def get_human_timeout_seconds(self) -> float | None:
        return self.stages[-1].settings.get_human_timeout_seconds()

    @property
    def is_debate(self) -> bool:
        return any(stage.settings.is_debate for stage in self.stages)

    @property
    def allows_passthrough(self) -> bool:
        stages_allow = all(stage.settings.allows_passthrough for stage in self.stages)
        return stages_allow and self.review is None

    @property
    def round_count(self) -> int:
        return sum(stage.settings.round_count for stage in self.stages)

    @property
    def initial_model_specs(self) -> list[ModelSpec]:
        return self.stages[0].settings.initial_model_specs

    @property
    def stage_settings(self) -> list[ProtocolSettings]:
        return [stage.settings for stage in self.stages]

    @property
    def verification(self) -> Verification:
        return Verification(self.verification_rate, self.verification_tokens_per_day)

    def isolate_last_stage(self) -> Self:
        return self.model_copy(update={"stages": self.stages[-1:], "review": None})

    def format_name(self, protocol: str) -> str:
        names = [stage.settings.format_name(stage.protocol) for stage in self.stages]
        return f"{protocol}: {', then '.join(names)}"

    def replace_timeouts(self, seconds: float) -> Self:
        stages = [
            stage.model_copy(update={"settings": stage.settings.replace_timeouts(seconds)})
            for stage in self.stages
        ]
        return self.model_copy(update={"stages": stages})


@dataclass(frozen=True, slots=True)
class StageModelClient:
    """Applies a stage's default model, and numbers its rounds after those of earlier stages."""

    inner: ModelClient
    settings: ProtocolSettings
    stage_index: int
    round_offset: int
    # If not empty, an oversight stage gets these as its samples, and makes no call for them.
    samples: list[ModelResponse]

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        if self.samples and model_request.role == "sample":
            return self.samples[model_request.agent]
        model_spec = self.settings.apply_default_model(model_request.model_spec)
        round_number = model_request.round + self.round_offset
        return await self.inner.complete(
            replace(
                model_request, model_spec=model_spec, round=round_number, stage=self.stage_index
            )
        )


class CascadeState(DebateState, total=False):
    # The index of the stage that runs next.
    stage_index: int
    # The number of rounds in earlier stages.
    round_offset: int
    # None if the last stage that ran failed.
    stage_verdict: Verdict | None
    # The responses of the latest stage that had any.
    prior_responses: list[ModelResponse]
    # One record for each stage that ran, for the transcript.
    stage_records: list[Json]


CascadeRuntime = Runtime[RunContext[CascadeSettings]]


async def run_stage(state: CascadeState, runtime: CascadeRuntime) -> StateUpdate:
    context = get_context(state, runtime)
    if "stage_index" not in state and context.resume_input:
        state = {**state, **context.resume_input.state["cascade"]}
    index, round_offset = state.get("stage_index", 0), state.get("round_offset", 0)
    records, prior_responses = state.get("stage_records", []), state.get("prior_responses", [])
    stage, round_count = context.settings.stages[index], 0

    def emit_stage_event(event: Event) -> None:
        nonlocal round_count
        if not isinstance(event, Chunk):
            round_count = max(round_count, event.round)
            event = replace(event, round=event.round + round_offset)
        if isinstance(event, Turn):
            event = replace(event, details={**event.details, "stage": index})
            if event.role == "sample" and stage_context.settings is not stage.settings:
                # An earlier stage's turn has already reported these tokens.
                event = replace(event, prompt_tokens=0, completion_tokens=0, seconds=0.0)
        context.emit(event)

    stage_context = _create_stage_context(context, index, round_offset, prior_responses)
    record: Json = {"protocol": stage.protocol, "first_round": round_offset + 1}
    verdict: Verdict | None = None
    try:
        entry = Stage.protocols[stage.protocol]
        verdict = await entry.run_debate(replace(stage_context, emit=emit_stage_event))
        record |= _describe_verdict(verdict)
    except ModelError as error:
        if not stage_context.can_escalate:
            raise
        record |= {"result": "failed", "reason": get_failure_reason(error)}
    except GraphInterrupt as pause:
        # A stored debate has no checkpoint, so its state must include the cascade's progress.
        progress = {"stage_index": index, "round_offset": round_offset, "stage_records": records}
        pause.args[0][0].value["state"]["cascade"] = progress
        raise
    return {
        "stage_index": index + 1,
        "round_offset": round_offset + round_count,
        "stage_verdict": verdict,
        "prior_responses": (verdict and verdict.candidate_responses) or prior_responses,
        "stage_records": [*records, record],
    }


def _create_stage_context(
    context: Context[CascadeSettings],
    index: int,
    round_offset: int,
    prior_responses: list[ModelResponse],
) -> Context[Any]:
    settings = context.settings.stages[index].settings
    can_escalate = index < len(context.settings.stages) - 1
    adopted_settings = settings.adopt_samples(len(prior_responses)) if prior_responses else None
    samples = prior_responses if adopted_settings else []
    stage_context: Context[Any] = context
    return replace(
        stage_context,
        settings=adopted_settings or settings,
        model_client=StageModelClient(context.model_client, settings, index, round_offset, samples),
        # A stage that can be rejected must not send anything to the app.
        stream=context.stream and not can_escalate,
        can_escalate=can_escalate,
        prior_responses=prior_responses,
    )


def _is_accepted(verdict: Verdict) -> bool:
    return verdict.is_acceptable and verdict.winner is not None


def _get_rejection_reason(verdict: Verdict) -> str | None:
    if _is_accepted(verdict):
        return None
    if verdict.abstained:
        return f"low_{verdict.details['missed_threshold']}"
    if verdict.winner is None:
        return "undecided"
    if not verdict.candidate_responses:
        return "invalid"
    return "not_comparable" if verdict.agreement is None else "split"


def _describe_verdict(verdict: Verdict) -> Json:
    return {
        "result": "accepted" if _is_accepted(verdict) else "rejected",
        "reason": _get_rejection_reason(verdict),
        "agreement": verdict.agreement,
        "confidence": verdict.confidence,
        "confidence_features": verdict.details.get("confidence_features"),
    }


async def accept_verdict(state: CascadeState, runtime: CascadeRuntime) -> StateUpdate:
    verdict, index = state["stage_verdict"], state["stage_index"] - 1
    assert verdict is not None
    *earlier_records, record = state["stage_records"]
    # The last stage's verdict is returned even if an earlier stage's would have been rejected.
    result = "abstained" if verdict.abstained else "accepted"
    record = {**record, "result": result, "reason": record["reason"] if verdict.abstained else None}
    verdict = replace(
        verdict,
        stage=index,
        rounds=record["first_round"] - 1 + verdict.rounds,
        # The cache reuses only answers on which the first stage was unanimous.
        unanimous=verdict.unanimous and index == 0,
        stopped_early=index < len(runtime.context.settings.stages) - 1,
        details={**verdict.details, "stages": [*earlier_records, record]},
    )
    return {"verdict": verdict}


async def route_after_stage(
    state: CascadeState, runtime: CascadeRuntime
) -> Literal["stage", "accept"]:
    verdict = state["stage_verdict"]
    is_last = state["stage_index"] == len(runtime.context.settings.stages)
    return "accept" if is_last or (verdict and _is_accepted(verdict)) else "stage"


_builder = create_graph_builder(CascadeState)
_builder.add_node("stage", run_stage)
_builder.add_node("accept", accept_verdict)
_builder.add_edge(START, "stage")
_builder.add_conditional_edges("stage", route_after_stage)
_builder.add_edge("accept", END)
graph = _builder.compile(name="cascade")


def create_entry(stage_protocols: Mapping[str, ProtocolEntry]) -> ProtocolEntry:
    Stage.protocols = dict(stage_protocols)
    return ProtocolEntry(CascadeSettings, graph)
