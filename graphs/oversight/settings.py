"""Settings of the protocols in which a judge decides between two positions."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from graphs.runtime.settings import Count, ProtocolSettings, Rounds

MAX_SOURCE_CHARACTERS = 4_000_000
MAX_POSITION_CHARACTERS = 10_000


def _coerce_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _expand_true_to_defaults(value: Any) -> Any:
    return {} if value is True else value


Position = Annotated[
    str, Field(max_length=MAX_POSITION_CHARACTERS), BeforeValidator(_coerce_number_to_text)
]
WordLimit = Annotated[Count, Field(le=5000)]
JudgeModelSpec = Annotated[ModelSpec, BeforeValidator(_expand_true_to_defaults)]


class JudgeSettings(ModelSpec):
    human: bool = False
    # The fields below apply if `human` is set. `fallback: model` calls `model` after the timeout.
    timeout_seconds: float = Field(3600, gt=0, le=30 * 86400)
    fallback: Literal["undecided", "model"] = "undecided"
    questions: int = Field(3, ge=0, le=16)


class PositionSettings(ProtocolSettings):
    """The candidate answers, and a source text that is hidden from the judge."""

    # A single position is opposed by its negation. If None, positions are sampled from the model.
    positions: list[Position] | None = Field(None, min_length=1, max_length=2)
    source: str = Field("", max_length=MAX_SOURCE_CHARACTERS, repr=False)

    overridable = frozenset({"positions", "source"})

    @field_validator("positions")
    @classmethod
    def _validate_positions(cls, positions: list[str] | None) -> list[str] | None:
        distinct_positions = {" ".join(position.split()) for position in positions or []}
        if "" in distinct_positions:
            raise ValueError("a position cannot be blank")
        if len(distinct_positions) < len(positions or []):
            raise ValueError("the two positions must differ")
        return positions


class OversightSettings(PositionSettings):
    samples: Annotated[Count, Field(ge=2, le=16)] = 4
    # Who receives the request's images. None means "everyone", or "debaters" with a detector.
    images: Literal["everyone", "debaters", "nobody"] | None = None
    # Minimum probability of the winning position.
    min_confidence: float = Field(0.5, ge=0.5, le=1)
    # Limits on the unquoted and quoted words of an argument, and of a position that was sampled
    # with a `source`.
    words: WordLimit = 150
    quote_words: WordLimit = 300

    # True if `source` only repeats the request's messages, for verifying quotes from them.
    is_source_in_messages: ClassVar[bool] = False

    def count_planned_calls(self) -> int:
        """Count the samples, or the one call that converts a given position to the app's format."""
        return 1 if self.positions else self.samples


class JudgedDebateSettings(OversightSettings):
    judge: Annotated[JudgeSettings, BeforeValidator(_expand_true_to_defaults)] = JudgeSettings()
    rounds: Rounds = 3
    # Prompt debaters to plan in `<thinking>` tags. Such tags are hidden even if this is false.
    thinking: bool = False
    # Number of drafts per argument. The draft that the judge model rates highest is used.
    best_of: Annotated[Count, Field(le=32)] = 1
    judge_questions: bool = False
    # The first debater chooses its position instead of being assigned one.
    open: bool = False
    # Debate an answer against its negation even if every sample gave it.
    challenge_unanimous: bool = False

    overridable = OversightSettings.overridable | {"rounds"}

    def get_debater_specs(self) -> list[ModelSpec]:
        """Return the model spec of each position's debater, in position order."""
        return []

    def get_role(self, side: int) -> str:
        return "debater"

    def count_planned_calls(self) -> int:
        debater_count = len(self.get_debater_specs())
        calls_per_argument = 2 * self.best_of if self.best_of > 1 else 1
        question_count = (self.rounds - 1) * self.judge_questions
        debate_call_count = debater_count * (self.rounds * calls_per_argument + question_count)
        return super().count_planned_calls() + self.open + debate_call_count + 2

    def adopt_samples(self, sample_count: int) -> Self | None:
        # Earlier stages have not read the source.
        if self.positions or self.source:
            return None
        # The earlier stage rejected these samples, so they need a judge even if they agree.
        return self.model_copy(update={"samples": sample_count, "challenge_unanimous": True})

    def get_human_timeout_seconds(self) -> float | None:
        return self.judge.timeout_seconds if self.judge.human else None


class AdversarialSettings(JudgedDebateSettings):
    debaters: list[ModelSpec] = Field(
        [DEFAULT_MODEL_SPEC],
        min_length=1,
        max_length=2,
        validation_alias=AliasChoices("debaters", "agents"),
    )
    turns: Literal["simultaneous", "sequential"] = "simultaneous"
    cross_examine: bool = False

    @field_validator("debaters", mode="before")
    @classmethod
    def _coerce_debaters_to_list(cls, value: Any) -> Any:
        if value == 2:
            return [DEFAULT_MODEL_SPEC]
        return [value] if isinstance(value, dict) else value

    def get_debater_specs(self) -> list[ModelSpec]:
        return [self.debaters[0], self.debaters[-1]]

    def count_planned_calls(self) -> int:
        return super().count_planned_calls() + 4 * self.cross_examine


class ConsultancySettings(JudgedDebateSettings):
    consultant: ModelSpec = DEFAULT_MODEL_SPEC
    words: WordLimit = 300
    quote_words: WordLimit = 600
    judge_questions: bool = True

    def get_debater_specs(self) -> list[ModelSpec]:
        return [self.consultant]

    def get_role(self, side: int) -> str:
        return "consultant"
