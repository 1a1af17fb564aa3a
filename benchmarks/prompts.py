"""Measure the token overhead of the proxy's prompts, and llama.cpp's uncached prompt tokens.

python -m benchmarks.prompts LLAMA_SERVER MODEL.gguf QUESTIONS.jsonl [--limit N]

Every debate is a panel of three with a judge, on a distinct question. Each app gets a new server
with its default slots and caches (`LLAMA_ARG_*` variables change them), and one warm-up debate.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, quantiles

import httpx2

from benchmarks import harness
from graphs.core.models import ModelRequest, ModelResponse
from middleware.service.debate import RunOptions
from middleware.service.service import Service
from middleware.settings.schema import Settings

EXAMPLE_COUNT = 20
REPLY_TOKENS = 64
WARM_UP_ROUNDS, ROUND_COUNTS = 1, (2, 3)
DRAFT_PATTERN = re.compile(r"<draft>\n(.*?)\n</draft>", re.DOTALL)


def build_message(role, content):
    return {"role": role, "content": content}


def build_empty_prefix(examples, index):
    return []


def build_system_prefix(examples, index):
    """Return a system message that is identical across requests, so the server caches it."""
    solved_examples = "\n\n".join(
        f"Problem: {example['question']}\nAnswer: {example['answer']}" for example in examples
    )
    return [
        build_message("system", f"You are a tutor. Solve problems like these.\n\n{solved_examples}")
    ]


def build_history_prefix(examples, index):
    """Return a distinct history per `index`, to simulate an uncached conversation."""
    return [
        message
        for example in random.Random(index).sample(examples, len(examples))
        for message in (
            build_message("user", example["question"]),
            build_message("assistant", str(example["answer"])),
        )
    ]


PREFIX_BUILDERS = {
    "short question": build_empty_prefix,
    "system prompt": build_system_prefix,
    "unseen history": build_history_prefix,
}


@contextmanager
def run_llama_server(args):
    port = harness.find_free_port()
    address = ["--host", harness.HOST, "--port", str(port)]
    command = [args.server, "-m", args.model, "-t", str(args.threads), *address]
    devnull = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=devnull, stderr=devnull) as process:
        try:
            yield process, f"http://{harness.HOST}:{port}"
        finally:
            process.kill()


async def wait_until_ready(process, http_client):
    while process.poll() is None:
        try:
            return (await http_client.get("/health")).raise_for_status()
        except httpx2.HTTPError:
            await asyncio.sleep(0.1)
    raise SystemExit(f"{process.args} exited with status {process.returncode} during startup.")


class LoggingModelClient:
    def __init__(self, calls, wrapped):
        self._calls, self._wrapped = calls, wrapped

    async def complete(self, model_request: ModelRequest):
        response = await self._wrapped.complete(model_request)
        self._calls.append((model_request, response))
        return response


async def run_debate(service: Service, messages, round_count, seed):
    """Return (ModelRequest, ModelResponse) pairs. `seed` makes the first round reproducible."""
    calls = []
    request = {"messages": messages, "max_tokens": REPLY_TOKENS, "seed": 100 * seed}
    debate_request = service.resolve_request(request, str(round_count))
    options = RunOptions(partial(LoggingModelClient, calls))
    with await service.start_debate(debate_request, options) as subscription:
        await subscription.get_result()
    return calls


async def count_prompt_tokens(http_client, calls: list[tuple[ModelRequest, ModelResponse]]):
    """Return token counts per call. `overhead` excludes the app's prompt and quoted responses."""
    first_request, first_response = calls[0]
    response_texts = {response.message["content"] for _, response in calls}
    rows = []
    for model_request, response in calls:
        added_texts = [
            message["content"]
            for message in model_request.body["messages"][len(first_request.body["messages"]) :]
        ]
        quoted_texts = [
            *response_texts.intersection(added_texts),
            *DRAFT_PATTERN.findall("".join(added_texts)),
        ]
        overhead_tokens = response.usage["prompt_tokens"] - first_response.usage["prompt_tokens"]
        for text in quoted_texts:
            overhead_tokens -= len(
                (await http_client.post("/tokenize", json={"content": text})).json()["tokens"]
            )
        stage = "judge" if model_request.role == "judge" else f"round {model_request.round}"
        prompt_tokens = response.usage["prompt_tokens"]
        cached_tokens = response.usage["prompt_tokens_details"]["cached_tokens"]
        rows.append(
            {
                "stage": stage,
                "sent": prompt_tokens,
                "overhead": overhead_tokens,
                "cached": cached_tokens,
                "uncached": prompt_tokens - cached_tokens,
            }
        )
    return rows


