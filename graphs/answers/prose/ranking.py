"""Rank the sentences of a reply without an answer marker, and parse the best one."""

import re

from graphs.answers.answer import Answer
from graphs.answers.answer_types import CLOSED_ANSWER_TYPES, AnswerType
from graphs.answers.lexicon import COPULA, UNSPACED_CHARACTER, load_phrases
from graphs.answers.prose.content import CONCLUSION, normalize_sentence, select_content_sentences
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.sentence import parse_statement
from graphs.answers.text import NUMERAL, find_bold_spans, strip_bullet
from graphs.answers.values.names import is_name_word

ARITHMETIC = re.compile(r"[=≈] ?[-$€£\\(*]{0,4}(?:\d|frac|sqrt)")
NO_ANSWER = load_phrases("reply", "no_answer")

_SHORT_REPLY_CHARACTERS = 400  # A longer reply to a question of unknown type is open-ended.
_LONG_REPLY_CHARACTERS = 1500  # A longer reply to a factual question is open-ended.
_CLOSING_SENTENCE_COUNT = 4

# Score weights for a candidate sentence
_SHORT_SENTENCE_WEIGHT = 3.5  # The first or last sentence, with at most 3 words
_TOPIC_WEIGHT = 2.5  # Multiplied by the topic overlap
_BOLD_WEIGHT = 2.0
_CONCLUSION_WEIGHT = 2.0
_POSITION_WEIGHT = 1.0  # At the usual index for this type of reply
_REPEATED_NUMBERS_WEIGHT = -2.0  # All of its numbers occur in the question.
_DISTANCE_WEIGHT = -0.4


def parse_unmarked_reply(text: str, question: ParsedQuestion) -> Answer | None:
    sentences = select_content_sentences(text, question)
    if not sentences or any(
        NO_ANSWER.search(sentence.lower()) for sentence in {sentences[0], sentences[-1]}
    ):
        return None
    if question.answer_type is AnswerType.EXPLANATION and (
        len(sentences) > 1 or not _is_short_phrase(sentences[0])
    ):
        return None
    if len(sentences) == 1:
        return parse_statement(strip_bullet(sentences[0]), question)
    has_arithmetic = bool(ARITHMETIC.search(text))
    is_essay = (
        question.answer_type is AnswerType.UNKNOWN
        and len(text) > _SHORT_REPLY_CHARACTERS
        and not has_arithmetic
    )
    return (
        None
        if is_essay
        else _SentenceRanker(
            text, sentences, question, has_arithmetic=has_arithmetic
        ).select_answer()
    )


def _is_short_phrase(sentence: str) -> bool:
    is_short = len(sentence.split()) <= 3 and len(UNSPACED_CHARACTER.findall(sentence)) <= 6
    is_claim = "=" in sentence or (
        len(sentence.split()) == 3 and COPULA.search(sentence) and not sentence.startswith("It ")
    )
    return is_short and not is_claim and sentence == strip_bullet(sentence)


