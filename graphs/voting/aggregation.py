"""Turn the candidates of a round into a tally."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, Protocol

from graphs.answers import find_medoid_index
from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate
from graphs.voting.field_vote import build_field_vote
from graphs.voting.matcher import AnswerMatcher
from graphs.voting.peer_references import CODE_BLOCK, remove_peer_references
from graphs.voting.tally import Tally

# "brevity" suits reasoning models, whose incorrect responses tend to be their longest.
Weighting = Literal["none", "brevity", "confidence"]


class Aggregator(Protocol):
    async def count_votes(
        self, candidates: Sequence[Candidate], matcher: AnswerMatcher, context: Context[Any]
    ) -> Tally:
        """Group `candidates` by answer and select the winner. `candidates` is not empty."""


@dataclass(frozen=True, slots=True)
class PluralityAggregator:
    """The group with the most weight wins.

    Among its members, or those of tied groups, the response nearest to the majority of each JSON
    field is selected, and then the medoid.
    """

    weighting: Weighting = "none"

    async def count_votes(
        self, candidates: Sequence[Candidate], matcher: AnswerMatcher, context: Context[Any]
    ) -> Tally:
        max_validity = max(candidate.validity for candidate in candidates)
        eligible = [candidate for candidate in candidates if candidate.validity == max_validity]
        eligible, index_groups, is_complete = await matcher.group_candidates(eligible)
        if not index_groups:
            open_ended = [candidate for candidate in eligible if candidate.answer is None]
            nearest = await _select_nearest(eligible, eligible, context)
            if not nearest and len(open_ended) == 2:
                # Two texts are equally central, so the other candidates break the tie.
                medoid = await _find_medoid(eligible)
                nearest = [medoid] if medoid.answer is None else []
            return Tally(list(candidates), [], await _find_medoid(nearest or open_ended))

        matched_candidates = iter(eligible)
        candidates = [
            next(matched_candidates) if candidate.validity == max_validity else candidate
            for candidate in candidates
        ]
        groups = [
            await _move_medoid_first([eligible[index] for index in indices])
            for indices in index_groups
        ]
        ranking = sorted(
            zip(self._sum_weights(groups), groups, strict=True), key=lambda pair: -pair[0]
        )
        weights, groups = [weight for weight, _ in ranking], [group for _, group in ranking]
        tied_groups = [group for weight, group in ranking if math.isclose(weight, weights[0])]
        contenders = [member for group in tied_groups for member in group]
        nearest = await _select_nearest(contenders, eligible, context, groups)
        if nearest or len(tied_groups) > 1:
            winner = await _find_medoid(nearest or contenders)
            groups.sort(key=lambda group: winner not in group)
            groups[0].sort(key=lambda member: member is not winner)
        vote_margin = weights[0] - (weights[1] if len(weights) > 1 else 0)
        return Tally(list(candidates), groups, groups[0][0], vote_margin, is_complete)

    def _sum_weights(self, groups: list[list[Candidate]]) -> list[float]:
        """Return each group's total weight, scaled so that the average vote counts 1."""
        weights = [[self._get_weight(member) for member in group] for group in groups]
        known_weights = [weight for group in weights for weight in group if weight is not None]
        average = fmean(known_weights) if known_weights else 1.0
        return [sum((weight or average) / average for weight in group) for group in weights]

    def _get_weight(self, candidate: Candidate) -> float | None:
        """Return None, meaning the average weight, if the response lacks the required data."""
        if self.weighting == "brevity":
            token_count = candidate.response.usage.get("completion_tokens")
            return 1 / math.sqrt(token_count) if token_count else None
        if self.weighting == "confidence":
            return candidate.response.get_token_probability()
        return None


async def _select_nearest(
    contenders: Sequence[Candidate],
    voters: Sequence[Candidate],
    context: Context[Any],
    groups: Sequence[Sequence[Candidate]] = (),
) -> list[Candidate]:
    """Return the `contenders` nearest to the majorities of the fields of `voters`.

    Return an empty list if they cannot be compared by field, or if there is nothing to decide.
    """
    if len(voters) < 3 or not all(contender.is_structured for contender in contenders):
        return []
    if len({contender.text for contender in contenders}) == 1:
        return []
    candidates = [*contenders, *(voter for voter in voters if voter not in contenders)]
    vote = await build_field_vote(candidates, context, groups)
    indices = list(range(len(contenders)))
    if vote is None or not set(indices) <= set(vote.indices):
        return []
    if not groups:
        # Responses with only free text have no answer, but equal ones are still a plurality.
        signatures = [vote.compute_signature(index) for index in indices]
        counts = Counter(signatures)
        indices = [index for index in indices if counts[signatures[index]] == max(counts.values())]
    distances = await vote.compute_distances()
    min_distance = min(distances[index] for index in indices)
    return [contenders[index] for index in indices if distances[index] == min_distance]


async def _find_medoid(candidates: list[Candidate]) -> Candidate:
    # Two texts are equally similar to each other, so neither is more central.
    if len(candidates) < 3:
        return candidates[0]
    texts = [
        remove_peer_references(candidate.text, candidate.peer_references)
        for candidate in candidates
    ]
    # A one-character bug fix changes similarity less than the prose around the code does.
    code_texts = ["".join(CODE_BLOCK.findall(text)) for text in texts]
    if all(code_texts) and len(set(code_texts)) > 1:
        texts = code_texts
    most_common_text, count = Counter(texts).most_common(1)[0]
    if 2 * count > len(texts):
        return candidates[texts.index(most_common_text)]
    return candidates[await find_medoid_index(texts)]


async def _move_medoid_first(group: list[Candidate]) -> list[Candidate]:
    medoid = await _find_medoid(group)
    return sorted(group, key=lambda member: member is not medoid)
