"""The interface that groups candidates by answer, and its implementation by rules."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from graphs.answers import group_answers
from graphs.voting.candidates import Candidate


class Grouping(NamedTuple):
    # The input candidates in their order. A model matcher sets their `answer_class`.
    candidates: list[Candidate]
    # Indices of candidates with the same answer. Empty if the candidates are not comparable.
    groups: list[list[int]]
    # False if a comparison failed, so equal answers may be in different groups.
    is_complete: bool = True


class AnswerMatcher(Protocol):
    async def group_candidates(self, candidates: Sequence[Candidate]) -> Grouping:
        """`candidates` is not empty, and its members have the same validity."""


class RuleMatcher:
    """Compares extracted answers. If most candidates have none, they are not comparable."""

    async def group_candidates(self, candidates: Sequence[Candidate]) -> Grouping:
        answers = [candidate.answer for candidate in candidates]
        surplus = 2 * sum(answer is None for answer in answers) - len(answers)
        if surplus > 0 or (surplus == 0 and answers[0] is None):
            return Grouping(list(candidates), [])
        return Grouping(list(candidates), *await group_answers(answers))
