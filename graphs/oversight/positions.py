"""Select the two positions: those of the request, or the model's two most frequent answers."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NotRequired, Self

from typing_extensions import TypedDict

from graphs.answers import extract_answer, find_medoid_index, group_answers
from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json, ModelError, ModelRequest
from graphs.core.validation import get_called_functions
from graphs.oversight import prompts
from graphs.oversight.argument_parser import limit_and_verify, split_thinking_async
from graphs.oversight.conversation import append_prompt
from graphs.oversight.inputs import DebateInputs
from graphs.oversight.requests import report_failure
from graphs.oversight.settings import OversightSettings
from graphs.runtime.context import Context
from graphs.runtime.events import Event, Turn
from graphs.voting.candidates import Candidate, Validity, generate_candidate
from graphs.voting.prompts import format_tool_calls
from graphs.voting.sampling import build_agent_body

# The app executes or parses all of such a response, so its position is its full text.
_STRUCTURED_KINDS = ("json", "tool_calls")


class SampleJson(TypedDict):
    """The sampled response that the app receives if its position wins."""

    choice: Json
    envelope: Json
    # Fraction of the samples with this answer. None if it could not be compared with another.
    agreement: NotRequired[float | None]
    # The position is escaped and its quotes are verified, like an argument.
    tagged: NotRequired[bool]
    # The word limit truncated a JSON document or a tool call, so the judge read only part of it.
    partly_judged: NotRequired[bool]


class PositionsJson(TypedDict):
    positions: list[str]
    replies: dict[str, SampleJson]
    denial: str | None
    unanimous: bool
    degraded: bool


@dataclass(frozen=True, slots=True)
class Positions:
    texts: list[str]
    # Keyed by position text. Empty if the request gave the positions.
    samples: dict[str, SampleJson] = field(default_factory=dict)
    # Set if there was only one position, and this is the generated opposite.
    negated_position: str | None = None
    # Every sample gave the first position.
    is_unanimous: bool = False
    is_degraded: bool = False

    @property
    def are_tagged(self) -> bool:
        return any(sample.get("tagged") for sample in self.samples.values())

    def swap_order(self) -> Self:
        return replace(self, texts=self.texts[::-1])

    def to_json(self) -> PositionsJson:
        return {
            "positions": self.texts,
            "replies": self.samples,
            "denial": self.negated_position,
            "unanimous": self.is_unanimous,
            "degraded": self.is_degraded,
        }

    @classmethod
    def from_json(cls, data: PositionsJson) -> Self:
        return cls(
            data["positions"], data["replies"], data["denial"], data["unanimous"], data["degraded"]
        )


class _PublicText(NamedTuple):
    text: str
    is_truncated: bool


async def select_positions(
    context: Context[OversightSettings],
    inputs: DebateInputs,
    model_spec: ModelSpec,
    first_sample_leads: bool = False,
) -> Positions:
    """Position 0 is the most frequent answer, or the first sample's if `first_sample_leads`."""
    modalities = context.request.get("modalities")
    if isinstance(modalities, list) and "audio" in modalities:
        message = "An oversight endpoint returns only text; remove audio from modalities."
        raise ModelError(400, message, code="unsupported_parameter", param="modalities")
    settings = context.settings
    if settings.positions:
        return _add_negation_if_single(Positions(list(settings.positions)))

    samples = await _generate_samples(context, inputs, model_spec)
    max_validity = max(sample.validity for sample in samples)
    if max_validity == Validity.EMPTY:
        raise ModelError(502, "Every sampled response was empty.", code="empty_reply")
    candidates = [sample for sample in samples if sample.validity == max_validity]
    groups, is_grouping_complete = await _group_candidates(candidates)
    if first_sample_leads:
        groups.sort(key=lambda group: candidates[0] not in group)

    nonempty_count = sum(sample.validity != Validity.EMPTY for sample in samples)
    samples_by_position: dict[str, SampleJson] = {}
    medoids = [
        group[await find_medoid_index([candidate.text for candidate in group])] for group in groups
    ]
    texts = [_get_position_text(medoid) for medoid in medoids]
    for group, medoid, text in zip(groups, medoids, texts, strict=True):
        # Conflicting responses can share an extracted answer, such as "yes" with different terms.
        is_ambiguous = texts.count(text) > 1
        position = await _to_public_text(context, inputs, medoid.text if is_ambiguous else text)
        answer_kind = medoid.answer.kind if medoid.answer else None
        is_compared = nonempty_count > 1 and (answer_kind is not None or len(groups) == 1)
        sample = SampleJson(
            choice=medoid.response.choice,
            envelope=medoid.response.response_metadata,
            agreement=len(group) / nonempty_count if is_compared else None,
            tagged=bool(settings.source),
            partly_judged=position.is_truncated and answer_kind in _STRUCTURED_KINDS,
        )
        samples_by_position.setdefault(position.text, sample)
        if len(samples_by_position) == 2:
            break
    positions = Positions(
        list(samples_by_position),
        samples_by_position,
        is_unanimous=len(groups[0]) == settings.samples,
        is_degraded=len(samples) < settings.samples or not is_grouping_complete,
    )
    return _add_negation_if_single(positions)


