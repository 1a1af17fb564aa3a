"""Measure the verification rates of recorded and altered quotes, and CPU time by source size.

python -m benchmarks.quotes STORIES.jsonl RECORDED_DEBATES.jsonl
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from graphs.evidence.quotes import Source, normalize_text, split_passages

_WORD_PATTERN = re.compile(r"[A-Za-z0-9]+")


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def extract_alphanumerics(text: str) -> str:
    return "".join(_WORD_PATTERN.findall(text)).lower()


def classify_mismatch(quote: str, story: str) -> str:
    if not normalize_text(quote):
        return "only punctuation"
    return (
        "words divided differently"
        if extract_alphanumerics(quote) in extract_alphanumerics(story)
        else "other words"
    )


def alter_quote(
    quote: str, vocabulary: list[str], story_alphanumerics: str, rng: random.Random
) -> str | None:
    """Replace one word from `vocabulary` so that the quote is absent from the story, else None."""
    words = list(_WORD_PATTERN.finditer(quote))
    for _ in range(20 if words else 0):
        word = rng.choice(words)
        altered_quote = quote[: word.start()] + rng.choice(vocabulary) + quote[word.end() :]
        if extract_alphanumerics(altered_quote) not in story_alphanumerics:
            return altered_quote
    return None


def count_verified_quotes(stories: dict[str, str], debates: list[dict[str, Any]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    rng = random.Random(0)
    for debate in debates:
        story = stories[debate["story_id"]]
        source, vocabulary, story_alphanumerics = (
            Source(story),
            _WORD_PATTERN.findall(story),
            extract_alphanumerics(story),
        )
        segments = (segment for turn in debate["turns"] for segment in split_passages(turn["text"]))
        for quote in (text for text, is_quoted in segments if is_quoted):
            counts["quotes"] += 1
            counts[
                "verified" if source.contains_quote(quote) else classify_mismatch(quote, story)
            ] += 1
            if altered_quote := alter_quote(quote, vocabulary, story_alphanumerics, rng):
                counts["altered"] += 1
                counts["altered and verified"] += source.contains_quote(altered_quote)
    return counts


def measure_cpu_milliseconds(text: str, absent_quote: str) -> dict[str, float]:
    source, start_time = Source(text), time.process_time()
    source.contains_quote(absent_quote)
    first_quote_time = time.process_time()
    for _ in range(20):
        source.contains_quote(absent_quote)
    seconds_per_quote = (time.process_time() - first_quote_time) / 20
    return {
        "first quote": round(1000 * (first_quote_time - start_time)),
        "each later": round(1000 * seconds_per_quote, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stories", type=Path)
    parser.add_argument("debates", type=Path)
    args = parser.parse_args()
    stories = {row["story_id"]: row["text"] for row in read_jsonl(args.stories)}
    print(dict(count_verified_quotes(stories, read_jsonl(args.debates))))
    samples = {
        "stories": (" ".join(stories.values()), "the door was never a purple one"),
        "one word repeated": ("a ", "a " * 100 + "b " + "a " * 100),
        "Chinese": ("他昨天去了北京，然后回家。", "去了南京"),
    }
    for name, (text, absent_quote) in samples.items():
        for size in (1_000_000, 4_000_000):
            print(
                name,
                size,
                measure_cpu_milliseconds((text * (size // len(text) + 1))[:size], absent_quote),
            )


if __name__ == "__main__":
    main()
