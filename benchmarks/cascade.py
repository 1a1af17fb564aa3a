"""Cross-validate `debate-proxy tune` on recorded replies, over HTTP through the real proxy.

    python -m benchmarks.cascade DIRECTORY [SCENARIO...] [--cascadeflow PYTHON] [--output DIRECTORY]

DIRECTORY contains gsm.jsonl.gz, crux.jsonl.gz, math.jsonl.gz and prices.json, in the format of
`benchmarks.recorded_upstream`. For each fold, `tune` selects a setting on the other folds, and
`serve` answers the fold's rows with it. The exit status is 1 if a scenario misses its target.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from benchmarks import harness
from benchmarks.policy_scores import (
    RowScore,
    compare_accuracy,
    compute_cost,
    format_difference,
    format_policy_row,
    score_random_routing,
)
from benchmarks.recorded_upstream import (
    Json,
    build_settings,
    estimate_usage,
    load_prices,
    load_rows,
    run_recorded_upstream,
    write_dataset,
)
from graphs.core.concurrency import gather_or_cancel

REFERENCE_MODEL = "gpt-4o-2024-08-06"
CASCADEFLOW_DRAFT_MODEL = "gpt-4o-mini-2024-07-18"
# The recordings omit the reasoning tokens of these models, so their cost is unknown.
EXCLUDED_MODEL_PREFIX = "o1-"
FOLD_COUNT = 5
TUNED_POLICY, RANDOM_POLICY = "`tune`", "Random routing, equal cost"

ScoresByName = dict[str, list[RowScore]]


@dataclass(frozen=True, slots=True)
class Scenario:
    title: str
    recording: str
    has_labels: bool
    # The value of `tune --margin`. Without labels it bounds the mismatch rate, not the accuracy.
    # A negative margin requires a gain.
    margin: str
    # The target: accuracy minus the reference's, and cost divided by the reference's.
    min_difference: float
    max_cost_ratio: float
    # If True, `tune` gets the cost target as `--max-cost`.
    limits_cost: bool = False


SCENARIOS = {
    "gsm": Scenario("GSM8K", "gsm", True, "1%", -0.01, 0.15),
    "gsm-unlabeled": Scenario("GSM8K, no labels", "gsm", False, "5%", -0.01, 0.15),
    "crux": Scenario("CRUXEval", "crux", True, "1.5%", -0.015, 0.45),
    "crux-max-cost": Scenario("CRUXEval, cost limit", "crux", True, "1.5%", -0.015, 0.45, True),
    "math": Scenario("MATH level 5", "math", True, "-5%", 0.05, 0.20),
    "math-max-cost": Scenario("MATH level 5, cost limit", "math", True, "1%", 0.05, 0.20, True),
}


def split_fold(row_count: int, fold: int) -> tuple[list[int], list[int]]:
    """Return the training indexes and the test indexes of `fold`."""
    training_indexes = [index for index in range(row_count) if index % FOLD_COUNT != fold]
    return training_indexes, list(range(fold, row_count, FOLD_COUNT))


def is_correct(row: Json, content: str) -> bool:
    """Return the recording's own `correct` for the reply `content`, so the proxy scores nothing."""
    for reply in row["replies"]:
        if reply["content"] == content:
            return bool(reply["correct"])
    raise ValueError(f"row {row['id']}: {content[:200]!r} is not a recorded reply")


