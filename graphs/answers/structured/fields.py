"""Classify JSON values as free text or exact values. The default is exact."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from graphs.answers.lexicon import UNSPACED_CHARACTER, load_words

ANSWER_FIELDS = load_words("fields", "answer")
REASONING_FIELDS = load_words("fields", "reasoning")
JUSTIFICATION_FIELDS = load_words("fields", "justification")
ANALYSIS_FIELDS = load_words("fields", "analysis")
DERIVATION_FIELDS = load_words("fields", "derivation")
DECISION_FIELDS = ANSWER_FIELDS | load_words("fields", "decision")

_POSSIBLE_COMMENTARY_ROLES = REASONING_FIELDS | DERIVATION_FIELDS | ANALYSIS_FIELDS
_MESSAGE_FIELDS = load_words("fields", "message")
_TEXT_FIELDS = load_words("fields", "text")
EXACT_FIELDS = load_words("fields", "exact")
_CASE_INSENSITIVE_FIELDS = load_words("fields", "case_insensitive")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_CODE = re.compile(
    r"[{}=<>|\\_]|\w\(|&&| --?[a-z]"
    r"|(?i:^(?:select .{1,300} from|insert into|delete from|drop table) )"
)
_SENTENCE_END = re.compile(r"[.!?](?!\S)|[。！？।]")
_SAMPLE_CHARACTERS = 1000


def get_field_role(name: str) -> str:
    """Return the last word of a field name, or a word that marks it exact, as in `old_text`."""
    return _compute_field_role(name[-60:])


@lru_cache(maxsize=4096)
def _compute_field_role(name: str) -> str:
    parts: list[str] = [part.lower() for part in _NAME_PART.findall(name)] or [""]
    if parts[-1] in REASONING_FIELDS or parts[-1] in ANSWER_FIELDS:
        return parts[-1]
    return next((part for part in reversed(parts) if part in EXACT_FIELDS), parts[-1])


def get_commentary_roles(field_names: Iterable[str], *, is_reply: bool) -> frozenset[str]:
    """Return the roles whose free text is not compared, given the top-level `field_names`."""
    if not is_reply:
        # A `reason` argument is usually stored or sent by the tool, so its facts are compared.
        return REASONING_FIELDS - {"reason", "reasons"}
    roles = set(map(get_field_role, field_names))
    return REASONING_FIELDS.union(
        DERIVATION_FIELDS if roles & ANSWER_FIELDS else (),
        ANALYSIS_FIELDS if roles & DECISION_FIELDS else (),
    )


def is_commentary_field(name: str, fields: Mapping[str, object], *, is_reply: bool = True) -> bool:
    """Return whether `fields[name]` is reasoning or a confidence, which is not compared."""
    role = get_field_role(name)
    return (
        role in _POSSIBLE_COMMENTARY_ROLES
        and role in get_commentary_roles(fields, is_reply=is_reply)
        and is_free_text(fields[name], role, is_reply=is_reply)
    )


def is_free_text(value: object, role: str, *, is_reply: bool) -> bool:
    """Return whether `value` is free text. The minimum word count depends on `role`."""
    if role in ("confidence", "certainty"):
        return is_reply
    if isinstance(value, list) and is_reply and (role in REASONING_FIELDS or role == "steps"):
        return any(isinstance(item, dict) or not str(item).isalnum() for item in value[:5])
    if not isinstance(value, str) or role in EXACT_FIELDS:
        return False
    if role in REASONING_FIELDS and role != "reason":
        return True
    sample = value[:_SAMPLE_CHARACTERS]
    word_count = len(sample.split()) + len(UNSPACED_CHARACTER.findall(sample)) // 2
    if role == "reason":
        return word_count > (1 if is_reply else 2)  # "fraud" is a reason code.
    if word_count < 3 or _CODE.search(sample):
        return False
    if role in _MESSAGE_FIELDS:
        return True
    sentence_count = len(_SENTENCE_END.findall(sample))
    if is_reply or role in _TEXT_FIELDS:
        return word_count >= (6 if sentence_count else 10)
    return (
        role not in ANSWER_FIELDS
        and sentence_count > 0
        and word_count >= (12 if sentence_count > 1 else 20)
    )


def normalize_case(value: str, role: str, *, is_reply: bool) -> str:
    """Casefold plain words in case-insensitive fields. Symbols such as "Mb" keep their case."""
    is_case_insensitive = role in _CASE_INSENSITIVE_FIELDS or (
        is_reply and role not in EXACT_FIELDS
    )
    parts = value.split()
    if not is_case_insensitive or not all(map(str.isalpha, parts)):
        return value
    return " ".join(
        part.casefold() if part.istitle() or (part.isupper() and len(part) > 2) else part
        for part in parts
    )
