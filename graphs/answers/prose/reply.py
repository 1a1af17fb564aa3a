"""Parse the answer of a free-form reply."""

import re
from collections.abc import Callable
from dataclasses import replace

from graphs.answers.answer import REFUSAL, YES, Answer, combine_answers
from graphs.answers.answer_types import CLOSED_ANSWER_TYPES, AnswerType
from graphs.answers.facts import (
    Fact,
    build_verbatim_fact,
    encode_facts,
    extract_conditions,
    extract_terms,
    format_terms,
    is_worked_solution,
)
from graphs.answers.latex import simplify_latex
from graphs.answers.lexicon import RETRACTION, load_phrases
from graphs.answers.prose.content import CONCLUSION, normalize_sentence
from graphs.answers.prose.continuation import remove_invented_examples
from graphs.answers.prose.corrections import apply_corrections, parse_with_corrections
from graphs.answers.prose.markers import Marker, find_markers
from graphs.answers.prose.program_output import find_program_output
from graphs.answers.prose.ranking import ARITHMETIC, NO_ANSWER
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.booleans import parse_implied_boolean, parse_leading_boolean
from graphs.answers.statements.choices import parse_choice
from graphs.answers.statements.sentence import MAX_SENTENCE_CHARACTERS, is_label, parse_statement
from graphs.answers.text import (
    get_first_sentence,
    normalize_unicode,
    split_sentences,
    strip_markdown,
    strip_punctuation,
    truncate_middle,
)
from graphs.answers.values.expressions import parse_expression
from graphs.answers.values.literals import parse_literal
from graphs.answers.values.names import parse_name
from graphs.answers.values.quantities import parse_integer
from graphs.answers.values.span import SEPARATOR, parse_short_text, parse_value

# A longer reply is parsed from an excerpt with this many characters of its start and end.
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 1500, 3500
_MARKER_CONTEXT_CHARACTERS = 300
# A longer reply is neither a plain refusal nor a short answer to a "why" question.
_SHORT_REPLY_CHARACTERS = 400
# A yes or no with more text than this is an essay, unless the text is a worked solution.
_MAX_CONDITION_CHARACTERS = 1000
# In a longer reply, the text before "The answer is yes" is reasoning, so only its terms count.
_MIN_REASONING_CHARACTERS = 200
# A shorter reply has no room for terms beside its answer.
_MIN_TERMS_CHARACTERS = 25
_MAX_SHORT_TEXT_WORDS = 5

_REFUSAL = load_phrases("reply", "refusal")
_ANSWER_COMMENT = load_phrases("reply", "answer_comment")
_PARTIAL_COMPLIANCE = re.compile(r"\d|\bbut\b|however")
_FENCE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_FENCED_LINE = re.compile(r"(?:[^`\n]{1,60}:\s+)?```(?:text)?\n(.{1,80})\n```")
_CODE = re.compile(
    r"(?m)\n[ \t]{0,16}(?:def \w+\(|class \w+[:(]|import \w+$|from \S+ import |#include|return\b"
    r"|(?:print|printf|console\.log)\(|function \w+\(|(?:const|var) \w+ =|SELECT .{1,200} FROM "
    r"|(?:for|while|if) ?\(.{1,120}\) ?\{$|for \w+ in \S+:$|\w+ [-+*]= "
    r"|[\w ]{1,60}\(.{0,80}\) ?\{ ?return "
    r"|(?:int|float|double|let|auto) \w+ = .{1,80};$)"
)
_CODE_CHARACTER = re.compile(r"[{}=<>|\\_/@]|\w\(|\b[a-z]+[A-Z]")
_PART = re.compile(
    r"\n[ *#]{0,8}(?i:\(?([a-h])\)|(?:part|question|problem|q) ?\(?([a-h1-9])\b\)?)[.:* ]*"
)
_NUMBERED_PART = re.compile(r"\n[ *#]{0,8}()([1-9])[.)][* ]+")
_NUMBERED_QUESTION = re.compile(r"(?m)^ ?\d[.)] .{1,300}\?")
# Calculator annotations, strikethrough text and citations
_NOISE = re.compile(r"<<[^<>]{0,80}>>|~~[^~]{1,80}~~|\[(?<=[a-z.] \[)(?<!is \[)\d\d?\](?=[.,]|$)")
_THREE_DIGITS = re.compile(r"[.,]\d{3}")
_REPLACEMENT_SEPARATOR = re.compile(r"[,;] (?:but )?| but ")


def parse_prose(reply: str, question: ParsedQuestion) -> Answer | None:
    """Return the answer of a free-form `reply`, or None if it is open-ended."""
    text = normalize_unicode(reply).replace("\r", "").strip()
    if _is_refusal_text(text):
        return REFUSAL
    if question.is_generation_task:
        return None
    if question.asks_for_program_output:
        return _parse_program_output(reply, question)
    text = remove_invented_examples(text, question)
    if len(text) > _HEAD_CHARACTERS + _TAIL_CHARACTERS:
        return _parse_long_reply(text, question)
    return _parse_reply(text, question)