class Replay:
    """Answers the rows of one recording through `upstream`, with files in `directory`."""

    def __init__(self, recording_path: Path, upstream: harness.Server, directory: Path) -> None:
        self.rows = load_rows(recording_path)
        self.models = [
            reply["model"]
            for reply in self.rows[0]["replies"]
            if not reply["model"].startswith(EXCLUDED_MODEL_PREFIX)
        ]
        self._prices = load_prices(recording_path)
        self._upstream, self._directory = upstream, directory

    def score_endpoints(
        self, assignments: Sequence[tuple[Json, Sequence[int]]]
    ) -> list[list[RowScore]]:
        """Serve each endpoint of `assignments`, and score it on the row indexes paired with it."""
        endpoints = {f"e{index}": endpoint for index, (endpoint, _) in enumerate(assignments)}
        settings = build_settings(self._upstream.base_url, self._prices, endpoints)
        settings["state_dir"] = str(self._directory)
        with harness.run_proxy(self._directory, settings) as proxy:
            return asyncio.run(
                gather_or_cancel(
                    self._score_rows(proxy.port, name, row_indexes)
                    for name, (_, row_indexes) in zip(endpoints, assignments, strict=True)
                )
            )

    async def _score_rows(
        self, port: int, endpoint_name: str, row_indexes: Sequence[int]
    ) -> list[RowScore]:
        rows = [self.rows[index] for index in row_indexes]
        requests = [
            harness.Request(
                "/v1/chat/completions", {"model": endpoint_name, "messages": row["messages"]}
            )
            for row in rows
        ]
        # `send_requests` preserves the order of requests only with one client.
        results = await harness.send_requests([port], requests, client_count=1)
        scores = []
        for row, result in zip(rows, results, strict=True):
            if result.status != 200:
                raise RuntimeError(f"row {row['id']}: status {result.status}: {result.body!r}")
            completion = json.loads(result.body)
            content = completion["choices"][0]["message"]["content"] or ""
            scores.append(RowScore(is_correct(row, content), completion["debate"]["cost"]))
        return scores

    def score_single_models(self) -> dict[str, list[RowScore]]:
        row_indexes = range(len(self.rows))
        assignments = [
            ({"protocol": "direct", "model": model}, row_indexes) for model in self.models
        ]
        return dict(zip(self.models, self.score_endpoints(assignments), strict=True))

    def score_cascadeflow(self, python_path: Path) -> list[RowScore]:
        models = (CASCADEFLOW_DRAFT_MODEL, REFERENCE_MODEL)
        client_input = {
            "base_url": self._upstream.base_url,
            "models": {model: self._prices[model] for model in models},
            "questions": [row["messages"][0]["content"] for row in self.rows],
        }
        script_path = Path(__file__).with_name("cascadeflow_client.py")
        output = run_command([str(python_path), "-I", str(script_path)], json.dumps(client_input))
        return [
            RowScore(
                result["content"] is not None and is_correct(row, result["content"]),
                sum(self._compute_call_cost(row, model) for model in result["called_models"]),
            )
            for row, result in zip(self.rows, json.loads(output), strict=True)
        ]

    def _compute_call_cost(self, row: Json, model: str) -> float:
        content = {reply["model"]: reply["content"] for reply in row["replies"]}[model]
        usage, price = estimate_usage(row["messages"], content), self._prices[model]
        return (
            usage["prompt_tokens"] * price["input"] + usage["completion_tokens"] * price["output"]
        ) / 1e6

    def run_tune(
        self, name: str, row_indexes: Sequence[int], has_labels: bool, options: Sequence[str]
    ) -> Json:
        """Return the JSON output of `tune` on `row_indexes`, and save it as `name`.json."""
        path = self._directory / name
        data_path, config_path = path.with_suffix(".jsonl"), self._directory / "tune.yaml"
        write_dataset(
            (self.rows[index] for index in row_indexes), data_path, include_labels=has_labels
        )
        endpoints = {"default": {"protocol": "direct", "model": REFERENCE_MODEL}}
        settings = build_settings(self._upstream.base_url, self._prices, endpoints)
        config_path.write_text(yaml.safe_dump({**settings, "state_dir": str(self._directory)}))
        output = run_command(
            [
                *(harness.PROXY_EXECUTABLE, "tune", str(data_path), f"--config={config_path}"),
                *(f"--models={','.join(self.models)}", f"--reference={REFERENCE_MODEL}"),
                *("--rounds=1", "--no-judge", "--json", "--yes", *options),
                f"--calls={self._directory / 'calls.sqlite'}",
                f"--report={path.with_suffix('.html')}",
            ]
        )
        path.with_suffix(".json").write_text(output)
        summary: Json = json.loads(output)
        return summary


def run_command(command: Sequence[str], stdin_text: str = "") -> str:
    process = subprocess.run(command, input=stdin_text, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}: {process.stderr[-2000:]}")
    return process.stdout


def select_endpoint(summary: Json) -> Json:
    """Return `tune`'s recommendation if it is confirmed, or else its best unconfirmed candidate."""
    search = summary["model_search"]
    if search["confirmed"] or not search["unconfirmed"]:
        return summary["recommended"]
    return search["unconfirmed"]["settings"]


def cross_validate(
    replay: Replay, name: str, scenario: Scenario, scores_by_model: ScoresByName
) -> ScoresByName:
    """Return the out-of-fold scores of each policy that is selected on data, in row order."""
    folds = [split_fold(len(replay.rows), fold) for fold in range(FOLD_COUNT)]
    summaries = []
    for fold, (training_indexes, _) in enumerate(folds):
        options = [f"--margin={scenario.margin}"]
        if scenario.limits_cost:
            reference_scores = [
                scores_by_model[REFERENCE_MODEL][index] for index in training_indexes
            ]
            options.append(f"--max-cost={scenario.max_cost_ratio * compute_cost(reference_scores)}")
        summary = replay.run_tune(f"{name}-{fold}", training_indexes, scenario.has_labels, options)
        summaries.append(summary)
        status = "confirmed" if summary["model_search"]["confirmed"] else "unconfirmed"
        print(f"- Fold {fold}, {status}: `{json.dumps(select_endpoint(summary))}`", flush=True)
    test_folds = [test_indexes for _, test_indexes in folds]
    selected_scores, recommended_scores = (
        replay.score_endpoints(list(zip(endpoints, test_folds, strict=True)))
        for endpoints in (
            map(select_endpoint, summaries),
            (summary["recommended"] for summary in summaries),
        )
    )
    random_scores = [
        score_random_routing(scores_by_model, *indexes, compute_cost(scores))
        for indexes, scores in zip(folds, selected_scores, strict=True)
    ]
    return {
        TUNED_POLICY: merge_folds(selected_scores),
        "`tune`, confirmed settings only": merge_folds(recommended_scores),
        RANDOM_POLICY: merge_folds(random_scores),
    }


