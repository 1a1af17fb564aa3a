"""Measure a vote on recorded JSON replies, by the share of correct leaf values.

    python -m benchmarks.field_vote DATA [--models A,B,C] [--merge-fields] [--baseline FILE]

DATA is gzipped JSON Lines with `messages`, `response_format`, `answer` and `replies: [{model,
content}]`. A leaf of `answer` is correct if the response has an equal value at the same pointer,
ignoring case and spacing. Each row is scored for every rotation of the models' order.
`--baseline` is a JSON file with another version's response texts, as `[row][rotation]`.
"""

import argparse
import asyncio
import gzip
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, quantiles

from graphs.core.models import Json, ModelRequest, ModelResponse
from graphs.protocols.panel import PanelSettings
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext
from graphs.voting.field_tree import escape_pointer_token

DEFAULT_MODELS = (
    "gpt-5.4-mini,gemini-2.5-flash,Qwen3-30B-A3B-Instruct-2507,phi-4,deepseek_deepseek-v4-pro"
)
BOOTSTRAP_SAMPLE_COUNT = 2000

# The numerator and the denominator that one row contributes to a rate.
Ratio = tuple[float, float]


@dataclass
class RecordedClient:
    texts: Sequence[str]

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        return ModelResponse.from_text(self.texts[model_request.agent])


def list_leaves(value: object, pointer: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from list_leaves(member, f"{pointer}/{escape_pointer_token(name)}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from list_leaves(item, f"{pointer}/{index}")
    else:
        is_integer = isinstance(value, float) and value.is_integer()
        yield pointer, " ".join((f"{value:.0f}" if is_integer else str(value)).casefold().split())


def parse_leaves(text: str) -> dict[str, str]:
    try:
        return dict(list_leaves(json.loads(text)))
    except ValueError:
        return {}


async def score_row(
    row: Json, arguments: argparse.Namespace, baseline_texts: Sequence[str]
) -> dict[str, Ratio]:
    texts_by_model = {reply["model"]: reply["content"] or "" for reply in row["replies"]}
    texts = [texts_by_model[model] for model in arguments.models.split(",")]
    settings = PanelSettings.model_validate(
        {"agents": len(texts), "rounds": 1, "merge_fields": arguments.merge_fields}
    )
    request = {"messages": row["messages"], "response_format": row["response_format"]}
    expected = dict(list_leaves(row["answer"]))

    def count_correct(response_texts: Sequence[str]) -> float:
        return fmean(len(expected.items() & parse_leaves(text).items()) for text in response_texts)

    vote_texts = []
    undisputed_count = correct_undisputed_count = returned_count = 0
    for offset in range(len(texts)):
        context = RunContext(settings, RecordedClient(texts[offset:] + texts[:offset]))
        verdict = await run_protocol("panel", request, context, lambda _: None)
        vote_texts.append(verdict.response.message["content"])
        leaves = parse_leaves(vote_texts[-1])
        returned_count += len(leaves)
        for pointer in leaves.keys() - set(
            leaves if verdict.disputed is None else verdict.disputed
        ):
            undisputed_count += 1
            correct_undisputed_count += leaves[pointer] == expected.get(pointer)
    correct_counts = {"one model": count_correct(texts), "vote": count_correct(vote_texts)}
    if baseline_texts:
        correct_counts["baseline"] = count_correct(baseline_texts)
        correct_counts["vote minus baseline"] = correct_counts["vote"] - correct_counts["baseline"]
    ratios: dict[str, Ratio] = {}
    for name, correct_count in correct_counts.items():
        ratios[f"{name}, of all leaves"] = correct_count, len(expected)
        ratios[f"{name}, mean of rows"] = correct_count / len(expected), 1
    ratios["undisputed, of returned leaves"] = undisputed_count, returned_count
    ratios["correct, of undisputed leaves"] = correct_undisputed_count, undisputed_count
    return ratios


def format_rate(ratios: Sequence[Ratio]) -> str:
    """Format the pooled rate with a 95% bootstrap interval over rows."""

    def compute_rate(sample: Sequence[Ratio]) -> float:
        return sum(ratio[0] for ratio in sample) / (sum(ratio[1] for ratio in sample) or 1)

    generator = random.Random(0)
    rates = [
        compute_rate(generator.choices(ratios, k=len(ratios)))
        for _ in range(BOOTSTRAP_SAMPLE_COUNT)
    ]
    lower_bound, *_, upper_bound = quantiles(rates, n=40)
    return f"{compute_rate(ratios):.1%} ({lower_bound:.1%} to {upper_bound:.1%})"


async def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a vote on JSON replies.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", default=DEFAULT_MODELS)
    parser.add_argument("--half", choices=["even", "odd"], help="use only rows of this parity")
    parser.add_argument("--merge-fields", action="store_true")
    parser.add_argument("--baseline", type=Path)
    arguments = parser.parse_args()
    with gzip.open(arguments.data, "rt", encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    baseline = (
        json.loads(arguments.baseline.read_text()) if arguments.baseline else [[]] * len(rows)
    )
    row_slice = slice(int(arguments.half == "odd"), None, 2) if arguments.half else slice(None)
    scores = [
        await score_row(row, arguments, baseline_texts)
        for row, baseline_texts in zip(rows[row_slice], baseline[row_slice], strict=True)
    ]
    print(f"{len(scores)} rows")
    for name in scores[0]:
        print(f"{name}: {format_rate([score[name] for score in scores])}")


if __name__ == "__main__":
    asyncio.run(main())
