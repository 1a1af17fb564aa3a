"""Detect a question that asks for more than one thing."""

import re

from graphs.answers.answer_types import AnswerType, classify_request, normalize_request
from graphs.answers.lexicon import load_phrases, load_words
from graphs.answers.text import split_sentences, strip_bullet

_INTERROGATIVE = load_phrases("question", "interrogative")
_AUXILIARY_VERB = load_phrases("question", "yes_no")
_FORMAT_INSTRUCTION = load_phrases("question", "format_instruction")
_REQUEST_VERBS = "|".join(sorted(load_words("question", "request_verb")))
_IMPERATIVE = re.compile(
    rf"(?:{_REQUEST_VERBS}) (?:me |us )?"
    r"(?:the|its|his|her|their|an?|one|two|three|all|wh[a-z]+|how|\w(?=\W*$| and))\b"
)
_CONJUNCTION = re.compile(r"(?:,? (?:and|y|et|und|e|и|as well as|plus),? |; |, (?=then |also ))")
_PART_PREFIX = re.compile(r"(?:\(?[a-h1-9]\) )?¿?(?:(?:and|also|then|next|finally|please),? )*")
_PREMISE = re.compile(r"(?:if|given|suppose|since|assuming) (?!.*, (?:wh|how))")
_PROSE = re.compile(r"[^\W\d]{2} [^\W\d]{2}|[^\W\x00-\u036f]{2}")
_PRONOUN = re.compile(r" (?:i|it|he|she|we|they|you|there)\b")
# "What are the capital and the population of Peru?", but not "the sum of 3 and 4"
_COORDINATED_OBJECTS = re.compile(
    rf"(?:(?:what|who) (?:is|are|was|were)|{_REQUEST_VERBS})(?: me)?(?: both)? (?:the|its|his|her) "
    r"(?:(?!of |between )\w+,? ){1,3}(?:of [^.?]{1,40} (?=and (?:its|his|her|their) ))?"
    r"and (?:the |its |his |her |their )?\w+(?: \w+)?(?: of| for|[?.]|$)"
    r"|(?:what are|find|solve for)(?: the values of)? (?:[a-z],? ){1,4}and [a-z]\b"
)
# A second part that omits its interrogative, or that has no conjunction
_IMPLIED_PART = re.compile(
    r"(?:what|who) .*(?:, and (?:the|its) \w+|\b(of|in|for) \w.* and \1 \w+(?: \w+)?)\?"
    r"|(?:what time|when) .* open and close\b"
    r"|who \w+ed and \w+ed\b|.*(?:谁|什么|哪|多少)[^,]*,[^,]*(?:谁|什么|哪|多少)"
)
_ADDED_REQUEST = re.compile(r"i(?:'d| would)? also (?:like|want|need) (?:to know|the)\b")
# Questions before this belong to solved examples.
_EXAMPLE_ANSWER = re.compile(r"(?im)^(?:a|answer|output|assistant): *\S.*$")
_QUOTATION = re.compile(r'"[^"\n]{1,300}"')


def has_multiple_parts(text: str) -> bool:
    """Return whether the user message `text` has several questions, or one with several parts."""
    text = _QUOTATION.sub("x", _EXAMPLE_ANSWER.split(text)[-1])
    requests = {
        normalize_request(_strip_part_prefix(strip_bullet(sentence)[-500:].lower()))
        for sentence in split_sentences(text)
    }
    return sum(map(_count_parts, requests)) > 1


def _strip_part_prefix(text: str) -> str:
    return _PART_PREFIX.sub("", text, count=1)


def _count_parts(request: str) -> int:
    if _COORDINATED_OBJECTS.match(request) and not _FORMAT_INSTRUCTION.search(request):
        return 2
    if _IMPLIED_PART.match(request):
        return 2
    if _ADDED_REQUEST.match(request) and not _FORMAT_INSTRUCTION.search(request):
        return 1
    is_question = "?" in request and bool(
        _INTERROGATIVE.match(request)
        or (_PROSE.search(request) and classify_request(request) is not AnswerType.UNKNOWN)
    )
    first_clause, *other_clauses = map(_strip_part_prefix, _CONJUNCTION.split(request))
    starts_with_request = _is_request_clause(first_clause) and (
        is_question
        or bool(_IMPERATIVE.match(first_clause))
        or not request.endswith((".", "!", ":"))
    )
    # "Or is it 6?" offers an alternative, and "Why?" asks only for the reasoning.
    if not (is_question or starts_with_request) or request.startswith(("or ", "why?")):
        return 0
    clause_count = sum(map(_is_request_clause, other_clauses))
    # In "If x = 2 + 3, then what is y?", the first clause asks nothing.
    has_first_part = starts_with_request or (
        classify_request(f"{first_clause}?") is not AnswerType.UNKNOWN
        and not _PREMISE.match(first_clause)
    )
    return max(1, has_first_part + clause_count)


def _is_request_clause(clause: str) -> bool:
    if _IMPERATIVE.match(clause):
        return not _FORMAT_INSTRUCTION.search(clause)
    if auxiliary_verb := _AUXILIARY_VERB.match(clause):
        return bool(_PRONOUN.match(clause, auxiliary_verb.end()))
    return bool(_INTERROGATIVE.match(clause)) and clause.rstrip("?.") != "why"
