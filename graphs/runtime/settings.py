"""The settings that protocols share. Each protocol extends them in its own module."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, Field

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec, SettingsModel

MAX_AGENTS = 64
MAX_ROUNDS = 16


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be an integer")
    return value


Count = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=1)]
Rounds = Annotated[Count, Field(le=MAX_ROUNDS)]


def parse_boolean_spec(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


# `judge: true` selects the endpoint's default model.
OptionalModelSpec = Annotated[ModelSpec | None, BeforeValidator(parse_boolean_spec)]


class ReviewSettings(SettingsModel):
    """A proposed call to one of these tools is argued before a judge, which may withhold it."""

    # Names, or patterns such as `delete_*`.
    tools: list[str] = Field(min_length=1)
    policy: str = ""
    rounds: Rounds = 1
    defender: ModelSpec = DEFAULT_MODEL_SPEC
    challenger: ModelSpec = DEFAULT_MODEL_SPEC
    judge: ModelSpec = DEFAULT_MODEL_SPEC


class Verification(NamedTuple):
    """The fraction of early answers that are also sent to the last stage, and its budget."""

    rate: float = 0
    tokens_per_day: int = 0


class ProtocolSettings(SettingsModel):
    """A protocol's settings and capabilities. The middleware reads these, never a protocol's name.

    The defaults assume a protocol that checks its reply. They recognize the conventional keys
    `agents`, `rounds`, `judge` and `stop_on_agreement` in a subclass.
    """

    model: str | None = None
    upstream: str | None = None
    review: ReviewSettings | None = None

    # The keys that a request's `debate` object may override.
    overridable: ClassVar[frozenset[str]] = frozenset()
    # The protocol makes one plain call. It is not cached by default, and has no round metrics.
    is_single_call: ClassVar[bool] = False
    # The number of samples depends on their answers, so `agents` is an upper limit.
    is_adaptive: ClassVar[bool] = False

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with `overrides` applied. Raise `ValueError` if one is invalid."""
        return self.model_validate({**dict(self), **overrides})

    def resolve_model_spec(self, model_spec: ModelSpec) -> ModelSpec:
        """Return `model_spec` with a default model, for a role such as the judge or a reviewer."""
        return model_spec

    def adopt_samples(self, sample_count: int) -> Self | None:
        """Return settings that debate an earlier stage's responses, or None to answer afresh."""
        return None

    def count_planned_calls(self) -> int:
        """Return the maximum calls of one debate, excluding retries, for budget reservations."""
        return 1

    def get_human_timeout_seconds(self) -> float | None:
        """Return the timeout for a human verdict, or None if there is no human judge."""
        return None

    @property
    def has_human_judge(self) -> bool:
        return self.get_human_timeout_seconds() is not None

    @property
    def is_voting(self) -> bool:
        """True if several agents answer the request, and the protocol selects one answer."""
        return False

    @property
    def is_debate(self) -> bool:
        """True if any model reads another model's response."""
        return True

    @property
    def allows_passthrough(self) -> bool:
        """True if relaying a legacy completion bypasses no judge, review or principle."""
        return False

    @property
    def tunable_fields(self) -> frozenset[str]:
        """The keys that `tune` may vary."""
        return frozenset(vars(self).keys() & {"agents", "rounds"})

    @property
    def agent_specs(self) -> list[ModelSpec]:
        """The agents that answer the request. Debaters and judges are not agents."""
        return list(vars(self).get("agents", ()))

    @property
    def answering_model_specs(self) -> list[ModelSpec]:
        """The agents of every stage, or else the default model, with `model` applied."""
        if stages := self.stage_settings:
            return [spec for stage in stages for spec in stage.answering_model_specs]
        return [self.apply_default_model(spec) for spec in self.agent_specs or [DEFAULT_MODEL_SPEC]]

    @property
    def initial_model_specs(self) -> list[ModelSpec]:
        """The spec of each call that every debate starts with."""
        return self.answering_model_specs

    def apply_default_model(self, model_spec: ModelSpec) -> ModelSpec:
        model, upstream = model_spec.model or self.model, model_spec.upstream or self.upstream
        return model_spec.model_copy(update={"model": model, "upstream": upstream})

    @property
    def stage_settings(self) -> list["ProtocolSettings"]:
        """The settings of each stage, if the protocol runs other protocols in sequence."""
        return []

    @property
    def verification(self) -> Verification:
        return Verification()

    def isolate_last_stage(self) -> Self:
        """Return a copy that runs only the last stage, or `self` if there are no stages."""
        return self

    @property
    def judge_spec(self) -> ModelSpec | None:
        return vars(self).get("judge")

    @property
    def round_count(self) -> int:
        """The configured number of rounds. A debate may end sooner."""
        return int(vars(self).get("rounds", 1))

    @property
    def stops_on_agreement(self) -> bool:
        return bool(vars(self).get("stop_on_agreement"))

    def format_name(self, protocol: str) -> str:
        """Return the name of this configuration in reports, given its `protocol` name."""
        if "rounds" not in self.tunable_fields:
            return protocol
        return f"{protocol}, {self.round_count} round{'s' * (self.round_count > 1)}"

    def replace_timeouts(self, seconds: float) -> Self:
        """Return a copy in which each timeout for model calls is `seconds`."""
        return self