def hide_turn_content(context: Context[OversightSettings]) -> Context[OversightSettings]:
    """Return a context that emits only each turn's answer as public, for turns with no limit."""

    def emit_answer(event: Event) -> None:
        if isinstance(event, Turn):
            thinking = "\n\n".join(filter(None, [event.thinking, event.content]))
            event = replace(event, content=event.answer or "", thinking=thinking)
        context.emit(event)

    return replace(context, emit=emit_answer)


def _add_negation_if_single(positions: Positions) -> Positions:
    if len(positions.texts) == 2:
        return positions
    negation = prompts.NEGATED_POSITION.format(position=positions.texts[0])
    return replace(positions, texts=[*positions.texts, negation], negated_position=negation)


async def _group_candidates(candidates: list[Candidate]) -> tuple[list[list[Candidate]], bool]:
    """Return the groups of equal answers, largest first, then the groups of identical free text."""
    answer_groups = await group_answers([candidate.answer for candidate in candidates])
    open_ended_groups: defaultdict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.answer is None:
            open_ended_groups[candidate.text].append(candidate)
    groups = [[candidates[index] for index in group] for group in answer_groups.groups]
    return [*groups, *open_ended_groups.values()], answer_groups.is_complete


def _get_position_text(sample: Candidate) -> str:
    """Return the extracted answer of prose, or the full text of any other response."""
    if functions := get_called_functions(sample.response.message):
        return format_tool_calls(functions)
    if sample.answer is None or sample.answer.kind in (*_STRUCTURED_KINDS, "refusal"):
        return sample.text or "(no answer)"
    # The terms in the text of a yes or no are too abbreviated to argue for.
    return (sample.answer.kind == "boolean" and sample.answer.key) or sample.answer.text


async def _to_public_text(
    context: Context[OversightSettings], inputs: DebateInputs, text: str
) -> _PublicText:
    """A sample can copy the source, so with a source it gets an argument's limits and checks."""
    settings = context.settings
    if not settings.source:
        return _PublicText(text, is_truncated=False)
    length = len(text) + len(settings.source)
    tagged_text, _, is_truncated = await run_in_thread_if_large(
        length, limit_and_verify, text, inputs.source, settings.words, settings.quote_words
    )
    return _PublicText(tagged_text or "(no answer)", is_truncated)


async def _generate_samples(
    context: Context[OversightSettings], inputs: DebateInputs, model_spec: ModelSpec
) -> list[Candidate]:
    """Return the successful samples. Raises the first `ModelError` if there are none."""
    settings, messages = context.settings, inputs.private_messages
    if settings.source:
        messages = append_prompt(messages, prompts.ANSWER_FROM_SOURCE)
    request, model_specs = (
        {**context.request, "messages": messages},
        [model_spec] * settings.samples,
    )
    errors: list[ModelError] = []

    async def try_sample(agent: int) -> Candidate | None:
        body = build_agent_body(request, model_specs, agent)
        model_request = ModelRequest(model_spec, body, 1, "sample", agent)
        try:
            with report_failure(context, model_request):
                return await _generate_sample(context, inputs, model_request)
        except ModelError as error:
            errors.append(error)
            return None

    samples = list(filter(None, await asyncio.gather(*map(try_sample, range(settings.samples)))))
    if not samples:
        raise errors[0]
    return samples


async def _generate_sample(
    context: Context[OversightSettings], inputs: DebateInputs, model_request: ModelRequest
) -> Candidate:
    """Generate one sample whose `text` and `answer` contain no thinking, even from mid-text."""
    events: list[Event] = []
    sample = await generate_candidate(replace(context, emit=events.append), model_request)
    thinking, public_text = await split_thinking_async({"content": sample.text})
    sample = replace(sample, text=public_text)
    if thinking and sample.answer and sample.answer.kind not in (*_STRUCTURED_KINDS, "refusal"):
        answer = await extract_answer({"content": public_text}, context.question)
        sample = replace(sample, answer=answer)
    public_answer = None
    if sample.answer:
        answer_text = _get_position_text(sample) if thinking else sample.answer.text
        public_answer = (await _to_public_text(context, inputs, answer_text)).text
    emit = hide_turn_content(context).emit
    for event in events:
        emit(replace(event, answer=public_answer) if isinstance(event, Turn) else event)
    return sample
