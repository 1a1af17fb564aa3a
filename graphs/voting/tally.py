"""The counted votes of one round."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphs.answers import is_same_answer
from graphs.runtime.events import RoundEnded
from graphs.voting.candidates import Candidate, Validity

_PREVIEW_LENGTH = 80


@dataclass(frozen=True, slots=True)
class Tally:
    candidates: list[Candidate]
    # The most valid candidates, grouped by answer, with the winning group first. The first member
    # of a group is its medoid. Empty if the responses are not comparable.
    groups: list[list[Candidate]]
    winner: Candidate
    # The winning group's weight minus the next group's, in votes of average weight.
    vote_margin: float = 0.0
    # False if a comparison could not run, so equal answers may be in different groups.
    is_complete: bool = True

    @property
    def response_count(self) -> int:
        """The number of candidates that are not empty."""
        return sum(candidate.validity > Validity.EMPTY for candidate in self.candidates)

    @property
    def eligible_candidates(self) -> list[Candidate]:
        """The candidates that were compared, because they have the highest validity."""
        validity = self.winner.validity
        return [candidate for candidate in self.candidates if candidate.validity == validity]

    @property
    def is_comparable(self) -> bool:
        return bool(self.groups) and self.response_count > 1

    @property
    def is_open_ended(self) -> bool:
        """Whether most candidates have no extracted answer, and no two are known to agree."""
        if any(len(group) > 1 for group in self.groups):
            return False
        return 2 * sum(group[0].answer is None for group in self.groups) >= len(self.groups)

    @property
    def agreement(self) -> float | None:
        return len(self.groups[0]) / len(self.candidates) if self.is_comparable else None

    @property
    def has_converged(self) -> bool:
        """Whether all candidates have the same answer or the same text."""
        return self.agreement == 1 or len({candidate.text for candidate in self.candidates}) == 1

    async def compute_support(self, candidate: Candidate) -> float | None:
        """Return the fraction of `candidates` that support the answer of `candidate`."""
        if not self.is_comparable or (candidate.answer is None and not candidate.answer_class):
            return None
        return len(await self.find_supporters(candidate)) / len(self.candidates)

    async def find_supporters(self, candidate: Candidate) -> list[Candidate]:
        """Return the group with the answer of `candidate`, or an empty list."""
        # Test membership first: "5" matches both "5 km" and "5 m", but votes in only one group.
        for group in self.groups:
            if candidate in group:
                return group
        for group in self.groups:
            if all([await compare_candidates(member, candidate) for member in group]):
                return group
        return []


async def compare_candidates(first: Candidate, second: Candidate) -> bool | None:
    """Return whether both have the same answer, or None if they are not comparable."""
    if first.answer_class and second.answer_class:
        return first.answer_class == second.answer_class
    if first.answer is None or second.answer is None:
        return None
    return await is_same_answer(first.answer, second.answer)


async def build_round_event(
    round_number: int,
    tally: Tally,
    previous: Sequence[Candidate] = (),
    revised: Sequence[Candidate] = (),
) -> RoundEnded:
    """`previous` and `revised` are the responses before and after a revision round."""
    previous_by_agent = {candidate.agent: candidate for candidate in previous}
    changed_agents = [
        candidate.agent
        for candidate in revised
        if await compare_candidates(previous_by_agent[candidate.agent], candidate) is False
    ]
    votes = [
        {"answer": _describe_answer(group), "agents": sorted(member.agent for member in group)}
        for group in tally.groups
    ]
    leader = tally.winner.response.message
    return RoundEnded(round_number, tally.agreement, votes, changed_agents, leader)


def _describe_answer(group: Sequence[Candidate]) -> str:
    """Return the first extracted answer in `group`, or else the start of its text."""
    for member in group:
        if member.answer:
            return member.answer.text
    text = " ".join(group[0].text[: 4 * _PREVIEW_LENGTH].split())
    return text if len(text) <= _PREVIEW_LENGTH else f"{text[: _PREVIEW_LENGTH - 1]}…"
