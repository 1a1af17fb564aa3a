"""Produce the verdict of a voting protocol, from its last tally or from a judge."""

from collections.abc import Sequence
from dataclasses import replace

from graphs.answers import extract_answer
from graphs.core.models import ModelError, ModelRequest
from graphs.core.reasoning import split_reasoning
from graphs.runtime.context import Context
from graphs.runtime.events import TurnFailed
from graphs.runtime.verdict import DecidedBy, Verdict
from graphs.voting.candidates import Candidate, Validity
from graphs.voting.chunk_buffer import ChunkBuffer
from graphs.voting.confidence import add_confidence, compute_answer_features, compute_vote_features
from graphs.voting.counting import create_matcher
from graphs.voting.field_merge import merge_fields
from graphs.voting.field_vote import build_field_vote
from graphs.voting.peer_references import remove_peer_references
from graphs.voting.revision import generate_with_peer_responses
from graphs.voting.rounds import get_failure_reason
from graphs.voting.sampling import build_body
from graphs.voting.settings import VotingSettings
from graphs.voting.tally import Tally, compare_candidates


async def decide_by_vote(
    context: Context[VotingSettings], tallies: Sequence[Tally], degraded: bool
) -> Verdict:
    """`tallies` has one entry for each completed round."""
    decided_by: DecidedBy = "vote" if tallies[-1].response_count > 1 else "single"
    winner = tallies[-1].winner
    if context.settings.merge_fields:
        winner = await merge_fields(context, tallies[-1]) or winner
    verdict = await _build_verdict(context, tallies, winner, decided_by, degraded)
    final = await _select_final_response(context, winner, tallies)
    disputed = await _find_disputed_pointers(context, final, tallies[-1])
    return replace(verdict, response=final.response, winner=final.agent, disputed=disputed)


async def decide_by_judge(
    context: Context[VotingSettings],
    drafts: Sequence[Candidate],
    tallies: Sequence[Tally],
    degraded: bool,
) -> Verdict:
    """The judge writes the response. If its call fails or is less valid, the vote decides."""
    vote_winner, round_number = tallies[-1].winner, len(tallies) + 1
    model_spec = context.settings.resolve_judge()
    topic_texts = [draft.text for draft in drafts if not draft.peer_references]
    buffer = ChunkBuffer(context.forward_chunk, [context.question.text, *topic_texts])
    may_be_replaced = context.validator.requires_validation or context.settings.may_abstain
    can_stream = context.stream and not may_be_replaced
    model_request = ModelRequest(
        model_spec,
        build_body(context.request, model_spec),
        round_number,
        "judge",
        on_chunk=buffer.add_chunk if can_stream else None,
    )
    try:
        candidate = await generate_with_peer_responses(
            context, model_request, context.settings.prompts.judge, drafts
        )
    except ModelError as error:
        context.emit(TurnFailed(round_number, "judge", 0, get_failure_reason(error)))
        return await decide_by_vote(context, tallies, degraded=True)
    candidate = replace(candidate, response=buffer.finish_stream(candidate.response))
    # Text that has been streamed cannot be replaced.
    if candidate.validity < vote_winner.validity and not buffer.is_flushed:
        return await decide_by_vote(context, tallies, degraded=True)

    degraded = degraded or candidate.saw_truncated_drafts
    if tallies[-1].is_comparable:
        matcher = create_matcher(context, round_number, tallies)
        [candidate], _, is_complete = await matcher.group_candidates([candidate])
        degraded = degraded or not is_complete
    verdict = await _build_verdict(context, tallies, candidate, "judge", degraded)
    if not buffer.is_flushed:
        candidate = await _select_final_response(context, candidate, tallies)
    return replace(
        verdict,
        response=candidate.response,
        winner="judge",
        disputed=await _find_disputed_pointers(context, candidate, tallies[-1]),
        judge_overruled=_negate_optional(await compare_candidates(vote_winner, candidate)),
        streamed=buffer.is_flushed,
    )


