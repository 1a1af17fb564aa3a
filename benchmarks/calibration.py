"""Measure the confidence that the proxy serves on held-out rows, for a vote of three cheap models.

    python -m benchmarks.calibration RECORDING... [--models A,B,C] [--folds N]

Recordings have the format of `benchmarks.recorded_upstream`. For each fold, `debate-proxy
calibrate` runs on the other rows, and `debate-proxy serve` answers the fold's rows over HTTP with
the recommended endpoint. Each served reply is scored twice: by the recording's own `correct` flag,
and by the scorer of `eval`, which `calibrate` fits to.
"""

import argparse
import asyncio
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import orjson
import yaml

from benchmarks import harness
from benchmarks.recorded_upstream import (
    Json,
    build_settings,
    load_prices,
    load_rows,
    run_recorded_upstream,
    write_dataset,
)
from middleware.datasets.example import Example
from middleware.evaluation.calibration_report import format_rate, format_score
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.reliability import Prediction, summarize_reliability
from middleware.evaluation.scorers.match import MatchScorer

# The models below $1 per million output tokens that all three ZeroEval recordings have.
# Each is a prefix, because the recordings have different snapshots of Gemini.
DEFAULT_MODELS = "gpt-4o-mini,gemini-1.5-flash,Meta-Llama-3.1-70B"
REPORTED_THRESHOLD = 0.9
CLIENT_COUNT = 8

# By the source of the correctness labels.
Predictions = dict[str, list[Prediction]]


def find_model(prefix: str, row: Json) -> str:
    models: list[str] = [reply["model"] for reply in row["replies"]]
    matches = [model for model in models if model.startswith(prefix)]
    if len(matches) != 1:
        raise SystemExit(f"{prefix!r} must match exactly one of: {', '.join(models)}")
    return matches[0]


def run_calibrate(directory: Path, settings: Json, rows: list[Json]) -> Json:
    """Return the recommended endpoint. All folds share the calls recorded in `directory`."""
    write_dataset(rows, directory / "training.jsonl")
    (directory / "settings.yaml").write_text(yaml.safe_dump(settings))
    arguments = ["training.jsonl", "--config=settings.yaml", "--endpoint=vote", "--json", "--yes"]
    process = subprocess.run(
        [harness.PROXY_EXECUTABLE, "calibrate", *arguments], cwd=directory, capture_output=True
    )
    if process.returncode:
        raise SystemExit(process.stderr.decode())
    endpoint: Json = orjson.loads(process.stdout)["recommended"]
    return endpoint


async def fetch_predictions(port: int, rows_by_endpoint: dict[str, list[Json]]) -> Predictions:
    semaphore = asyncio.Semaphore(CLIENT_COUNT)
    predictions: Predictions = defaultdict(list)

    async def fetch_prediction(endpoint_name: str, row: Json) -> None:
        body = {"model": endpoint_name, "messages": row["messages"]}
        async with semaphore:
            (result,) = await harness.send_requests(
                [port], [harness.Request("/v1/chat/completions", body)], 1
            )
        if result.status != 200:
            raise RuntimeError(f"Status {result.status}: {result.body!r}")
        completion = orjson.loads(result.body)
        labels = {reply["content"]: reply["correct"] for reply in row["replies"]}
        message, confidence = (
            completion["choices"][0]["message"],
            completion["debate"]["confidence"],
        )
        scorer = MatchScorer(
            AnswerExtractor(Example(1, {"messages": row["messages"]}, row["answer"]))
        )
        async with semaphore:
            score = await scorer.compute_score(message)
        predictions["recording"].append(Prediction(confidence, labels[message["content"]]))
        predictions["`eval`"].append(Prediction(confidence, score))

    await asyncio.gather(
        *(fetch_prediction(name, row) for name, rows in rows_by_endpoint.items() for row in rows)
    )
    return predictions


def measure_recording(path: Path, prefixes: list[str], fold_count: int) -> Predictions:
    rows = load_rows(path)
    vote = {"agents": [{"model": find_model(prefix, rows[0])} for prefix in prefixes], "rounds": 1}
    with run_recorded_upstream(path) as upstream, tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        settings = build_settings(upstream.base_url, load_prices(path), {"vote": vote})
        settings["state_dir"] = directory_name
        endpoints, held_out_rows = {}, {}
        for fold in range(fold_count):
            training_rows = [row for index, row in enumerate(rows) if index % fold_count != fold]
            endpoints[f"fold-{fold}"] = run_calibrate(directory, settings, training_rows)
            held_out_rows[f"fold-{fold}"] = rows[fold::fold_count]
        with harness.run_proxy(directory, {**settings, "endpoints": endpoints}) as proxy:
            return asyncio.run(fetch_predictions(proxy.port, held_out_rows))


def format_table_row(name: str, label_source: str, predictions: list[Prediction]) -> str:
    summary = summarize_reliability(predictions, [REPORTED_THRESHOLD])
    rows = {row["min_confidence"]: row for row in summary["thresholds"]}
    row = rows.get(REPORTED_THRESHOLD)
    cells = [
        name,
        label_source,
        str(len(predictions)),
        format_rate(summary["accuracy"]),
        format_score(summary["calibration_error"]),
        format_score(summary["auroc"]),
        *([format_rate(row["answered"]), format_rate(row["accuracy"])] if row else ["0%", "–"]),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure served confidences on held-out rows.")
    parser.add_argument("recordings", nargs="+", type=Path, metavar="RECORDING")
    parser.add_argument("--models", default=DEFAULT_MODELS, help="prefixes (default: %(default)s)")
    parser.add_argument("--folds", type=int, choices=range(2, 11), default=5)
    args = parser.parse_args()
    print(
        "| Data | Scored by | Rows | Correct | Calibration error | AUROC "
        f"| Answered at {REPORTED_THRESHOLD} | Correct at {REPORTED_THRESHOLD} |\n{'|---' * 8}|"
    )
    for path in args.recordings:
        name = path.name.removesuffix(".jsonl.gz")
        predictions_by_source = measure_recording(path, args.models.split(","), args.folds)
        for label_source, predictions in predictions_by_source.items():
            print(format_table_row(name, label_source, predictions), flush=True)


if __name__ == "__main__":
    main()
