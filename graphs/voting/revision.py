"""Call a model with its peers' responses in the prompt, to revise its own or to judge them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from graphs.core.models import CONTEXT_OVERFLOW, ModelError, ModelRequest, Quorum
from graphs.core.text import truncate_middle
from graphs.core.validation import get_called_functions
from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate, generate_candidate
from graphs.voting.counting import count_votes
from graphs.voting.documents import is_bare_json
from graphs.voting.field_vote import FieldVote, build_field_vote
from graphs.voting.prompts import build_revision_messages
from graphs.voting.rounds import run_round
from graphs.voting.sampling import build_agent_request
from graphs.voting.settings import VotingSettings
from graphs.voting.tally import Tally

# Characters kept from the ends of each draft, where answers are stated, after a context overflow.
_HEAD_LENGTH, _TAIL_LENGTH = 200, 400


async def generate_with_peer_responses(
    context: Context[VotingSettings],
    model_request: ModelRequest,
    prompt: str,
    peers: Sequence[Candidate],
    previous: Candidate | None = None,
    differences: Sequence[str] | None = None,
) -> Candidate:
    """Show the model `peers` as anonymous, shuffled drafts, after its own `previous` response.

    `differences` replace the drafts: for each peer, the JSON fields that differ from `previous`.
    """
    drafts = [peer.text for peer in peers] if differences is None else list(differences)
    random.Random(hash((context.seed, model_request.round, model_request.agent))).shuffle(drafts)
    previous_text = previous.text if previous else ""
    # Peer references in a draft must not make those phrases count as part of the topic.
    topic_texts = [
        "" if candidate.peer_references else candidate.text
        for candidate in (*peers, previous)
        if candidate
    ]

    def build_request(transform: Callable[[str], str]) -> ModelRequest:
        messages = build_revision_messages(
            context.request,
            prompt,
            map(transform, drafts),
            transform(previous_text),
            are_differences=differences is not None,
        )
        return replace(model_request, body={**model_request.body, "messages": messages})

    try:
        return await generate_candidate(context, build_request(str), topic_texts)
    except ModelError as error:
        max_length = max(map(len, [*drafts, previous_text]))
        if error.code != CONTEXT_OVERFLOW or max_length <= _HEAD_LENGTH + _TAIL_LENGTH:
            raise
    truncate = partial(truncate_middle, head_length=_HEAD_LENGTH, tail_length=_TAIL_LENGTH)
    candidate = await generate_candidate(context, build_request(truncate), topic_texts)
    return replace(candidate, saw_truncated_drafts=True)


async def _align_json_responses(
    context: Context[VotingSettings], debaters: Sequence[Candidate], tally: Tally
) -> FieldVote | None:
    """Return None unless every response is only JSON with fields, and is not a prefill."""
    has_prefill = context.request["messages"][-1].get("role") == "assistant"
    # Text around the JSON may be the reasoning that peers need to read.
    if has_prefill or not all(
        debater.is_structured
        and "{" in debater.text
        and not get_called_functions(debater.response.message)
        and is_bare_json(debater.text)
        for debater in debaters
    ):
        return None
    return await build_field_vote(debaters, context, tally.groups)


async def run_revision_round(
    context: Context[VotingSettings],
    tallies: Sequence[Tally],
    debaters: list[Candidate],
    use_ring: bool = False,
) -> tuple[Tally | None, bool]:
    """Return the round's tally, or None if the round failed, and whether it is degraded."""
    round_number = len(tallies) + 1
    index_by_agent = {candidate.agent: index for index, candidate in enumerate(debaters)}
    majority = len(debaters) // 2 + 1
    quorum = Quorum(majority)
    field_vote = await _align_json_responses(context, debaters, tallies[-1])

    async def revise_response(agent: int) -> Candidate:
        index = index_by_agent[agent]
        peers = debaters[index + 1 :] + debaters[:index] or debaters
        if use_ring and len(peers) > 2:
            peers = [peers[0], peers[-1]]
        model_request = replace(build_agent_request(context, round_number, agent), quorum=quorum)
        differences = None
        if field_vote:
            differences = [
                await field_vote.format_differences(index, index_by_agent[peer.agent])
                for peer in peers
            ]
        prompt = context.settings.prompts.revise
        return await generate_with_peer_responses(
            context, model_request, prompt, peers, debaters[index], differences
        )

    try:
        candidates = await run_round(context, round_number, list(index_by_agent), revise_response)
    except ModelError:
        return None, True
    success_count = sum(not candidate.is_failure for candidate in candidates)
    previous_validity = max(candidate.validity for candidate in debaters)
    validity = max(candidate.validity for candidate in candidates)
    if success_count < majority or validity < previous_validity:
        return None, True
    tally = await count_votes(context, round_number, candidates, tallies)
    were_drafts_truncated = any(candidate.saw_truncated_drafts for candidate in candidates)
    return tally, success_count < len(debaters) or were_drafts_truncated
