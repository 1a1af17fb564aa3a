"""Replay recorded samples through the `adaptive` graph, and compare with a vote of 9.

    python -m benchmarks.replay DIRECTORY [--draws N]

DIRECTORY has SET_MODEL.jsonl files of {"answer": text, "samples": [[answer, generated tokens]]}.
The recordings have no reply text, and their answers are already normalized, so each distinct
answer is replayed as a number. This measures the stopping rule, not answer extraction.
"""

import argparse
import asyncio
import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, stdev

from graphs.core.models import ModelRequest, ModelResponse
from graphs.protocols import adaptive
from graphs.runtime.context import RunContext
from graphs.runtime.execution import run_graph

MAX_SAMPLES = 9
POLICIES = {"default": {}, "brevity": {"weighting": "brevity", "lead": 1.1}}
# The brevity policy's constants were tuned on only these models.
TUNING_MODELS = {
    "AM-Thinking-v1",
    "EXAONE-Deep-32B",
    "MetaStone-S1-32B",
    "Phi-4-reasoning",
    "Qwen3-30B-A3B-Thinking-2507",
    "gpt-oss-20b",
}
REQUEST = {"messages": [{"role": "user", "content": "What is the answer?"}]}


class ReplayModelClient:
    def __init__(self, drawn_samples):
        self.drawn_samples = drawn_samples
        self.token_count = 0

    async def complete(self, model_request: ModelRequest):
        answer_id, token_count = self.drawn_samples[model_request.agent]
        self.token_count += token_count
        message = {"role": "assistant", "content": str(answer_id or "")}
        usage = {"completion_tokens": token_count}
        return ModelResponse({"message": message, "finish_reason": "stop"}, {"usage": usage})


async def replay_question(row, draw_count, policies, rng):
    """Return each policy's mean accuracy, difference from the vote, tokens and vote tokens."""
    # ID 1 is the correct answer; ID 0 is a sample without an answer, which abstains.
    answer_ids = {"": 0, row["answer"]: 1}
    samples = [
        (answer_ids.setdefault(text, len(answer_ids)), token_count)
        for text, token_count in row["samples"]
    ]
    results = defaultdict(list)
    for _ in range(draw_count):
        drawn_samples = rng.sample(samples, MAX_SAMPLES)
        votes = Counter(answer_id for answer_id, _ in drawn_samples if answer_id).most_common(1)
        is_vote_correct = bool(votes) and votes[0][0] == 1
        for name, settings in policies.items():
            model_client = ReplayModelClient(drawn_samples)
            verdict = await run_graph(
                adaptive.graph, REQUEST, RunContext(settings, model_client), lambda _: None
            )
            is_correct = verdict.response.message["content"] == "1"
            results[name].append(
                (
                    is_correct,
                    is_correct - is_vote_correct,
                    model_client.token_count,
                    sum(token_count for _, token_count in drawn_samples),
                )
            )
    return {name: [*map(fmean, zip(*rows, strict=True))] for name, rows in results.items()}


def format_summary(results_by_file):
    """Weight models equally. The 95% interval is over questions, which all models share."""
    question_differences = [
        fmean(row[1] for row in rows) for rows in zip(*results_by_file, strict=False)
    ]
    margin = 196 * stdev(question_differences) / len(question_differences) ** 0.5
    accuracy = 100 * fmean(fmean(row[0] for row in rows) for rows in results_by_file)
    difference = 100 * fmean(fmean(row[1] for row in rows) for rows in results_by_file)
    token_ratio = fmean(
        sum(row[2] for row in rows) / sum(row[3] for row in rows) for rows in results_by_file
    )
    return f"{accuracy:.1f} | {difference:+.2f} ± {margin:.2f} | {token_ratio:.1%}"


async def main(directory, draw_count):
    base_settings = {"agents": MAX_SAMPLES, "rounds": 1}
    policies = {
        name: adaptive.AdaptiveSettings(**base_settings, **overrides)
        for name, overrides in POLICIES.items()
    }
    tables = defaultdict(list)
    for path in sorted(directory.glob("*.jsonl")):
        name, model = path.stem.rsplit("_", 1)
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        rows = [row for row in rows if len(row["samples"]) >= MAX_SAMPLES]
        rng, draws_per_question = random.Random(path.stem), max(1, draw_count // len(rows))
        question_results = [
            await replay_question(row, draws_per_question, policies, rng) for row in rows
        ]
        for policy in policies:
            for model_group in ("all", *(() if model in TUNING_MODELS else ("held out",))):
                tables[policy, model_group, name].append([row[policy] for row in question_results])
    print("Policy | Models | Set | Accuracy | Against a vote of 9 | Share of its tokens")
    for key, results_by_file in sorted(tables.items()):
        print(" | ".join([*key, format_summary(results_by_file)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--draws", type=int, default=1500, help="draws per file")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.directory, arguments.draws))
