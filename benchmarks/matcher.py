"""Measure true and false agreement in a vote of two, with and without a `matcher`.

    python -m benchmarks.matcher DATA --model NAME [--base-url URL] [--pairs 200] [--half odd]

DATA is as for `benchmarks.agreement`. Each sampled row contributes one pair, alternately of two
correct replies and of a correct and a wrong one. Without `--base-url`, the model runs locally.
The API key is read from OPENAI_API_KEY. With `--cache`, an interrupted run resumes.
"""

import argparse
import asyncio
import gzip
import hashlib
import json
import os
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from openai import AsyncOpenAI

from benchmarks.agreement import format_rate, sample_pairs
from graphs.core.models import Json, ModelRequest, ModelResponse
from graphs.protocols.panel import PanelSettings
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext
from graphs.runtime.verdict import Verdict
from middleware.local_model.engine import serve_local_model

RATE_NAMES = ("true", "false")


@dataclass
class PairClient:
    """Answers agents with the recorded `texts`, and sends the matcher's calls to a real model."""

    sdk_client: AsyncOpenAI
    model: str
    cache_directory: Path
    texts: tuple[str, str] = ("", "")
    call_count: int = 0
    token_count: int = 0

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        if model_request.role == "agent":
            return ModelResponse.from_text(self.texts[model_request.agent])
        body = {"model": self.model, **model_request.body}
        path = self.cache_directory / hashlib.sha256(json.dumps(body).encode()).hexdigest()
        if not path.exists():
            path.write_text((await self.sdk_client.chat.completions.create(**body)).to_json())
        completion = json.loads(path.read_text())
        self.call_count += 1
        self.token_count += completion["usage"]["total_tokens"]
        return ModelResponse(completion["choices"][0], completion)


def generate_pairs(path: Path, half: str) -> Iterator[tuple[str, Json, tuple[str, str]]]:
    """Yield the rate name, the row and the two texts, in a seeded order."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = list(enumerate(map(json.loads, file)))[int(half == "odd") :: 2]
    generator = random.Random(0)
    generator.shuffle(rows)
    rate_names = cycle(RATE_NAMES)
    rate_name = next(rate_names)
    for row_index, row in rows:
        if pairs := sample_pairs(row, seed=row_index)[rate_name]:
            first, second = generator.sample(pairs[0], 2)
            yield rate_name, row, (first, second)
            rate_name = next(rate_names)


async def run_vote(client: PairClient, row: Json, matcher: Json | None) -> Verdict:
    settings = PanelSettings.model_validate({"agents": 2, "rounds": 1, "matcher": matcher})
    request = {"messages": row["messages"]}
    return await run_protocol("panel", request, RunContext(settings, client), lambda _: None)


async def measure_agreement(client: PairClient, arguments: argparse.Namespace) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    pairs = islice(generate_pairs(arguments.data, arguments.half), arguments.pairs)
    for rate_name, row, client.texts in pairs:
        counts["pairs", rate_name] += 1
        counts["rules", rate_name] += (await run_vote(client, row, None)).agreement == 1
        verdict = await run_vote(client, row, {"temperature": 0})
        counts["matcher", rate_name] += verdict.agreement == 1
        counts["failed", rate_name] += verdict.degraded
        if arguments.print_errors and (verdict.agreement == 1) != (rate_name == "true"):
            print(json.dumps([rate_name, row["messages"][-1]["content"], *client.texts]))
    for method in ("rules", "matcher"):
        for rate_name in RATE_NAMES:
            rate = format_rate(counts[method, rate_name], counts["pairs", rate_name])
            print(f"{method}: {rate_name} agreement {rate}")
    failure_count = sum(counts["failed", rate_name] for rate_name in RATE_NAMES)
    print(
        f"{client.call_count} matcher calls, {failure_count} malformed, "
        f"{client.token_count / max(1, client.call_count):.0f} tokens per call"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure agreement with a matcher.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--half", choices=["even", "odd"], default="odd")
    parser.add_argument("--cache", type=Path, help="a directory for the matcher's responses")
    parser.add_argument("--print-errors", action="store_true", help="print misclassified pairs")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        base_url, api_key = arguments.base_url, os.environ.get("OPENAI_API_KEY", "none")
        if base_url is None:
            engine = stack.enter_context(serve_local_model(arguments.model))
            base_url, api_key = engine.base_url, engine.api_key
        cache_directory = arguments.cache or Path(stack.enter_context(TemporaryDirectory()))
        cache_directory.mkdir(parents=True, exist_ok=True)
        sdk_client = AsyncOpenAI(base_url=base_url, api_key=api_key)
        client = PairClient(sdk_client, arguments.model, cache_directory)
        asyncio.run(measure_agreement(client, arguments))


if __name__ == "__main__":
    main()