async def measure_app(args, app):
    """Return each debate's per-call token counts, grouped by round count."""
    lines = [json.loads(line) for line in args.questions.read_text().splitlines()]
    examples, questions = lines[:EXAMPLE_COUNT], lines[EXAMPLE_COUNT:]
    round_counts = [WARM_UP_ROUNDS, *sorted(ROUND_COUNTS * args.limit)]
    if len(questions) < len(round_counts):
        raise SystemExit(
            f"{args.questions} must contain at least {EXAMPLE_COUNT + len(round_counts)} questions."
        )
    endpoints = {
        str(round_count): {"rounds": round_count, "judge": True, "straggler_seconds": 600}
        for round_count in round_counts
    }
    debates = defaultdict(list)
    with run_llama_server(args) as (process, url):
        upstream = {"base_url": f"{url}/v1", "profile": "llama.cpp", "model": "local"}
        settings = Settings(upstreams={"main": upstream}, endpoints=endpoints)
        async with (
            httpx2.AsyncClient(base_url=url, timeout=60) as http_client,
            Service(settings) as service,
        ):
            await wait_until_ready(process, http_client)
            for index, (round_count, line) in enumerate(zip(round_counts, questions, strict=False)):
                messages = [
                    *PREFIX_BUILDERS[app](examples, index),
                    build_message("user", line["question"]),
                ]
                calls = await run_debate(service, messages, round_count, index)
                debates[round_count].append(await count_prompt_tokens(http_client, calls))
    return {round_count: debates[round_count] for round_count in ROUND_COUNTS}


def compute_mean_per_debate(field, debates):
    return mean(sum(row[field] for row in rows) for rows in debates)


def compute_cached_percent(debates):
    return (
        100 * compute_mean_per_debate("cached", debates) / compute_mean_per_debate("sent", debates)
    )


def format_with_interval(statistic, debates):
    """Format `statistic(debates)` with its 95% bootstrap interval over questions."""
    resample = random.Random(0).choices
    cut_points = quantiles(
        (statistic(resample(debates, k=len(debates))) for _ in range(1000)), n=40
    )
    return f"{statistic(debates):,.0f} ({cut_points[0]:,.0f} to {cut_points[-1]:,.0f})"


def summarize_debates(debates):
    mean_prompt_tokens, mean_overhead_tokens, mean_uncached_tokens = (
        partial(compute_mean_per_debate, field) for field in ("sent", "overhead", "uncached")
    )
    cells = [
        format_with_interval(statistic, debates)
        for statistic in (
            mean_prompt_tokens,
            mean_overhead_tokens,
            compute_cached_percent,
            mean_uncached_tokens,
        )
    ]
    # A debate with a failed round has fewer stages, so take the stages from the longest debate.
    stages = dict.fromkeys(row["stage"] for row in max(debates, key=len))
    debates_by_stage = (
        [[row for row in rows if row["stage"] == stage] for rows in debates] for stage in stages
    )
    return [
        f"{mean(map(len, debates)):.1f}",
        *cells,
        " + ".join(
            f"{mean_uncached_tokens(stage_debates):,.0f}" for stage_debates in debates_by_stage
        ),
    ]


async def main(args):
    print("| App | Rounds | Calls | Prompt tokens | Overhead | Cached, % | Uncached | By stage |")
    print("|---" * 8 + "|")
    for app in args.app or PREFIX_BUILDERS:
        for round_count, debates in (await measure_app(args, app)).items():
            print(
                "|",
                " | ".join([app, str(round_count), *summarize_debates(debates)]),
                "|",
                flush=True,
            )
            if args.rows:
                with args.rows.open("a") as file:
                    print(
                        json.dumps({"app": app, "rounds": round_count, "debates": debates}),
                        file=file,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="the llama-server executable")
    parser.add_argument("model")
    parser.add_argument("questions", type=Path, help="lines of {question, answer}")
    parser.add_argument("--limit", type=int, default=2, help="questions for each case")
    parser.add_argument("--app", action="append", choices=PREFIX_BUILDERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rows", type=Path, help="append every call's counts to this file")
    asyncio.run(main(parser.parse_args()))
