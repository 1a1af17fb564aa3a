"""The properties of a request that guide answer extraction."""

import re
from collections.abc import Mapping
from copy import copy
from itertools import islice
from typing import Any

from propcache import cached_property  # functools.cached_property shares one lock in Python 3.11.

from graphs.answers.answer import Answer
from graphs.answers.answer_types import (
    AnswerType,
    classify_request,
    is_generation_request,
    normalize_request,
)
from graphs.answers.latex import simplify_latex
from graphs.answers.lexicon import load_phrases, load_words
from graphs.answers.options import find_options, is_option
from graphs.answers.subquestions import has_multiple_parts
from graphs.answers.text import (
    NUMERAL,
    detect_language,
    find_stems,
    normalize_excerpt,
    normalize_word,
    split_sentences,
    stem_word,
    strip_markdown,
    truncate_middle,
)
from graphs.core.reasoning import get_content_text
from graphs.core.validation import find_declared_tool, get_tool_definition

_FINAL_ANSWER_CUES = load_phrases("question", "final_answer")
_PROGRAM_OUTPUT_CUES = load_phrases("question", "program_output")
_CODE = re.compile(r"def \w+\(|print(?:f|ln)?!?\(|console\.log\(|cout <<|`(?!``json)[^`]*?\w\(")
_JSON_INSTRUCTION = re.compile(r"(?:in|as|return|with|following) (?:an? |valid |only )*json")
_ORDER_CUES = load_phrases("question", "order")
_ALTERNATIVES = re.compile(
    r"(?<!\S)((?:\S{1,30}, ){0,12}\S{1,30}) (?:or|o|ou|oder|или) (?:the |an? )?(\S+)"
    r"|(?:among|these:|following:) (.+)|([a-z]{2,30}(?:/[a-z]{2,30})+)"
)
_CATEGORY = re.compile(r"\b(?:what|which)((?: \w+){1,4})")
_STOP_WORDS = load_words("reply", "stop_word", "copula") | load_words(
    "question", "yes_no", "fact", "person"
)
_MAX_MESSAGES_SEARCHED = 200


