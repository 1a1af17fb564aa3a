"""The comparable answer of a reply."""

import json
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Answer:
    """An extracted answer. It is stored in graph state, so all fields must be serializable."""

    # number, math, choice, boolean, date, text, list, literal, json, tool_calls or refusal
    kind: str
    # For display. Also compared if `key` is None.
    text: str
    # Equal answers have equal keys, except for expressions that need algebra.
    key: str | None = None
    # A unit or a given name, which another reply may omit but not contradict.
    qualifiers: frozenset[str] = frozenset()
    # "slot=value" entries from the accompanying free text. See `graphs.answers.facts`.
    facts: frozenset[str] = frozenset()

    @property
    def canonical_key(self) -> str:
        return f"{self.kind}:{self.text if self.key is None else self.key}"

    def is_compatible_with(self, other: "Answer") -> bool:
        """Return whether the qualifiers, and the values in each fact slot, are nested sets."""
        if not (self.qualifiers <= other.qualifiers or other.qualifiers <= self.qualifiers):
            return False
        return _get_slots(self.facts - other.facts).isdisjoint(_get_slots(other.facts - self.facts))


REFUSAL = Answer("refusal", "refusal")
YES = Answer("boolean", "yes")
NO = Answer("boolean", "no")


def combine_answers(parts: list[Answer], *, ordered: bool = True) -> Answer:
    """Return a list answer that matches another only if all `parts` match."""
    if len(parts) == 1:
        return parts[0]
    keys = [[part.canonical_key, *sorted(part.qualifiers)] for part in parts]
    text = ", ".join(part.text for part in parts)
    facts = frozenset(f"{index}/{fact}" for index, part in enumerate(parts) for fact in part.facts)
    return Answer("list", text, json.dumps(keys if ordered else sorted(keys)), facts=facts)


def _get_slots(facts: frozenset[str]) -> set[str]:
    return {fact.rpartition("=")[0] for fact in facts}
