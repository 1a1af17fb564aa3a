"""Measure wall time, CPU time and peak memory of CLI commands against a zero-latency upstream.

python -m benchmarks.commands [check] [ask] [eval] [tune] [--eval-rows N N] [--tune-rows N N]
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks import harness
from benchmarks.sizes import ENDPOINTS, generate_text

COMMAND_NAMES = ("check", "ask", "eval", "tune")


def measure_command(title, arguments, directory, stdin_text=""):
    """Run a command in `directory` and print its measurements, which include startup."""
    (directory / "in").write_text(stdin_text)
    command = [harness.PROXY_EXECUTABLE, *arguments.split(), "--config", "settings.yaml"]
    with (directory / "in").open() as input_file, (directory / "out").open("w") as output_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, stdin=input_file, stdout=output_file, stderr=output_file
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
    assert process.returncode == 0, (directory / "out").read_text()[-1000:]
    cpu_seconds, peak_megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{title} | {seconds:.2f} | {cpu_seconds:.2f} | {peak_megabytes:.0f}", flush=True)


def measure_ask(directory, character_counts):
    for protocol in ENDPOINTS:
        for character_count in character_counts:
            question = f"{generate_text(character_count, random.Random(1))}\nWhat is 6 times 7?"
            title = f"ask, {protocol}, {character_count:,} characters"
            measure_command(title, f"ask - --endpoint {protocol}", directory, question)


def measure_dataset_command(command, endpoint, directory, row_counts):
    """Run `command` twice per row count: first with upstream calls, then with recorded calls."""
    for row_count in row_counts:
        with (directory / "data.jsonl").open("w") as dataset_file:
            for index in range(row_count):
                row = {
                    "question": f"Box {index} has 6 rows of 7 eggs. How many eggs?",
                    "answer": 42,
                }
                print(json.dumps(row), file=dataset_file)
        calls_file = f"{command}-{endpoint}-{row_count}.sqlite"
        arguments = (
            f"{command} data.jsonl --endpoint {endpoint} --calls {calls_file} --concurrency 64"
        )
        for mode in ("new calls", "replayed"):
            measure_command(
                f"{command}, {endpoint}, {row_count:,} rows, {mode}", arguments, directory
            )


def main(args):
    with (
        tempfile.TemporaryDirectory() as directory_name,
        harness.run_upstream(dissent_rate=0.3) as upstream,
    ):
        directory = Path(directory_name)
        settings = {
            "upstreams": {"main": {"base_url": upstream.base_url}},
            "endpoints": {
                protocol: {"model": "m", **endpoint} for protocol, endpoint in ENDPOINTS.items()
            },
            "state_dir": directory_name,
        }
        (directory / "settings.yaml").write_text(yaml.safe_dump(settings))
        print("Command | Seconds | CPU seconds | Peak MB")
        if "check" in args.parts:
            measure_command("check", "check", directory)
        if "ask" in args.parts:
            measure_ask(directory, args.characters)
        if "eval" in args.parts:
            measure_dataset_command("eval", args.eval_endpoint, directory, args.eval_rows)
        if "tune" in args.parts:
            measure_dataset_command("tune", "panel", directory, args.tune_rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=COMMAND_NAMES, help=", ".join(COMMAND_NAMES))
    size_options = {"nargs": "+", "type": int, "metavar": "N"}
    parser.add_argument(
        "--characters", default=[100, 1_000_000], help="question length", **size_options
    )
    parser.add_argument("--eval-rows", default=[1000, 10_000], **size_options)
    parser.add_argument("--eval-endpoint", choices=ENDPOINTS, default="direct")
    parser.add_argument("--tune-rows", default=[30, 300], **size_options)
    # These variables would override the benchmark's store and authentication settings.
    for variable in ("REDIS_URL", "DEBATE_PROXY_KEY"):
        os.environ.pop(variable, None)
    main(parser.parse_args())