async def _find_disputed_pointers(
    context: Context[VotingSettings], final: Candidate, tally: Tally
) -> list[str] | None:
    if not final.is_structured:
        return None
    others = [candidate for candidate in tally.eligible_candidates if candidate is not final]
    if others and all(other.text == final.text for other in others):
        return []
    groups = [
        [*group, final] if await compare_candidates(group[0], final) else group
        for group in tally.groups
    ]
    vote = await build_field_vote([final, *others], context, groups)
    return await vote.list_disputed_pointers(0) if vote else None


async def _select_final_response(
    context: Context[VotingSettings], winner: Candidate, tallies: Sequence[Tally]
) -> Candidate:
    """Return the content of `winner` without references to the debate, if that is possible."""
    if not winner.peer_references:
        return winner
    edited_candidate = await _edit_response(context, winner)
    if edited_candidate and (
        winner.answer is None or await compare_candidates(edited_candidate, winner)
    ):
        return edited_candidate
    # The references cannot be removed. Only a response with the same answer may replace `winner`.
    for tally in reversed(tallies):
        for other in (tally.winner, *tally.candidates):
            is_usable = other.validity >= winner.validity and not other.peer_references
            if is_usable and await compare_candidates(other, winner):
                return other
    return winner


async def _edit_response(context: Context[VotingSettings], winner: Candidate) -> Candidate | None:
    """Return `winner` with its peer references removed, or None if nothing would remain."""
    message = winner.response.message
    content, visible_text = message.get("content"), split_reasoning(message)[1]
    # Removing a sentence from JSON could break its syntax.
    if not isinstance(content, str) or visible_text.lstrip().startswith(("{", "[")):
        return None
    text = remove_peer_references(visible_text, winner.peer_references)
    if not text and not message.get("tool_calls"):
        return None
    message = {**message, "content": content.removesuffix(visible_text) + text or None}
    # The log-probabilities describe the text before the edit.
    choice = {**winner.response.choice, "message": message, "logprobs": None}
    answer = await extract_answer(message, context.question)
    response = replace(winner.response, choice=choice)
    # The edited text has not been matched, so the rules compare it with `winner`.
    return replace(winner, response=response, answer=answer, answer_class=None)


async def _build_verdict(
    context: Context[VotingSettings],
    tallies: Sequence[Tally],
    winner: Candidate,
    decided_by: DecidedBy,
    degraded: bool,
) -> Verdict:
    settings = context.settings
    # Truncation by the app's own token limit is not a failure of the debate.
    is_invalid = winner.validity < Validity.VALID and not winner.response.is_truncated
    agreement = await tallies[-1].compute_support(winner)
    initial_agreement = await tallies[0].compute_support(winner)
    matches_first_vote = await compare_candidates(tallies[0].winner, winner)
    verdict = Verdict(
        response=winner.response,
        winner=winner.agent,
        rounds=len(tallies),
        answer=winner.answer.text if winner.answer else None,
        agreement=agreement,
        initial_agreement=initial_agreement,
        decided_by=decided_by,
        unanimous=agreement == initial_agreement == 1,
        degraded=degraded or is_invalid or not all(tally.is_complete for tally in tallies),
        differs_from_first_vote=_negate_optional(matches_first_vote),
        is_acceptable=winner.validity == Validity.VALID
        and settings.is_vote_acceptable(tallies[-1]),
        candidate_responses=[
            candidate.response
            for candidate in tallies[-1].candidates
            if context.can_escalate and candidate.validity == Validity.VALID
        ],
    )
    if settings.calibration is None:
        return verdict
    agent_models = settings.get_composition(context.default_model).agent_models
    features = await compute_vote_features(tallies[0], winner, agent_models)
    features |= await compute_answer_features(context, winner)
    return add_confidence(context, verdict, features)


def _negate_optional(value: bool | None) -> bool | None:
    return None if value is None else not value