class ParsedQuestion:
    """A Chat Completions request. Properties are computed lazily from the last user message."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self._request = request
        self.answer_cache: dict[str, Answer | None] = {}  # By reply text, which agents often repeat
        self.value_cache: dict[tuple[str, str], Answer | None] = {}  # By span and language

    @cached_property
    def text(self) -> str:
        for message in islice(
            reversed(self._request.get("messages") or []), _MAX_MESSAGES_SEARCHED
        ):
            if isinstance(message, dict) and message.get("role") == "user":
                content = message.get("content")
                if isinstance(content, list):
                    content = "\n".join(get_content_text([part]) for part in content[-50:])
                return simplify_latex(normalize_excerpt(get_content_text(content), 1000, 4000))
        return ""

    @cached_property
    def options(self) -> dict[str, str]:
        """The option texts by label, for a multiple-choice question."""
        return find_options(self.text)

    @cached_property
    def is_generation_task(self) -> bool:
        """Whether the request is for an essay, a program or other open-ended output."""
        if self.options or not any(map(is_generation_request, self._request_sentences)):
            return False
        return not self.requests_final_answer

    @cached_property
    def requests_final_answer(self) -> bool:
        return bool(_FINAL_ANSWER_CUES.search(self.text.lower()))

    @cached_property
    def requests_json(self) -> bool:
        response_type = _get_nested_value(self._request, "response_format", "type")
        return response_type in ("json_object", "json_schema") or bool(
            _JSON_INSTRUCTION.search(self.text.lower())
        )

    @cached_property
    def asks_for_program_output(self) -> bool:
        """Whether the request contains code and asks what it prints or returns."""
        has_cue = _CODE.search(self.text) and (
            _PROGRAM_OUTPUT_CUES.search(self.text.lower()) or "== ??" in self.text
        )
        return bool(has_cue) and not self.options and not self.is_generation_task

    @cached_property
    def is_multipart(self) -> bool:
        return not self.options and has_multiple_parts(truncate_middle(self.text, 400, 1200))

    @cached_property
    def answer_type(self) -> AnswerType:
        return self._main_request[0]

    @cached_property
    def main_sentence(self) -> str:
        """The lowercase sentence that contains the request."""
        return self._main_request[1]

    @cached_property
    def topic_stems(self) -> frozenset[str]:
        """The stems of the content words in `main_sentence`."""
        normalized_words = map(normalize_word, self.main_sentence.split())
        return frozenset(
            map(stem_word, set(normalized_words) - _STOP_WORDS - {"how", "many", "much", ""})
        )

    def compute_topic_overlap(self, text: str) -> float:
        """Return the fraction of `topic_stems` that occur in `text`."""
        return len(find_stems(self.topic_stems, text[:400])) / (len(self.topic_stems) or 1)

    @cached_property
    def repeatable_stems(self) -> frozenset[str]:
        """The stems that a reply may repeat without their being its answer."""
        return frozenset(map(stem_word, self.main_sentence.split())) - self.alternative_stems

    @cached_property
    def category_words(self) -> frozenset[str]:
        """The words after "what" or "which", which include the category of the answer."""
        match = _CATEGORY.search(self.main_sentence)
        return (
            frozenset(map(normalize_word, match[1].split() if match else []))
            - self.alternative_stems
        )

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(stem_word(word) for word in set(strip_markdown(self.text).split()))

    @cached_property
    def numerals(self) -> frozenset[str]:
        """The numerals in the question, in their original spelling."""
        return frozenset(NUMERAL.findall(self.text))

    @cached_property
    def alternative_stems(self) -> frozenset[str]:
        """The stems on either side of "or", as in "Which is larger, X or Y?"."""
        alternatives_text = " ".join(
            " ".join(groups) for groups in _ALTERNATIVES.findall(self.main_sentence)
        )
        return frozenset(map(stem_word, alternatives_text.replace("/", " ").split())) - {
            "",
            "and",
            "the",
            "is",
        }

    @cached_property
    def language(self) -> str:
        return detect_language(self.text[-400:]) or "en"

    def copy_with_reply_language(self, reply: str) -> "ParsedQuestion":
        """Return this question with the language of `reply`, which decides what 1.500 means."""
        language = detect_language(reply)
        if language is None or language == self.language:
            return self
        question = copy(self)
        question.language = language
        return question

    @cached_property
    def requires_order(self) -> bool:
        return bool(_ORDER_CUES.search(self.text.lower()))

    @cached_property
    def response_schema(self) -> object:
        return _get_nested_value(self._request, "response_format", "json_schema", "schema")

    def get_tool_schema(self, name: str) -> object:
        return get_tool_definition(find_declared_tool(self._request, name) or {}).get("parameters")

    @cached_property
    def _request_sentences(self) -> list[str]:
        """The candidates for `main_sentence`: questions first, then in reverse order."""
        sentences = split_sentences(truncate_middle(self.text, 400, 1200)) or [""]
        if self.options:
            sentences = [line for line in sentences if not is_option(line)] or sentences
        candidates = [*reversed(sentences[1:][-8:]), sentences[0]]
        candidates.sort(key=lambda sentence: "?" not in sentence)
        return [normalize_request(sentence[-300:]) for sentence in candidates]

    @cached_property
    def _main_request(self) -> tuple[AnswerType, str]:
        if self.options or self.is_generation_task:
            return (
                AnswerType.CHOICE if self.options else AnswerType.GENERATION,
                self._request_sentences[0],
            )
        # If any sentence has a question mark, the others are only context.
        requests = [
            request for request in self._request_sentences if "?" in request
        ] or self._request_sentences
        fallback_requests: dict[AnswerType, str] = {}
        for request in requests:
            answer_type = classify_request(request)
            if answer_type not in (AnswerType.EXPLANATION, AnswerType.UNKNOWN):
                return answer_type, request
            fallback_requests.setdefault(answer_type, request)
        answer_type = (
            AnswerType.EXPLANATION
            if AnswerType.EXPLANATION in fallback_requests
            else AnswerType.UNKNOWN
        )
        return answer_type, fallback_requests[answer_type]


def _get_nested_value(value: object, *path: str) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value
