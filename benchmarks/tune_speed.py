"""Time `debate-proxy tune --models` on 1,000 rows of recorded replies from 8 models.

    python -m benchmarks.tune_speed DIRECTORY

DIRECTORY is that of `benchmarks.cascade`. The rows are those of GSM8K, then of CRUXEval. The first
run calls the replay server, and the second reads the calls that the first recorded.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import yaml

from benchmarks.cascade import REFERENCE_MODEL
from benchmarks.commands import measure_command
from benchmarks.recorded_upstream import (
    build_settings,
    load_prices,
    load_rows,
    run_recorded_upstream,
    write_dataset,
)

ROW_COUNT = 1000
MODELS = (
    REFERENCE_MODEL,
    "claude-3-5-sonnet-20241022",
    "claude-3-5-haiku-20241022",
    "Mistral-Large-2",
    "gemini-1.5-pro",
    "gemini-1.5-flash",
    "gpt-4o-mini-2024-07-18",
    "Meta-Llama-3.1-70B-Instruct",
)


def measure_tune(recordings_directory: Path, directory: Path) -> None:
    source_paths = [recordings_directory / f"{name}.jsonl.gz" for name in ("gsm", "crux")]
    rows = [row for path in source_paths for row in load_rows(path)][:ROW_COUNT]
    for row in rows:
        for reply in row["replies"]:
            # The two recordings have different releases of the Gemini models.
            reply["model"] = reply["model"].removesuffix("-exp-0827")
    recording_path = directory / "recording.jsonl.gz"
    with gzip.open(recording_path, "wt", compresslevel=1, encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    write_dataset(rows, directory / "data.jsonl")
    arguments = (
        f"tune data.jsonl --models {','.join(MODELS)} --reference {REFERENCE_MODEL} "
        "--rounds 1 --no-judge --json --yes"
    )
    with run_recorded_upstream(recording_path) as upstream:
        endpoints = {"default": {"protocol": "direct", "model": REFERENCE_MODEL}}
        settings = build_settings(upstream.base_url, load_prices(source_paths[0]), endpoints)
        settings["state_dir"] = str(directory)
        (directory / "settings.yaml").write_text(yaml.safe_dump(settings))
        print("Run | Seconds | CPU seconds | Peak MB")
        for title in ("New calls", "Recorded calls"):
            measure_command(title, arguments, directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time `tune --models` on recorded replies.")
    parser.add_argument("recordings", type=Path, metavar="DIRECTORY")
    with tempfile.TemporaryDirectory(prefix="debate-tune-") as temporary_directory:
        measure_tune(parser.parse_args().recordings, Path(temporary_directory))
