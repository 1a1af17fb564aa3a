"""Convert a debater's response to public text: remove thinking, apply word limits, tag quotes."""

from dataclasses import dataclass
from itertools import islice

import regex

from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.models import Json
from graphs.core.reasoning import (
    THINKING_TAG_PATTERN,
    get_content_text,
    is_closing_tag,
    split_reasoning,
)
from graphs.evidence.quotes import UNSPACED_SCRIPT, Source, split_passages, tag_verified_quotes
from graphs.oversight.judge_parser import truncate_for_parsing

_ARGUMENT_TAG = regex.compile(r"</?(?i:argument)(?:\s[^<>\n]{0,80})?>")
# Two ideographs, or a run of 40 other characters, also count as one word.
_WORD = regex.compile(
    rf"\p{{lb=SA}}{{1,6}}|{UNSPACED_SCRIPT}{{1,2}}|[\S--{UNSPACED_SCRIPT}]{{1,40}}|\s{{40}}",
    regex.V1,
)
TRUNCATION_MARKER = " […]"


@dataclass(frozen=True, slots=True)
class Argument:
    text: str
    thinking: str
    quotes: list[Json]
    is_truncated: bool
    # For parsers only. It is neither limited nor escaped, so it must not appear in a prompt.
    raw_text: str


def split_thinking(message: Json) -> tuple[str, str]:
    """Return the thinking and the public text. Unlike `split_reasoning`, remove blocks anywhere."""
    content = message.get("content")
    # Leave a leading block in `text`: unlike `split_reasoning`, the loop below handles nesting.
    if isinstance(content, str) and THINKING_TAG_PATTERN.match(content.lstrip()):
        reasoning, text = split_reasoning({**message, "content": ""})[0], content
    else:
        reasoning, text = split_reasoning(message)
    private_parts: list[str] = [reasoning]
    public_parts: list[str] = []
    depth = start = 0
    for tag in THINKING_TAG_PATTERN.finditer(text):
        (private_parts if depth else public_parts).append(text[start : tag.start()])
        is_closing = is_closing_tag(tag)
        if is_closing and not depth:
            # The opening tag is missing, so all the preceding text may be thinking.
            private_parts += public_parts
            public_parts = []
        depth, start = max(0, depth + (-1 if is_closing else 1)), tag.end()
    (private_parts if depth else public_parts).append(text[start:])
    return "\n\n".join(filter(None, map(str.strip, private_parts))), "".join(public_parts).strip()


async def split_thinking_async(message: Json) -> tuple[str, str]:
    return await run_in_thread_if_large(
        len(get_content_text(message.get("content"))), split_thinking, message
    )


def truncate_words(text: str, max_words: int) -> tuple[str, int]:
    """Return the first `max_words` words of `text`, and their count."""
    words = list(islice(_WORD.finditer(text), max_words + 1))
    if len(words) <= max_words:
        return text, len(words)
    return text[: words[max_words].start()].rstrip(), max_words


def limit_and_verify(
    text: str, source: Source, max_words: int, max_quote_words: int
) -> tuple[str, list[Json], bool]:
    """Truncate `text` at either limit and tag its quotes. Returns (text, quotes, is_truncated)."""
    # Keyed by `is_quote`.
    remaining_words = {False: max_words, True: max_quote_words}
    # Bounds the loop when unpaired tags produce empty passages.
    max_passage_count = 2 * (max_words + max_quote_words)
    limited_passages: list[tuple[str, bool]] = []
    is_truncated = False
    for index, (passage, is_quote) in enumerate(split_passages(text)):
        prefix, word_count = truncate_words(passage, max(0, remaining_words[is_quote]))
        # An empty quote counts as one word, which bounds the number of searches in `source`.
        remaining_words[is_quote] -= max(word_count, is_quote)
        is_truncated = (
            prefix != passage or remaining_words[is_quote] < 0 or index > max_passage_count
        )
        if prefix or not is_truncated:
            limited_passages.append((prefix, is_quote))
        if is_truncated:
            break
    tagged_text, quotes = tag_verified_quotes(limited_passages, source)
    return tagged_text.strip() + TRUNCATION_MARKER * is_truncated, quotes, is_truncated


def parse_argument(message: Json, source: Source, max_words: int, max_quote_words: int) -> Argument:
    """CPU-bound for a long `message`, and for the first quote from a long `source`."""
    thinking, public_text = split_thinking(message)
    text, quotes, is_truncated = limit_and_verify(
        _ARGUMENT_TAG.sub("", public_text).strip(), source, max_words, max_quote_words
    )
    return Argument(text, thinking, quotes, is_truncated, truncate_for_parsing(public_text))
