"""The settings of protocols in which several agents answer the same request."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec, Temperature
from graphs.runtime.settings import MAX_AGENTS, OptionalModelSpec, Rounds, parse_boolean_spec
from graphs.runtime.verdict import Verdict
from graphs.voting.aggregation import Aggregator, PluralityAggregator
from graphs.voting.confidence import ConfidenceSettings, PanelComposition, Probability, is_below
from graphs.voting.prompts import Prompts
from graphs.voting.tally import Tally


class JudgeSpec(ModelSpec):
    # With "disagreement", a panel does not call its judge after a unanimous vote.
    when: Literal["always", "disagreement"] = "always"


def _parse_judge_spec(value: Any) -> Any:
    return dict(value) if isinstance(value, ModelSpec) else parse_boolean_spec(value)


class VotingSettings(ConfidenceSettings):
    agents: list[ModelSpec] = Field([DEFAULT_MODEL_SPEC] * 3, min_length=1, max_length=MAX_AGENTS)
    rounds: Rounds = 2
    judge: Annotated[JudgeSpec | None, BeforeValidator(_parse_judge_spec)] = None
    min_agreement: Probability | None = None
    # Groups the responses that the rules cannot compare.
    matcher: OptionalModelSpec = None
    # Build a JSON response from each field's majority, instead of returning one of the responses.
    merge_fields: bool = False
    temperature: Temperature | None = None
    prompts: Prompts = Prompts()
    # Timeout after a majority has responded. Twice the elapsed time applies if that is longer.
    straggler_seconds: float = Field(10, gt=0)

    overridable = frozenset({"agents", "rounds", "judge"})

    @field_validator("agents", mode="before")
    @classmethod
    def _expand_agent_count(cls, value: Any) -> Any:
        if isinstance(value, list):
            return value
        return [DEFAULT_MODEL_SPEC] * _parse_agent_count(value)

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        changes = dict(overrides)
        if "agents" in changes:
            changes["agents"] = list(
                islice(cycle(self.agents), _parse_agent_count(changes["agents"]))
            )
        if "judge" in changes:
            if not isinstance(changes["judge"], bool):
                raise ValueError("judge must be true or false")
            if self.judge is not None and not changes.pop("judge"):
                raise ValueError("a request cannot remove this endpoint's judge")
        return super().apply_overrides(changes)

    def resolve_judge(self) -> ModelSpec:
        """Return the spec for judge and synthesis calls."""
        if self.judge is None:
            return self.agents[0]
        return self.resolve_model_spec(ModelSpec(**self.judge.model_dump(exclude={"when"})))

    def resolve_model_spec(self, model_spec: ModelSpec) -> ModelSpec:
        # The request's `model` may be the endpoint's name, which no upstream knows.
        first_agent = self.agents[0]
        if model_spec.model or self.model or not (first_agent.model or first_agent.upstream):
            return model_spec
        return first_agent.model_copy(update=model_spec.model_dump(exclude_defaults=True))

    def get_composition(self, default_model: str | None) -> PanelComposition:
        model = self.model or default_model
        judge_models = [self.resolve_judge().model or model] if self.judge else []
        agent_models = [agent.model or model for agent in self.agents]
        return PanelComposition(agent_models, self.rounds, judge_models)

    @property
    def may_abstain(self) -> bool:
        return super().may_abstain or self.min_agreement is not None

    def find_missed_threshold(self, verdict: Verdict) -> str | None:
        if self._misses_min_agreement(verdict.agreement):
            return "agreement"
        return super().find_missed_threshold(verdict)

    def _misses_min_agreement(self, agreement: float | None) -> bool:
        # Rounded, so that two votes of three meet a threshold of 0.67.
        return is_below(agreement and max(agreement, round(agreement, 2)), self.min_agreement)

    def is_vote_acceptable(self, tally: Tally) -> bool:
        """Whether `tally` can end a cascade. A threshold replaces the protocol's own rule."""
        # No answer, not even a judge's, has more support than the largest group.
        if self._misses_min_agreement(tally.agreement):
            return False
        return self.may_abstain or self.is_vote_decisive(tally)

    def is_vote_decisive(self, tally: Tally) -> bool:
        return tally.agreement == 1

    def create_aggregator(self) -> Aggregator:
        return PluralityAggregator()

    def count_planned_calls(self) -> int:
        judge_calls = int(self.judge is not None)
        # The matcher may be called for each round's tally, and for the judge's response.
        matcher_calls = self.rounds + judge_calls if self.matcher else 0
        return len(self.agents) * self.rounds + judge_calls + matcher_calls

    @property
    def is_voting(self) -> bool:
        return True

    @property
    def is_debate(self) -> bool:
        return self.rounds > 1 or self.judge is not None

    @property
    def allows_passthrough(self) -> bool:
        return self.review is None and not self.may_abstain

    def format_name(self, protocol: str) -> str:
        name = self.format_vote_name(protocol)
        if self.judge is None:
            return name
        return f"{name}, judge {self.judge.model}" if self.judge.model else f"{name}, judge"

    def format_vote_name(self, protocol: str) -> str:
        """Return the part of `format_name` that describes the agents and rounds."""
        name = f"{protocol} {'up to' if self.is_adaptive else 'of'} {len(self.agents)}"
        return f"{name}, {self.rounds} rounds" if self.rounds > 1 else name

    def replace_timeouts(self, seconds: float) -> Self:
        return self.model_copy(update={"straggler_seconds": seconds})


def _parse_agent_count(value: Any) -> int:
    # A count from an environment variable is a string.
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if type(value) is not int or not 1 <= value <= MAX_AGENTS:
        raise ValueError(f"agents must be an integer from 1 to {MAX_AGENTS}")
    return value
