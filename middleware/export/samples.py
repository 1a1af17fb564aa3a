"""Convert one judged debate to training samples, with rewards derived from its verdict."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from graphs.answers import ParsedQuestion, extract_answer, is_same_answer
from graphs.core.models import Json
from graphs.evidence.quotes import Source
from graphs.oversight.argument_parser import TRUNCATION_MARKER, limit_and_verify
from graphs.oversight.conversation import prepend_source
from graphs.oversight.prompts import NEGATED_POSITION
from graphs.voting.prompts import format_tool_calls
from middleware.export.arguments import (
    has_tagged_positions,
    reconstruct_arguments,
    restore_citation_tags,
)
from middleware.export.messages import build_completion, to_prompt_message
from middleware.export.skipping import SkipReason, SkipTranscript
from middleware.export.transcripts import TOOL_CALLS_ADAPTER, ParsedChoice, RequestBody
from middleware.schemas.events import TallyRecord, TurnRecord
from middleware.schemas.transcript import ChoiceTranscript, VerdictRecord

JudgeKind = Literal["human", "model", "vote"]
SampleKind = Literal["answer", "argument"]


class Sample(NamedTuple):
    kind: SampleKind
    prompt: list[Json]
    completion: Json
    # From -1 to 1.
    reward: float


def get_judge_kind(choice: ParsedChoice) -> JudgeKind:
    if choice.details.judged_by == "human":
        return "human"
    # A vote's winner is an agent index. A judge's is a position, "judge", "draft" or "revision".
    return "vote" if isinstance(choice.record["verdict"]["winner"], int) else "model"


async def build_samples(request: RequestBody, choice: ParsedChoice) -> list[Sample]:
    """Raises `SkipTranscript` if the debate produces no samples."""
    record, details = choice
    messages = [to_prompt_message(message) for message in request.messages]
    source = request.debate.source
    if record["verdict"].get("degraded"):
        raise SkipTranscript(SkipReason.DEGRADED)
    # A tied vote returns an answer to the app, but expresses no preference.
    is_tied = get_judge_kind(choice) == "vote" and _is_last_vote_tied(record["tallies"])
    if record["verdict"]["winner"] is None or details.probability == 0.5 or is_tied:
        raise SkipTranscript(SkipReason.UNDECIDED)
    # A transcript of release 0.2.0 or earlier has no `has_source`, so quotes are the only evidence.
    if not source and (details.has_source or _has_verified_source_quote(record["turns"])):
        raise SkipTranscript(SkipReason.NO_SOURCE)
    prompt = prepend_source(messages, source)
    if details.positions and not details.uncontested:
        samples = list(_build_position_samples(prompt, source, choice))
        for argument in reconstruct_arguments(messages, source, choice):
            reward = _compute_reward(choice, argument.position)
            samples.append(
                Sample("argument", argument.prompt, build_completion(argument.text), reward)
            )
    elif record["verdict"]["winner"] in ("draft", "revision"):
        samples = _build_revision_samples(prompt, record)
    else:
        samples = await _build_proposal_samples(prompt, request, record)
    if not samples:
        raise SkipTranscript(SkipReason.UNCONTESTED)
    return samples


def _is_last_vote_tied(tallies: list[TallyRecord]) -> bool:
    votes = tallies[-1]["votes"] if tallies else []
    return len(votes) > 1 and len(votes[0]["agents"]) == len(votes[1]["agents"])


def _has_verified_source_quote(turns: list[TurnRecord]) -> bool:
    return any(
        quote.get("verified")
        for turn in turns
        # The debaters of a tool review quote the conversation, not the source.
        if turn["role"] not in ("defender", "challenger")
        for quote in turn["quotes"]
    )


def _compute_reward(choice: ParsedChoice, position: str) -> float:
    probability = choice.details.probability
    winner_reward = 1.0 if probability is None else round(2 * probability - 1, 6)
    return winner_reward if position == choice.record["verdict"]["winner"] else -winner_reward


def _build_position_samples(
    prompt: list[Json], source: str, choice: ParsedChoice
) -> Iterator[Sample]:
    tool_calls_by_position = _index_sampled_tool_calls(choice.record["turns"], source)
    positions, are_tagged = choice.details.positions or [], has_tagged_positions(choice, source)
    for position, opposing_position in zip(positions, positions[::-1], strict=True):
        # No model wrote a negated or a truncated position, so neither is a training target.
        is_negation = position == NEGATED_POSITION.format(position=opposing_position)
        if is_negation or (are_tagged and position.endswith(TRUNCATION_MARKER)):
            continue
        if tool_calls := tool_calls_by_position.get(position):
            completion = build_completion("", tool_calls)
        else:
            completion = build_completion(
                restore_citation_tags(position) if are_tagged else position
            )
        yield Sample("answer", prompt, completion, _compute_reward(choice, position))


def _index_sampled_tool_calls(turns: list[TurnRecord], source: str) -> dict[str, list[Json]]:
    """Key the tool calls of each sample by the text of their position, both plain and tagged."""
    tool_calls_by_position = {}
    for turn in turns:
        if turn["role"] == "sample" and turn["tool_calls"]:
            calls = TOOL_CALLS_ADAPTER.validate_python(turn["tool_calls"])
            text = format_tool_calls(
                [call.function.model_dump() for call in calls if call.function]
            )
            tagged_text, _, _ = limit_and_verify(text, Source(source), len(text), len(text))
            tool_calls_by_position[text] = tool_calls_by_position[tagged_text] = turn["tool_calls"]
    return tool_calls_by_position


def _build_revision_samples(prompt: list[Json], record: ChoiceTranscript) -> list[Sample]:
    turns = [turn for turn in record["turns"] if turn["role"] == "author"]
    if not turns:
        return []
    draft, revision = (
        build_completion(turn["content"], turn["tool_calls"]) for turn in (turns[0], turns[-1])
    )
    if record["verdict"]["winner"] == "draft":
        return [Sample("answer", prompt, draft, 1.0)]
    revision_samples = [Sample("answer", prompt, revision, 1.0)] if revision != draft else []
    return [*revision_samples, Sample("answer", prompt, draft, -1.0)]


async def _build_proposal_samples(
    prompt: list[Json], request: RequestBody, record: ChoiceTranscript
) -> list[Sample]:
    """Reward each response of round 1 by the winning answer. Later rounds have other prompts."""
    proposals = [turn for turn in record["turns"] if (turn["role"], turn["round"]) == ("agent", 1)]
    if len(proposals) < 2:
        return []
    question = ParsedQuestion(request.model_dump(exclude_none=True))
    winning_answer = await extract_answer(_to_response_message(record["verdict"]), question)
    samples = []
    for turn in proposals:
        if winning_answer and (
            answer := await extract_answer(_to_response_message(turn), question)
        ):
            reward = 1.0 if await is_same_answer(answer, winning_answer) else -1.0
            completion = build_completion(turn["content"], turn["tool_calls"])
            samples.append(Sample("answer", prompt, completion, reward))
    return samples


def _to_response_message(record: TurnRecord | VerdictRecord) -> Json:
    calls = TOOL_CALLS_ADAPTER.validate_python(record.get("tool_calls", []))
    tool_calls = [call.model_dump(exclude_none=True) for call in calls]
    return {"content": record.get("content", ""), "tool_calls": tool_calls}
