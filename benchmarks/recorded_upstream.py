"""An OpenAI-compatible server on loopback that replays recorded replies by model and messages.

    python -m benchmarks.recorded_upstream RECORDING... [--port N] [--write DIRECTORY]

Each recording is gzipped JSON Lines with `messages`, `answer` and
`replies: [{model, content, correct}]`. Usage is estimated at four characters per token. A request
with any other model or messages, such as a revision or a judge's prompt, gets a 400.
`GET /counts` returns the calls per model and the number of unrecorded requests.

With `--write`, the directory gets `settings.yaml` for this server, and for each recording
`NAME.jsonl` and `NAME-unlabeled.jsonl`. Prices come from `prices.json` beside the first recording.
"""

import argparse
import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import orjson
import yaml
from aiohttp import web

from benchmarks import harness

Json = dict[str, Any]

CHARACTERS_PER_TOKEN = 4


def load_rows(recording_path: Path) -> list[Json]:
    with gzip.open(recording_path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def load_prices(recording_path: Path) -> dict[str, dict[str, float]]:
    """Return US dollars per million tokens by model, from `prices.json` beside the recording."""
    prices: dict[str, dict[str, float]] = json.loads(
        recording_path.with_name("prices.json").read_bytes()
    )
    return prices


def estimate_usage(messages: Sequence[Json], content: str) -> dict[str, int]:
    prompt_length = sum(len(message["content"]) for message in messages)
    prompt_tokens = ceil(prompt_length / CHARACTERS_PER_TOKEN)
    completion_tokens = ceil(len(content) / CHARACTERS_PER_TOKEN)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def write_dataset(rows: Iterable[Json], path: Path, *, include_labels: bool = True) -> None:
    """Write `rows` as a data file for `eval`, `tune` and `calibrate`."""
    columns = ("messages", "answer") if include_labels else ("messages",)
    lines = (orjson.dumps({column: row[column] for column in columns}) + b"\n" for row in rows)
    path.write_bytes(b"".join(lines))


def build_settings(base_url: str, prices: Json, endpoints: Json | None = None) -> Json:
    """Return proxy settings whose only upstream is the replay server at `base_url`."""
    return {
        "upstreams": {"recorded": {"base_url": base_url, "api_key": "unused", "retries": 0}},
        "prices": prices,
        **({"endpoints": endpoints} if endpoints else {}),
    }


def _build_key(model: object, messages: object) -> bytes:
    return orjson.dumps([model, messages], option=orjson.OPT_SORT_KEYS)


def _build_response(body: Json, content: str) -> web.Response:
    metadata = {"id": "chatcmpl-recorded", "created": 1, "model": body["model"]}
    usage = estimate_usage(body["messages"], content)
    message = {"role": "assistant", "content": content}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        completion = {**metadata, "object": "chat.completion", "choices": [choice], "usage": usage}
        return web.Response(body=orjson.dumps(completion), content_type="application/json")
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage},
    ]
    events = b"".join(
        b"data: %b\n\n" % orjson.dumps({**metadata, "object": "chat.completion.chunk", **chunk})
        for chunk in chunks
    )
    return web.Response(body=events + b"data: [DONE]\n\n", content_type="text/event-stream")


def create_app(rows: Iterable[Json]) -> web.Application:
    contents = {
        _build_key(reply["model"], row["messages"]): reply["content"]
        for row in rows
        for reply in row["replies"]
    }
    counts: Counter[str] = Counter(unrecorded=0)

    async def create_completion(request: web.Request) -> web.Response:
        body = orjson.loads(await request.read())
        model = body.get("model")
        content = contents.get(_build_key(model, body.get("messages")))
        if content is None:
            counts["unrecorded"] += 1
            error = {
                "message": f"Model {model!r} has no recorded reply for these messages.",
                "type": "invalid_request_error",
                "code": "not_recorded",
            }
            return web.json_response({"error": error}, status=400)
        counts[model] += 1
        return _build_response(body, content)

    async def get_counts(request: web.Request) -> web.Response:
        return web.json_response(counts)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", create_completion)
    app.router.add_get("/counts", get_counts)
    return app


@contextmanager
def run_recorded_upstream(*recording_paths: Path) -> Iterator[harness.Server]:
    """Run the replay server in a subprocess. The working directory must be the repository root."""
    port = harness.find_free_port()
    command = [sys.executable, "-m", "benchmarks.recorded_upstream", f"--port={port}"]
    with harness.run_server([*command, *map(str, recording_paths)], port) as server:
        yield server


def main() -> None:
    parser = argparse.ArgumentParser(description="Replay recorded replies on loopback.")
    parser.add_argument("recordings", nargs="+", type=Path, metavar="RECORDING")
    parser.add_argument("--port", type=int, help="default: a free port")
    parser.add_argument("--write", type=Path, metavar="DIRECTORY", help="write data and settings")
    args = parser.parse_args()
    port = args.port or harness.find_free_port()
    base_url = f"http://{harness.HOST}:{port}/v1"
    rows_by_path = {path: load_rows(path) for path in args.recordings}
    if args.write:
        args.write.mkdir(parents=True, exist_ok=True)
        settings = build_settings(base_url, load_prices(args.recordings[0]))
        (args.write / "settings.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        for path, rows in rows_by_path.items():
            name = path.name.removesuffix(".jsonl.gz")
            write_dataset(rows, args.write / f"{name}.jsonl")
            write_dataset(rows, args.write / f"{name}-unlabeled.jsonl", include_labels=False)
    app = create_app(row for rows in rows_by_path.values() for row in rows)
    print(f"Replaying at {base_url}", flush=True)
    web.run_app(app, host=harness.HOST, port=port, print=None, access_log=None, backlog=4096)


if __name__ == "__main__":
    main()
