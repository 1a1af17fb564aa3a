"""Extract the answer of an assistant message."""

from collections.abc import Mapping
from typing import Any

from graphs.answers.answer import REFUSAL, Answer
from graphs.answers.lexicon import load_phrases
from graphs.answers.prose.reply import parse_prose
from graphs.answers.question import ParsedQuestion
from graphs.answers.structured.canonical import parse_json_answer, parse_tool_calls
from graphs.answers.structured.fields import ANSWER_FIELDS, get_field_role
from graphs.answers.structured.parser import NOT_JSON, TRUNCATED_JSON, find_json
from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.reasoning import split_reasoning

_POSSIBLE_REFUSAL = load_phrases("reply", "refusal", "possible_refusal")
_OPENING_CHARACTERS = 250


async def extract_answer(message: Mapping[str, Any], question: ParsedQuestion) -> Answer | None:
    """Return the answer of an assistant message, or None if it is open-ended or has none."""
    calls = message.get("tool_calls") or message.get("function_call")
    if calls:
        calls = calls if isinstance(calls, list) else [calls]
        return await run_in_thread_if_large(len(str(calls)), parse_tool_calls, calls, question)
    if _has_refusal_field(message):
        return REFUSAL
    text = split_reasoning(message)[1].strip()
    if text not in question.answer_cache:
        answer = await run_in_thread_if_large(len(text), parse_text, text, question)
        question.answer_cache[text] = answer
    return question.answer_cache[text]


def is_refusal(message: Mapping[str, Any]) -> bool:
    """Return whether `message` may decline the request, in full or in part.

    This is broader than the `refusal` answer of a vote, since a false match only skips the cache.
    """
    opening = split_reasoning(message)[1].strip()[:_OPENING_CHARACTERS].replace("’", "'").lower()
    return _has_refusal_field(message) or bool(_POSSIBLE_REFUSAL.search(opening))


def _has_refusal_field(message: Mapping[str, Any]) -> bool:
    if message.get("refusal"):
        return True
    parts = message.get("content")
    return isinstance(parts, list) and any(
        isinstance(part, dict) and part.get("refusal") for part in parts
    )


def parse_reply_json(text: str, question: ParsedQuestion) -> dict[str, Any] | list[Any] | None:
    """Return the JSON that the visible `text` of a reply answers with. Numbers are `Decimal`s."""
    value = _find_reply_json(text.strip(), question)
    return value if isinstance(value, dict | list) else None


def _find_reply_json(text: str, question: ParsedQuestion) -> object:
    if "{" not in text and "[" not in text:
        return NOT_JSON
    value = find_json(text, is_requested=question.requests_json)
    if question.asks_for_program_output and value is not TRUNCATED_JSON:
        # The output itself may be a list or a dictionary.
        roles = map(get_field_role, value) if isinstance(value, dict) else ()
        return NOT_JSON if ANSWER_FIELDS.isdisjoint(roles) else value
    return value


def parse_text(text: str, question: ParsedQuestion) -> Answer | None:
    value = _find_reply_json(text, question)
    if value is TRUNCATED_JSON or not text:
        return None
    return parse_prose(text, question) if value is NOT_JSON else parse_json_answer(value, question)
