"""Compare answers, and group the equal ones."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphs.answers.algebra.numeric import are_values_different
from graphs.answers.algebra.pool import compare_expressions
from graphs.answers.answer import Answer

# After this many timeouts or crashes, one call of `group_answers` skips its remaining algebra.
_MAX_FAILED_COMPARISONS = 4
_RATIONAL = re.compile(r"-?\d+(?:/\d+)?")


class AnswerGroups(NamedTuple):
    # Indices of equal answers: largest group first, then by first index.
    groups: list[list[int]]
    # False if a comparison could not run, so that equal answers may be in different groups.
    is_complete: bool


async def is_same_answer(first: Answer, second: Answer) -> bool:
    """Not transitive: "5" matches both "5 km" and "5 m". To count votes, use `group_answers`."""
    if not first.is_compatible_with(second):
        return False
    return first.canonical_key == second.canonical_key or bool(await _compare_math(first, second))


async def group_answers(answers: Sequence[Answer | None]) -> AnswerGroups:
    """Group the indices of equal answers. No two members of a group conflict; None is skipped."""
    answers_by_key: defaultdict[str, dict[int, Answer]] = defaultdict(dict)
    for index, answer in enumerate(answers):
        if answer:
            answers_by_key[answer.canonical_key][index] = answer
    classes, is_complete = list(answers_by_key.values()), True
    if len(classes) > 1 and any(answer and answer.kind == "math" for answer in answers):
        classes, is_complete = await _merge_by_algebra(classes)
    groups = [group for members in classes for group in _split_conflicts(members)]
    return AnswerGroups(sorted(groups, key=lambda group: (-len(group), group[0])), is_complete)


async def _merge_by_algebra(
    classes: list[dict[int, Answer]],
) -> tuple[list[dict[int, Answer]], bool]:
    """Return the classes with equal expressions merged, and whether every comparison ran."""
    failure_count = 0
    merged_classes: list[dict[int, Answer]] = []
    # A plain number represents its class, so that two different numbers are never merged.
    for members in sorted(classes, key=lambda members: _get_first_answer(members).kind == "math"):
        for merged_class in merged_classes:
            if failure_count >= _MAX_FAILED_COMPARISONS:
                continue
            is_equal = await _compare_math(*map(_get_first_answer, (merged_class, members)))
            failure_count += is_equal is None
            if is_equal:
                merged_class.update(members)
                break
        else:
            merged_classes.append(members)
    return merged_classes, not failure_count


def _get_first_answer(members: dict[int, Answer]) -> Answer:
    return next(iter(members.values()))


def _split_conflicts(members: dict[int, Answer]) -> list[list[int]]:
    """Partition answers with one key into groups of mutually compatible answers.

    An answer that is compatible with several groups joins the largest, or none if they tie.
    """
    if len({(answer.qualifiers, answer.facts) for answer in members.values()}) == 1:
        return [sorted(members)]
    indices_by_variant: defaultdict[Answer, list[int]] = defaultdict(list)
    for index, answer in members.items():
        indices_by_variant[replace(answer, kind="", text="", key=None)].append(index)
    conflicts = {
        variant: {other for other in indices_by_variant if not variant.is_compatible_with(other)}
        for variant in indices_by_variant
    }

    def list_indices(group: list[Answer]) -> list[int]:
        return sorted(index for variant in group for index in indices_by_variant[variant])

    groups: list[list[Answer]] = []
    # Variants with conflicts go first, so that a less specific answer cannot connect them.
    for variant in sorted(conflicts, key=lambda variant: -len(conflicts[variant])):
        compatible_groups = [group for group in groups if conflicts[variant].isdisjoint(group)]
        sizes = [len(list_indices(group)) for group in compatible_groups]
        if sizes and sizes.count(max(sizes)) == 1:
            compatible_groups[sizes.index(max(sizes))].append(variant)
        else:
            groups.append([variant])
    return list(map(list_indices, groups))


async def _compare_math(first: Answer, second: Answer) -> bool | None:
    """Return whether two answers are equal expressions, or None if the comparison failed."""
    if "math" not in (first.kind, second.kind):
        return False
    left, right = _get_latex(first), _get_latex(second)
    if not left or not right:
        return False
    if ("=" in left) != ("=" in right):
        left, right = _restore_equation(first, left), _restore_equation(second, right)
    # math-verify would equate "x + y = 1" with "1", and a set with a tuple.
    if ("=" in left) != ("=" in right) or _is_tuple_and_set(left, right):
        return False
    return not are_values_different(left, right) and await compare_expressions(left, right)


def _restore_equation(answer: Answer, source: str) -> str:
    """Return "y=2x" for the expression "2x" that was extracted from "y = 2x"."""
    left_sides = [qualifier for qualifier in answer.qualifiers if qualifier.endswith(" =")]
    return f"{left_sides[0]}{source}" if left_sides and answer.kind == "math" else source


def _is_tuple_and_set(*sources: str) -> bool:
    has_tuple = any(source[0] in "([" for source in sources)
    return has_tuple and any(source.startswith("\\{") for source in sources)


def _get_latex(answer: Answer) -> str:
    key = answer.key or ""
    is_rational = answer.kind == "number" and _RATIONAL.fullmatch(key)
    return key if answer.kind == "math" or is_rational else ""
