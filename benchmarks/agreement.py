"""Measure how often a vote of two recorded replies is unanimous, by the rules alone.

    python -m benchmarks.agreement DATA... [--half even|odd] [--print-errors]

Each file is gzipped JSON Lines with `messages` and `replies: [{content, correct}]`. Each row
contributes up to three seeded pairs of two correct replies (true agreement), and up to three
of one correct and one wrong reply (false agreement).
"""

import argparse
import asyncio
import gzip
import json
import random
from itertools import combinations, product
from pathlib import Path
from typing import Any

from graphs.core.intervals import compute_wilson_interval
from graphs.core.models import Json, ModelRequest, ModelResponse
from graphs.protocols.panel import PanelSettings
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext

PAIRS_PER_ROW = 3
PANEL_SETTINGS = PanelSettings.model_validate({"agents": 2, "rounds": 1})


def sample_pairs(row: dict[str, Any], seed: int) -> dict[str, list[tuple[str, str]]]:
    """Return the pairs of reply texts for the `true` and the `false` agreement rate."""
    correct_texts = [reply["content"] for reply in row["replies"] if reply["correct"]]
    wrong_texts = [reply["content"] for reply in row["replies"] if not reply["correct"]]
    generator = random.Random(seed)
    pairs_by_rate = {
        "true": list(combinations(correct_texts, 2)),
        "false": list(product(correct_texts, wrong_texts)),
    }
    return {
        rate_name: generator.sample(pairs, min(len(pairs), PAIRS_PER_ROW))
        for rate_name, pairs in pairs_by_rate.items()
    }


class ReplayClient:
    """Answers each agent with its recorded text."""

    def __init__(self, texts: tuple[str, str]) -> None:
        self._texts = texts

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        return ModelResponse.from_text(self._texts[model_request.agent])


async def is_agreement(texts: tuple[str, str], request: Json) -> bool:
    """Run the graph that the proxy runs for a `panel` of two agents and one round."""
    context = RunContext(PANEL_SETTINGS, ReplayClient(texts))
    return (await run_protocol("panel", request, context, lambda _: None)).agreement == 1


def format_rate(count: int, total: int) -> str:
    lower_bound, upper_bound = compute_wilson_interval(count, total)
    return f"{count / total:.2%} ({lower_bound:.2%} to {upper_bound:.2%}), {count} of {total}"


async def measure_file(path: Path, row_slice: slice, *, print_errors: bool) -> None:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = list(enumerate(map(json.loads, file)))[row_slice]
    results: dict[str, list[bool]] = {"true": [], "false": []}
    for row_index, row in rows:
        for rate_name, pairs in sample_pairs(row, seed=row_index).items():
            for texts in pairs:
                agrees = await is_agreement(texts, {"messages": row["messages"]})
                results[rate_name].append(agrees)
                if print_errors and agrees != (rate_name == "true"):
                    print(json.dumps([path.name, row_index, rate_name, *texts]))
    for rate_name, values in results.items():
        if values:
            print(f"{path.name}: {rate_name} agreement {format_rate(sum(values), len(values))}")


async def main() -> None:
    parser = argparse.ArgumentParser(description="Measure true and false agreement.")
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--half", choices=["even", "odd"], help="use only rows of this parity")
    parser.add_argument("--print-errors", action="store_true", help="print misclassified pairs")
    arguments = parser.parse_args()
    row_slice = slice(int(arguments.half == "odd"), None, 2) if arguments.half else slice(None)
    for path in arguments.data:
        await measure_file(path, row_slice, print_errors=arguments.print_errors)


if __name__ == "__main__":
    asyncio.run(main())