def parse_answer_text(text: str, question: ParsedQuestion) -> Answer | None:
    """Parse `text` that is only an answer, such as a JSON field. Return None for free text."""
    if question.asks_for_program_output:
        return parse_literal(text)
    if text.isascii() and text.isdecimal() and len(text) < 100 and not question.options:
        return parse_integer(text)
    if len(text) > MAX_SENTENCE_CHARACTERS:
        return None
    span = simplify_latex(normalize_unicode(text)).strip()
    if _THREE_DIGITS.search(span):
        question = question.copy_with_reply_language(span)
    answer = _parse_exact_span(span, question, parse_value)
    is_closed_question = question.answer_type in CLOSED_ANSWER_TYPES
    if answer and not is_closed_question and _has_name_after_number(span, answer):
        return parse_name(span, question)
    if not answer and (is_closed_question or "\\boxed" in span):
        answer = parse_prose(text, question)
    if answer:
        return answer
    is_short = len(span.split()) <= _MAX_SHORT_TEXT_WORDS and not _CODE_CHARACTER.search(span)
    return parse_short_text(span, question) if is_short else None


def _has_name_after_number(span: str, answer: Answer) -> bool:
    """Return whether `span` is a name such as "12 Elm Street", and not a quantity."""
    return answer.kind == "number" and span.partition(answer.text)[2].istitle()


def _parse_program_output(reply: str, question: ParsedQuestion) -> Answer | None:
    excerpt = truncate_middle(reply, _HEAD_CHARACTERS, _TAIL_CHARACTERS)
    if (output := find_program_output(excerpt)) is not None:
        return parse_literal(output)
    answer = _parse_reply(normalize_unicode(excerpt), question)
    if not answer:
        return None
    return parse_literal(
        str(answer.canonical_key == YES.canonical_key) if answer.kind == "boolean" else answer.text
    )


def _parse_long_reply(reply: str, question: ParsedQuestion) -> Answer | None:
    """Parse the ends of `reply`, starting at the last answer marker if that is in the middle."""
    text = simplify_latex(reply)
    markers = [marker for marker in find_markers(text, question) if _parse_marker(marker, question)]
    is_marker_in_tail = bool(markers) and markers[-1].start >= len(text) - _TAIL_CHARACTERS
    if markers and not is_marker_in_tail:
        text = text[max(0, markers[-1].start - _MARKER_CONTEXT_CHARACTERS) :]
        if RETRACTION.search(text[_HEAD_CHARACTERS:-_TAIL_CHARACTERS].lower()):
            return None
    excerpt = truncate_middle(text, _HEAD_CHARACTERS, _TAIL_CHARACTERS)
    answer = _parse_reply(excerpt, question)
    if not answer:
        return None
    closing_sentences = split_sentences(excerpt)[-2:]
    has_conclusion = any(map(CONCLUSION.match, map(normalize_sentence, closing_sentences)))
    is_middle_irrelevant = (
        (markers or has_conclusion)
        and len(_split_parts(reply, question)) < 2
        and not question.is_multipart
        and (
            answer.kind != "boolean"
            or (is_marker_in_tail and not _starts_with_boolean(reply, question))
        )
    )
    return answer if is_middle_irrelevant else _add_facts(answer, [build_verbatim_fact(reply)])


def _parse_reply(text: str, question: ParsedQuestion) -> Answer | None:
    if "```" in text:
        return _parse_around_code(text, question)
    return None if _CODE.search(f"\n{text}") else _parse_plain_text(text, question)


def _add_facts(answer: Answer, facts: list[Fact]) -> Answer:
    answer = replace(answer, facts=answer.facts | encode_facts(facts))
    if answer.kind == "boolean" and (terms := format_terms(facts)):
        # Otherwise two groups that conflict would both be displayed as "yes".
        return replace(answer, text=f"{answer.text} ({terms})", key=answer.key or answer.text)
    return answer


def _is_refusal_text(text: str) -> bool:
    refusal = len(text) < _SHORT_REPLY_CHARACTERS and _REFUSAL.search(text[:100].lower())
    return bool(refusal and not _PARTIAL_COMPLIANCE.search(text, refusal.end()))


def _parse_around_code(text: str, question: ParsedQuestion) -> Answer | None:
    """Parse the text outside code fences. Code is never an answer by itself."""
    if line := _FENCED_LINE.fullmatch(text):
        return parse_value(line[1], question)
    remainder = _FENCE.sub("", text).strip()
    has_marker = question.answer_type is AnswerType.FACT and find_markers(remainder, question)
    if not has_marker and question.answer_type not in CLOSED_ANSWER_TYPES:
        return None
    answer = _parse_plain_text(remainder, question)
    if answer and answer.kind == "boolean" and not is_worked_solution(text, question):
        # In "Yes, like this:", the code is part of the answer.
        return _add_facts(answer, [build_verbatim_fact("".join(_FENCE.findall(text)))])
    return answer


