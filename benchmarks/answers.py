"""Score the matching of recorded replies against their labels, and time answer comparison.

    python -m benchmarks.answers [DATA...] [--half even|odd] [--misses]

A `.jsonl.gz` file is as for `benchmarks.agreement`, with the label in `answer`. It is also timed
on the first seven replies of each row. A `.jsonl` file has `question` and `answer`, and either
`replies: [{text, correct}]` (GSM8K's model solutions) or `reply` (BIG-Bench Hard's Codex outputs,
which count as correct when the words after the last "the answer is" equal `answer`).
"""

import argparse
import asyncio
import gzip
import json
import re
import time
from collections.abc import Iterator, Sequence
from itertools import count, groupby, islice
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from graphs.answers import ParsedQuestion, extract_answer, group_answers, matches_label
from graphs.core.intervals import compute_wilson_interval

CLOSING_ANSWER = re.compile(r"\nA: .*\Z|\s*So the answer is .*\Z")
# Each # is replaced by a distinct number, which defeats the answer cache.
SOLUTION_STEP = "She sells # eggs at the market, and keeps # for baking. "
TIMING_CASES = {
    "One sentence": ("What is # times 7?", "Multiplying the two, the answer is #."),
    "An option": ("Which gas is #?\nA. Oxygen\nB. Argon", "The answer is **B**, by rule #."),
    "A fact": ("What is the capital of Peru?", "The capital is Lima. It has # museums."),
    "Working": (
        "How many of # eggs are left?",
        f"{SOLUTION_STEP * 4}\nSo she has **# eggs** left.",
    ),
    "A paragraph": ("Why does she go to market #?", SOLUTION_STEP * 16),
    "JSON": ("Classify review #.", '{"reasoning": "It praises # things.", "label": "positive"}'),
    "400 KB replies": (
        "How many of # eggs are left?",
        SOLUTION_STEP.replace("#", "12") * 7000 + "So #.",
    ),
    "A 1 MB question": (SOLUTION_STEP.replace("#", "12") * 18_000 + "How many is #?", "It is #."),
}


class RecordedReply(NamedTuple):
    question: str
    text: str
    label: str
    correct: bool


def load_replies(path: Path, row_slice: slice) -> Iterator[RecordedReply]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    for row in map(json.loads, content.splitlines()[row_slice]):
        question = row.get("question") or row["messages"][-1]["content"]
        if "reply" in row:
            stated_answer = row["reply"].rpartition("the answer is ")[2].strip().removesuffix(".")
            yield RecordedReply(
                question, row["reply"], row["answer"], stated_answer == row["answer"]
            )
        for reply in row.get("replies", []):
            yield RecordedReply(
                question, reply.get("text", reply.get("content")), row["answer"], reply["correct"]
            )


def build_question(text: str) -> ParsedQuestion:
    return ParsedQuestion({"messages": [{"role": "user", "content": text}]})


def format_rate(success_count: int, total: int) -> str:
    lower_bound, upper_bound = compute_wilson_interval(success_count, total)
    return f"{success_count / total:.1%} ({lower_bound:.1%} to {upper_bound:.1%}) of {total}"


async def score_replies(name: str, replies: list[RecordedReply], *, show_misses: bool) -> None:
    false_match_count = missed_count = 0
    for reply in replies:
        is_match = await matches_label(
            {"content": reply.text}, reply.label, build_question(reply.question)
        )
        false_match_count += is_match and not reply.correct
        missed_count += reply.correct and not is_match
        if show_misses and is_match != reply.correct:
            answer = await extract_answer({"content": reply.text}, build_question(reply.question))
            print(
                f"  {reply.text[-200:]!r}: label {reply.label!r}, read {answer and answer.text!r}"
            )
    agreement_rate = format_rate(len(replies) - false_match_count - missed_count, len(replies))
    print(f"{name}: {agreement_rate}; {false_match_count} false matches, {missed_count} missed")


async def measure_comparison_time(question: str, texts: Sequence[str]) -> float:
    """Return the CPU microseconds to parse `question` and `texts`, and to group the answers."""
    start_time = time.process_time()
    parsed_question = build_question(question)
    await group_answers(
        [await extract_answer({"content": text}, parsed_question) for text in texts]
    )
    return (time.process_time() - start_time) * 1e6


def print_times(name: str, times: list[float]) -> None:
    print(
        f"{name}: {median(times):.0f} µs of CPU for seven replies "
        f"(90th percentile {quantiles(times, n=10)[-1]:.0f})"
    )


async def time_recorded_replies(replies: list[RecordedReply]) -> None:
    times = [
        await measure_comparison_time(question, [reply.text for reply in islice(group, 7)])
        for question, group in groupby(replies, key=lambda reply: reply.question)
    ]
    if len(replies) >= 7 * len(times):
        print_times("  time", times)


async def time_synthetic_replies() -> None:
    numbers = count(2)
    for name, (question, reply) in TIMING_CASES.items():
        times = []
        for _ in range(101):
            question_text, *texts = (
                re.sub("#", lambda _: str(next(numbers)), text) for text in [question, *[reply] * 7]
            )
            times.append(await measure_comparison_time(question_text, texts))
        print_times(name, times)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Score answer comparison on recorded replies.")
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--half", choices=["even", "odd"], help="use every other row, from 0 or 1")
    parser.add_argument("--misses", action="store_true", help="print each disagreement")
    args = parser.parse_args()
    row_slice = slice(int(args.half == "odd"), None, 2) if args.half else slice(None)
    for path in args.data:
        replies = list(load_replies(path, row_slice))
        await score_replies(path.name, replies, show_misses=args.misses)
        if path.suffix == ".gz":
            await time_recorded_replies(replies)
            continue
        truncated_replies = [
            reply._replace(text=CLOSING_ANSWER.sub("", reply.text)) for reply in replies
        ]
        await score_replies(
            "  without the closing answer", truncated_replies, show_misses=args.misses
        )
    await time_synthetic_replies()


if __name__ == "__main__":
    asyncio.run(main())
