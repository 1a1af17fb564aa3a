"""Classify a request sentence by the type of answer that it expects."""

import re
from enum import Enum, auto

from graphs.answers.lexicon import load_phrases


class AnswerType(Enum):
    GENERATION = auto()  # An essay, a program or a summary
    EXPLANATION = auto()
    CHOICE = auto()
    NUMBER = auto()
    YES_NO = auto()
    PERSON = auto()
    LOCATION = auto()
    FACT = auto()
    UNKNOWN = auto()


CLOSED_ANSWER_TYPES = (AnswerType.NUMBER, AnswerType.CHOICE, AnswerType.YES_NO)

_POLITE_PREFIXES = load_phrases("question", "polite_prefix")
_GENERATION_VERBS = load_phrases("question", "generation_verb")
_GENERATION_OBJECTS = load_phrases("question", "generation_object")
_EDITING_VERBS = load_phrases("question", "editing_verb")
_GENERATION_CUES = load_phrases("question", "generation_cue")
_AUXILIARY_VERBS = load_phrases("question", "yes_no")
_CUES = [
    (load_phrases("question", "yes_no_anywhere"), AnswerType.YES_NO),
    (load_phrases("question", "number"), AnswerType.NUMBER),
    (load_phrases("question", "explanation"), AnswerType.EXPLANATION),
    (load_phrases("question", "person"), AnswerType.PERSON),
    (load_phrases("question", "location"), AnswerType.LOCATION),
    (load_phrases("question", "fact"), AnswerType.FACT),
]
_ARITHMETIC = re.compile(
    r"\d\)* ?(?:[+*×÷^]|[-/x] |% of) ?[-(]*\d| (?:times|minus|divided by) "
    r"| plus (?<!\bl[ae] plus )(?<!\bles plus )"  # Excludes the French "la plus haute"
)
_DEFINITION = re.compile(
    r"(?:what|who) (?:is|are|was|were) (?!(?:the|its|his|her|their|my|this) )"
    r"(?:an? )?[a-z][a-z -]{2,30}\??$"
)
_HEADING = re.compile(r"\W*(?:(?:q|question|task|problem)\W*:\W*)?")
_PLACEHOLDER = re.compile(r"what is (?:the|your) (?:final )?answer\W*")


def normalize_request(sentence: str) -> str:
    """Lowercase `sentence`, and strip its heading and polite prefixes."""
    sentence = _HEADING.sub("", sentence.lower(), count=1).replace("what's ", "what is ")
    while prefix := _POLITE_PREFIXES.match(sentence):
        sentence = sentence[prefix.end() :].lstrip(" ,!")
    return sentence


def is_generation_request(sentence: str) -> bool:
    if sentence.startswith(("in ", "using ")):
        sentence = sentence.partition(", ")[2]
    if _EDITING_VERBS.match(sentence) or _GENERATION_CUES.search(sentence):
        return True
    verb = _GENERATION_VERBS.match(sentence)
    if not verb or sentence.startswith((" the ", " how ", " what ", " which "), verb.end()):
        return bool(verb and verb[0] in ("fix", "debug", "implement"))
    return verb[0] == "implement" or bool(
        _GENERATION_OBJECTS.search(sentence[: verb.end() + 60], verb.end())
    )


def classify_request(sentence: str) -> AnswerType:
    cue_type = _classify_by_cue(sentence)
    if cue_type not in (AnswerType.NUMBER, AnswerType.EXPLANATION) and _is_polar_question(sentence):
        return (
            AnswerType.FACT
            if " or " in sentence and cue_type is not AnswerType.YES_NO
            else AnswerType.YES_NO
        )
    if cue_type in (AnswerType.FACT, AnswerType.UNKNOWN) and _ARITHMETIC.search(sentence):
        return AnswerType.NUMBER
    if _PLACEHOLDER.fullmatch(sentence):
        return AnswerType.UNKNOWN
    is_definition = cue_type in (AnswerType.FACT, AnswerType.PERSON) and _DEFINITION.match(sentence)
    return AnswerType.EXPLANATION if is_definition else cue_type


def _classify_by_cue(sentence: str) -> AnswerType:
    for cues, answer_type in _CUES:
        if cues.search(sentence):
            return answer_type
    return AnswerType.UNKNOWN


def _is_polar_question(sentence: str) -> bool:
    """Return whether a question starts with an auxiliary verb, except the German "was ist"."""
    if "?" not in sentence or sentence.startswith("was ist"):
        return False
    return bool(
        _AUXILIARY_VERBS.match(sentence) or _AUXILIARY_VERBS.match(sentence.rpartition(", ")[2])
    )