def _parse_plain_text(text: str, question: ParsedQuestion) -> Answer | None:
    text = simplify_latex(_NOISE.sub("", text)).strip()
    is_long_explanation = (
        len(text) > _SHORT_REPLY_CHARACTERS and question.answer_type is AnswerType.EXPLANATION
    )
    if is_long_explanation and "\\boxed" not in text and not ARITHMETIC.search(text):
        return None
    if _THREE_DIGITS.search(text):
        question = question.copy_with_reply_language(text[-400:])
    if "\n" not in text or question.options or len(parts := _split_parts(text, question)) < 2:
        if question.is_multipart:
            return _parse_multipart_answer(text, question)
        return _parse_part(text, question)
    answers = [answer for part in parts if (answer := _parse_part(part, question))]
    return combine_answers(answers) if len(answers) == len(parts) else None


def _parse_multipart_answer(text: str, question: ParsedQuestion) -> Answer | None:
    """Parse an unlabeled reply to several questions, if no part of it would go uncompared."""
    markers = find_markers(text, question)
    if len({marker.span for marker in markers}) == 1 and (
        question.requests_final_answer or len(split_sentences(text)) == 1
    ):
        text = markers[-1].span
    if len(text) > MAX_SENTENCE_CHARACTERS or len(split_sentences(text)) != 1:
        return None
    items = SEPARATOR.split(strip_punctuation(strip_markdown(text)))
    answers = [
        answer for item in items if is_label(item) and (answer := parse_short_text(item, question))
    ]
    return combine_answers(answers) if len(answers) == len(items) and " or " not in text else None


def _split_parts(text: str, question: ParsedQuestion) -> list[str]:
    """Return the sections of `text` under (a), (b) and so on, or under question numbers."""
    text = f"\n{text}"
    headings = list(_PART.finditer(text))
    if not headings and len(_NUMBERED_QUESTION.findall(question.text)) > 1:
        headings = list(_NUMBERED_PART.finditer(text))
    end_offsets = [*(heading.start() for heading in headings[1:]), len(text)]
    parts = {
        heading[1] or heading[2]: text[heading.end() : end].strip()
        for heading, end in zip(headings, end_offsets, strict=False)
    }
    return list(parts.values())


def _parse_part(text: str, question: ParsedQuestion) -> Answer | None:
    markers = find_markers(text, question)
    answer = _find_answer(text, markers, question)
    if not answer:
        return None
    if answer.kind != "boolean":
        # With numbers in the question, other amounts may be the steps of a solution.
        has_terms = _MIN_TERMS_CHARACTERS < len(text) < _SHORT_REPLY_CHARACTERS and (
            not question.numerals
        )
        if not has_terms:
            return answer
        return _add_facts(answer, extract_terms(text, question, answer.kind))
    terms = []
    has_reasoning = markers and len(text) > _MIN_REASONING_CHARACTERS
    if has_reasoning and not _starts_with_boolean(text, question):
        terms, text = extract_terms(text, question), text[markers[-1].start :]
    if len(text) > _MAX_CONDITION_CHARACTERS and not is_worked_solution(text, question):
        return _add_facts(answer, [build_verbatim_fact(text), *extract_conditions(text, question)])
    return _add_facts(answer, [*terms, *extract_conditions(text, question)])


def _starts_with_boolean(text: str, question: ParsedQuestion) -> bool:
    first_sentence = get_first_sentence(text[:MAX_SENTENCE_CHARACTERS])
    return parse_leading_boolean(strip_markdown(first_sentence), question) is not None


def _find_answer(text: str, markers: list[Marker], question: ParsedQuestion) -> Answer | None:
    for marker in reversed(markers):
        lowercase_text = marker.span.lower()
        if lowercase_text.startswith("not ") and not marker.is_exact:
            return _parse_negated_marker(marker, text, question)
        if _ANSWER_COMMENT.match(lowercase_text) and not marker.is_exact:
            continue
        if NO_ANSWER.search(lowercase_text) and not question.options:
            return None
        if answer := _parse_marker(marker, question):
            return apply_corrections(answer, text[marker.end :], question)
        if " or " in lowercase_text:
            return None
    return parse_with_corrections(text, question) or parse_implied_boolean(text, question)


def _parse_negated_marker(marker: Marker, text: str, question: ParsedQuestion) -> Answer | None:
    """Parse the replacement value in "The answer is not 5, but 6" or "… not 5. It is 6"."""
    if replacements := _REPLACEMENT_SEPARATOR.split(marker.span, maxsplit=1)[1:]:
        return parse_statement(replacements[0], question, has_marker=True)
    choice = parse_choice(marker.span, question) if question.options else None
    return choice or parse_with_corrections(text[marker.end :].strip(), question)


def _parse_marker(marker: Marker, question: ParsedQuestion) -> Answer | None:
    if len(marker.span) > MAX_SENTENCE_CHARACTERS:
        return None
    if not marker.is_exact:
        return parse_statement(marker.span, question, has_marker=True)
    return _parse_exact_span(marker.span, question, parse_short_text)


def _parse_exact_span(
    span: str, question: ParsedQuestion, parse_span: Callable[[str, ParsedQuestion], Answer | None]
) -> Answer | None:
    span = strip_markdown(" ".join(span.split()))
    if question.options and (choice := parse_choice(span, question)):
        return choice
    factorial = parse_expression(span) if span.endswith("!") else None
    return factorial or parse_span(span, question)
