"""Group candidates by meaning, with one model call where the rules cannot compare them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count, product
from typing import Any

from graphs.answers import Answer, group_answers, is_same_answer
from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json, ModelError, ModelRequest
from graphs.core.reasoning import split_reasoning
from graphs.core.validation import get_called_functions
from graphs.runtime.context import Context
from graphs.runtime.events import TurnFailed
from graphs.voting.candidates import Candidate, Validity
from graphs.voting.matcher import Grouping, RuleMatcher
from graphs.voting.matcher_prompt import build_matcher_messages, parse_groups, truncate_replies
from graphs.voting.rounds import get_failure_reason
from graphs.voting.sampling import build_body

_ROLE = "matcher"
# Two answers in the same family are compared exactly, so the model cannot merge them.
_EXACT_FAMILIES = {
    "number": "value",
    "math": "value",
    "literal": "value",
    "choice": "choice",
    "boolean": "boolean",
    "date": "date",
}
_NO_INFORMATION_CUE = re.compile(
    r"(?:\bnot?|n['’]t|\bcannot|\bunable to) (?:\w+ ){0,2}"
    r"(?:say|mention|stated?\b|specif|know|find|context|information|provided)",
    re.IGNORECASE,
)
_CUE_SEARCH_LENGTH = 160
# The app's other parameters describe its own response, and could truncate or bias the matcher's.
_FORWARDED_PARAMETERS = ("seed", "user", "safety_identifier", "store", "service_tier")


@dataclass(slots=True, eq=False)
class _Cluster:
    """Candidates that are known to have the same answer."""

    members: list[Candidate]
    # None until the cluster has been compared with all others.
    answer_class: int | None = None
    # The indices of its members among the candidates being grouped.
    indices: list[int] = field(default_factory=list)

    @property
    def is_structured(self) -> bool:
        """Tool calls and JSON records are compared by rules only."""
        member = self.members[0]
        is_record = member.answer is not None and member.answer.kind == "json"
        return is_record or bool(get_called_functions(member.response.message))

    @property
    def answers(self) -> set[Answer]:
        return {member.answer for member in self.members if member.answer}

    @property
    def exact_families(self) -> set[str]:
        return {family for answer in self.answers if (family := _EXACT_FAMILIES.get(answer.kind))}

    def may_match(self, other: "_Cluster") -> bool:
        """Whether neither the rules nor an earlier call has established that the answers differ."""
        return (
            (self.answer_class is None or other.answer_class is None)
            and not (self.is_structured or other.is_structured)
            and self.exact_families.isdisjoint(other.exact_families)
        )

    def add_cluster(self, other: "_Cluster") -> None:
        self.members += other.members
        self.indices += other.indices


@dataclass(frozen=True, slots=True)
class ModelMatcher:
    """Assigns each candidate an `answer_class`, which is stable for the rest of the debate."""

    context: Context[Any]
    model_spec: ModelSpec
    round_number: int
    # The candidates of earlier tallies. Only one member of each class is sent to the model again.
    previous_candidates: Sequence[Candidate] = ()

    async def group_candidates(self, candidates: Sequence[Candidate]) -> Grouping:
        if candidates[0].validity < Validity.VALID:
            return await RuleMatcher().group_candidates(candidates)
        candidates = list(map(_discard_incidental_answer, candidates))
        clusters, is_complete = await self._cluster_by_rules(candidates)
        uncertain_clusters = _select_uncertain_clusters(clusters)
        if uncertain_clusters:
            is_complete &= await self._merge_by_meaning(uncertain_clusters)
        new_classes = count(1 + max(cluster.answer_class or 0 for cluster in clusters))
        classified_candidates, groups = list(candidates), []
        for cluster in clusters:
            if cluster.indices:
                answer_class = cluster.answer_class or next(new_classes)
                for index in cluster.indices:
                    classified_candidates[index] = replace(
                        candidates[index], answer_class=answer_class
                    )
                groups.append(sorted(cluster.indices))
        return Grouping(classified_candidates, sorted(groups), is_complete)

    async def _cluster_by_rules(
        self, candidates: Sequence[Candidate]
    ) -> tuple[list[_Cluster], bool]:
        """Return the earlier classes, then the new clusters, and whether every comparison ran."""
        known_clusters: dict[int, _Cluster] = {}
        class_by_text: dict[str, int] = {}
        for candidate in (*self.previous_candidates, *candidates):
            text = candidate.text.strip()
            if candidate.answer_class and text not in class_by_text:
                class_by_text[text] = candidate.answer_class
                cluster = _Cluster([], candidate.answer_class)
                known_clusters.setdefault(candidate.answer_class, cluster).members.append(candidate)
        new_indices = []
        for index, candidate in enumerate(candidates):
            if answer_class := class_by_text.get(candidate.text.strip()):
                known_clusters[answer_class].indices.append(index)
            else:
                new_indices.append(index)

        groups, is_complete = await _group_by_rules(candidates, new_indices)
        clusters = list(known_clusters.values())
        for indices in groups:
            cluster = _Cluster([candidates[index] for index in indices], indices=indices)
            matches = [
                known_cluster
                for known_cluster in known_clusters.values()
                if await _has_same_answer(cluster, known_cluster)
            ]
            if len(matches) == 1:
                matches[0].add_cluster(cluster)
            else:
                clusters.append(cluster)
        return clusters, is_complete

    async def _merge_by_meaning(self, clusters: list[_Cluster]) -> bool:
        """Move the members of equal clusters into one of them. Return False if the call fails."""
        excerpts = truncate_replies([cluster.members[0].text for cluster in clusters])
        body = self._build_body(excerpts)
        model_request = ModelRequest(self.model_spec, body, self.round_number, _ROLE)
        try:
            response = await self.context.model_client.complete(model_request)
        except ModelError as error:
            self.context.emit(TurnFailed(self.round_number, _ROLE, 0, get_failure_reason(error)))
            return False
        text = "" if response.is_truncated else split_reasoning(response.message)[1]
        groups = parse_groups(text, len(clusters))
        replies = [
            {"round": cluster.members[0].round_number, "agent": cluster.members[0].agent}
            for cluster in clusters
        ]
        for group in groups or ():
            # Replies with equal excerpts differ only in text that the model did not see.
            if len({excerpts[index] for index in group}) == len(group):
                _merge_clusters([clusters[index] for index in sorted(group)])
        # The numbers in `groups` are 1-based positions in `replies`, as in the model's response.
        numbered_groups = groups and [[index + 1 for index in group] for group in groups]
        details = {"replies": replies, "groups": numbered_groups}
        self.context.emit_turn(model_request, response, details=details)
        if groups is None:
            self.context.emit(TurnFailed(self.round_number, _ROLE, 0, "malformed output"))
        return groups is not None

    def _build_body(self, excerpts: Sequence[str]) -> Json:
        request = self.context.request
        body = {key: request[key] for key in _FORWARDED_PARAMETERS if key in request}
        if request.get("temperature") == 0:
            body["temperature"] = 0
        body["messages"] = build_matcher_messages(self.context.question.text, excerpts)
        return build_body(body, self.model_spec)


def _discard_incidental_answer(candidate: Candidate) -> Candidate:
    """In "It does not say; it only lists 3 offices", the extracted number is not the answer."""
    if candidate.is_structured or not _NO_INFORMATION_CUE.search(
        candidate.text, 0, _CUE_SEARCH_LENGTH
    ):
        return candidate
    return replace(candidate, answer=None)


async def _group_by_rules(
    candidates: Sequence[Candidate], indices: Sequence[int]
) -> tuple[list[list[int]], bool]:
    """Group `indices` by extracted answer or identical text, in order of first occurrence."""
    indices_by_text: defaultdict[str, list[int]] = defaultdict(list)
    for index in indices:
        indices_by_text[candidates[index].text.strip()].append(index)
    answers = [
        candidate.answer if index in indices else None for index, candidate in enumerate(candidates)
    ]
    groups, is_complete = await group_answers(answers)
    open_ended_groups = [group for group in indices_by_text.values() if not answers[group[0]]]
    return sorted(groups + open_ended_groups), is_complete


async def _has_same_answer(first: _Cluster, second: _Cluster) -> bool:
    """Whether the rules match a pair of their answers, and reject no pair that they can compare."""
    has_match = False
    for first_answer, second_answer in product(first.answers, second.answers):
        if await is_same_answer(first_answer, second_answer):
            has_match = True
        elif _are_comparable(first_answer, second_answer):
            return False
    return has_match


def _are_comparable(first: Answer, second: Answer) -> bool:
    family = _EXACT_FAMILIES.get(first.kind)
    has_same_family = family is not None and family == _EXACT_FAMILIES.get(second.kind)
    return has_same_family or first.canonical_key == second.canonical_key


def _select_uncertain_clusters(clusters: Sequence[_Cluster]) -> list[_Cluster]:
    uncertain_clusters = {
        cluster
        for pair in combinations(clusters, 2)
        if pair[0].may_match(pair[1])
        for cluster in pair
    }
    return [cluster for cluster in clusters if cluster in uncertain_clusters]


def _merge_clusters(clusters: Sequence[_Cluster]) -> None:
    """Merge a group of the model's, except for the clusters that are known to differ.

    If the model groups "41", "42" and "about forty", the last joins neither number.
    """
    targets: list[_Cluster] = []
    for cluster in sorted(
        clusters, key=lambda cluster: (cluster.answer_class is None, not cluster.exact_families)
    ):
        matches = [target for target in targets if target.may_match(cluster)]
        if len(matches) == 1:
            matches[0].add_cluster(cluster)
            cluster.indices = []
        else:
            targets.append(cluster)