def merge_folds(scores_by_fold: Sequence[Sequence[RowScore]]) -> list[RowScore]:
    """Return the test scores of all folds in row order, which inverts `split_fold`."""
    row_count = sum(map(len, scores_by_fold))
    return [scores_by_fold[index % FOLD_COUNT][index // FOLD_COUNT] for index in range(row_count)]


def print_results(scenario: Scenario, scores_by_policy: ScoresByName) -> bool:
    """Print a Markdown table, and return whether the point estimates meet the target."""
    reference, tuned = scores_by_policy[REFERENCE_MODEL], scores_by_policy[TUNED_POLICY]
    print("\n| Policy | Accuracy | Difference, points | Cost ratio |\n|---|---|---|---|")
    for name, scores in scores_by_policy.items():
        print(format_policy_row(name, scores, reference))
    lead = format_difference(tuned, scores_by_policy[RANDOM_POLICY])
    print(f"\n{TUNED_POLICY} minus random routing: {lead}")
    difference = compare_accuracy(tuned, reference).difference
    cost_ratio = compute_cost(tuned) / compute_cost(reference)
    meets_target = difference >= scenario.min_difference and cost_ratio <= scenario.max_cost_ratio
    print(
        f"Target: {100 * scenario.min_difference:+g} points or more, at a cost ratio of "
        f"{scenario.max_cost_ratio:g} or less: {'met' if meets_target else 'MISSED'}\n",
        flush=True,
    )
    return meets_target


def run_scenarios(
    recording_path: Path,
    scenarios: dict[str, Scenario],
    directory: Path,
    cascadeflow_python: Path | None,
) -> bool:
    """Run the `scenarios` of one recording, and return whether all meet their targets."""
    with run_recorded_upstream(recording_path) as upstream:
        replay = Replay(recording_path, upstream, directory)
        scores_by_model = replay.score_single_models()
        baselines = dict(scores_by_model)
        if cascadeflow_python:
            baselines = {"cascadeflow": replay.score_cascadeflow(cascadeflow_python), **baselines}
        target_results = []
        for name, scenario in scenarios.items():
            print(f"## {scenario.title}: {len(replay.rows)} rows, `--margin={scenario.margin}`\n")
            scores_by_policy = cross_validate(replay, name, scenario, scores_by_model)
            target_results.append(print_results(scenario, scores_by_policy | baselines))
        if count := asyncio.run(harness.fetch_upstream_counts(upstream.port))["unrecorded"]:
            raise RuntimeError(
                f"{count} requests had no recorded reply, so the results are invalid"
            )
    return all(target_results)


def main() -> int:
    parser = argparse.ArgumentParser(description="Cross-validate `tune` on recorded replies.")
    parser.add_argument("recordings", type=Path, metavar="DIRECTORY")
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument(
        "--cascadeflow", type=Path, metavar="PYTHON", help="an interpreter with cascadeflow"
    )
    parser.add_argument("--margin", help="instead of each scenario's")
    parser.add_argument("--output", type=Path, metavar="DIRECTORY", help="keep tune's results here")
    args = parser.parse_args()
    if unknown_names := set(args.names) - SCENARIOS.keys():
        parser.error(f"unknown scenarios: {', '.join(sorted(unknown_names))}")
    scenarios_by_recording: defaultdict[str, dict[str, Scenario]] = defaultdict(dict)
    for name in args.names or SCENARIOS:
        scenario = replace(SCENARIOS[name], margin=args.margin or SCENARIOS[name].margin)
        scenarios_by_recording[scenario.recording][name] = scenario
    with tempfile.TemporaryDirectory(prefix="debate-cascade-") as temporary_directory:
        directory = args.output or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        target_results = [
            run_scenarios(
                args.recordings / f"{recording}.jsonl.gz", scenarios, directory, args.cascadeflow
            )
            for recording, scenarios in scenarios_by_recording.items()
        ]
    return 0 if all(target_results) else 1


if __name__ == "__main__":
    sys.exit(main())