class _SentenceRanker:
    """Scores the first, closing and bold sentences, and parses the best plausible one."""

    def __init__(
        self, text: str, sentences: list[str], question: ParsedQuestion, *, has_arithmetic: bool
    ) -> None:
        self._text = text
        self._sentences = sentences
        self._question = question
        self._last_index = len(sentences) - 1
        self._has_arithmetic = has_arithmetic
        self._is_calculation = question.answer_type is AnswerType.NUMBER and bool(question.numerals)
        self._bold_indices = [
            index for index, sentence in enumerate(sentences) if find_bold_spans(sentence)
        ]

    def select_answer(self) -> Answer | None:
        closing_indices = range(len(self._sentences))[-_CLOSING_SENTENCE_COUNT:]
        candidate_indices = {0, *self._bold_indices[-_CLOSING_SENTENCE_COUNT:], *closing_indices}
        for score, index in sorted(
            ((self._score_sentence(i), i) for i in candidate_indices), reverse=True
        ):
            is_closing = (
                self._question.answer_type in CLOSED_ANSWER_TYPES and index >= self._last_index - 1
            )
            if score >= _POSITION_WEIGHT or is_closing:
                answer = parse_statement(strip_bullet(self._sentences[index]), self._question)
                if answer and self._is_plausible(answer, index):
                    return answer
        return None

    def _score_sentence(self, index: int) -> float:
        sentence = self._sentences[index]
        score = _TOPIC_WEIGHT * self._question.compute_topic_overlap(
            sentence
        ) + self._score_position(index)
        is_step = sentence != strip_bullet(sentence) and index < self._last_index
        is_entry = (
            index == 0 and ": " in sentence and bool(NUMERAL.search(sentence))
        )  # For example "Tax: $5"
        if index in (0, self._last_index) and _is_short_phrase(sentence) and not is_entry:
            score += _SHORT_SENTENCE_WEIGHT
        elif index in self._bold_indices and not is_step:
            score += _BOLD_WEIGHT
        elif self._question.answer_type is AnswerType.NUMBER and "=" not in sentence:
            numerals = set(NUMERAL.findall(sentence))
            score += _REPEATED_NUMBERS_WEIGHT * (
                bool(numerals) and numerals <= self._question.numerals
            )
        if self._is_conclusion(index):
            is_superseded = index < self._last_index - ("=" not in self._sentences[-1])
            score += _CONCLUSION_WEIGHT / (4 if is_superseded else 1)
        return score

    def _score_position(self, index: int) -> float:
        sentence = self._sentences[index]
        if index == self._last_index:
            return _POSITION_WEIGHT * (
                (self._has_arithmetic or self._is_calculation) + ("=" in sentence)
            )
        if index:
            return _DISTANCE_WEIGHT * min(self._last_index - index - 1, _CLOSING_SENTENCE_COUNT)
        return 0 if self._has_arithmetic else _POSITION_WEIGHT

    def _is_conclusion(self, index: int) -> bool:
        return bool(CONCLUSION.match(normalize_sentence(self._sentences[index])))

    def _is_plausible(self, answer: Answer, index: int) -> bool:
        """Return whether `answer`, from the sentence at `index`, represents the entire reply."""
        answer_type, sentence = self._question.answer_type, self._sentences[index]
        is_prominent = index in self._bold_indices or _is_short_phrase(sentence)
        if answer.kind == "boolean" and answer_type in (
            AnswerType.NUMBER,
            AnswerType.PERSON,
            AnswerType.LOCATION,
        ):
            return False
        if answer_type is AnswerType.CHOICE or self._is_calculation:
            return True
        if answer_type is AnswerType.YES_NO:
            return answer.kind == "boolean"
        if self._has_arithmetic and answer.kind in ("number", "math", "list"):
            return is_prominent or index >= self._last_index - 1 or answer_type is AnswerType.NUMBER
        is_short = len(self._text) <= _SHORT_REPLY_CHARACTERS
        if answer_type is AnswerType.UNKNOWN:
            return is_short and self._is_self_evident(answer, index)
        if answer.kind == "text" and _is_short_phrase(sentence) and self._is_remark(answer, index):
            return False
        is_on_topic = self._question.compute_topic_overlap(sentence) > 0.5 or self._is_conclusion(
            index
        )
        is_expected_position = (
            index == 0
            or is_on_topic
            or (is_short and (is_prominent or answer_type is AnswerType.NUMBER))
        )
        return is_expected_position and len(self._text) <= _LONG_REPLY_CHARACTERS

    def _is_remark(self, answer: Answer, index: int) -> bool:
        """Return whether the sentence is filler, such as "Enjoy!", next to an on-topic one."""
        other_sentences = [sentence for i, sentence in enumerate(self._sentences) if i != index]
        if index in self._bold_indices or any(
            answer.text in sentence for sentence in other_sentences
        ):
            return False
        is_name = index == 0 and all(map(is_name_word, self._sentences[0].split()))
        return not is_name and any(
            self._question.compute_topic_overlap(sentence) > 0.5 for sentence in other_sentences
        )

    def _is_self_evident(self, answer: Answer, index: int) -> bool:
        """Return whether the reply emphasizes `answer`, for a question of unknown type."""
        if answer.kind == "boolean":
            return not self._sentences[index].endswith("!")  # Excludes "Yes! Here is your story."
        is_short_phrase, is_bold = (
            _is_short_phrase(self._sentences[index]),
            index in self._bold_indices,
        )
        if answer.kind == "text":  # Bold is insufficient, because titles are bold too.
            is_brief = self._last_index == 1 or self._is_conclusion(index)
            is_named = answer.text[0].isupper() and f" is {answer.text}" in self._sentences[0]
            return ((is_bold or is_named) and is_brief) or (
                is_short_phrase and self._text.count(answer.text) > 1
            )
        # A derived number requires other numbers in the reply.
        is_derived = self._is_conclusion(index) and (
            self._last_index == 1 or len(NUMERAL.findall(self._text)) > 2
        )
        return is_bold or is_short_phrase or is_derived or (index == 0 and self._last_index == 1)
