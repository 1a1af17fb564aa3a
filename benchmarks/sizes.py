"""Measure each protocol and API at two input sizes, and concurrent health check latency.

python -m benchmarks.sizes [PROTOCOL ...]
"""

import argparse
import asyncio
import base64
import random
import tempfile
from itertools import count, takewhile
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import harness
from benchmarks.harness import Request, build_chat_body, send_requests

POSITIONS = {"positions": ["42", "41"]}
ENDPOINTS = {
    "direct": {"protocol": "direct"},
    "panel": {"judge": True, "max_agents": 16},
    "adaptive": {"protocol": "adaptive", "agents": 9},
    "adversarial": {"protocol": "adversarial", **POSITIONS},
    "consultancy": {"protocol": "consultancy", **POSITIONS},
    "prover_estimator": {"protocol": "prover_estimator", **POSITIONS},
    "constitution": {"protocol": "constitution"},
}
WORDS = [
    "river",
    "ledger",
    "the",
    "of",
    "carried",
    "12",
    "quietly",
    "Ann's",
    "total",
    "was",
    "end.",
]


def generate_text(character_count, rng):
    return " ".join(rng.choices(WORDS, k=character_count // 6))


def build_conversation(scale):
    rng = random.Random(1)
    roles = ["user", "assistant"] * (50 * scale)
    return [
        *({"role": role, "content": generate_text(1000, rng)} for role in roles),
        {"role": "user", "content": "And 6 times 7?"},
    ]


def build_image_messages(scale, for_responses):
    url = f"data:image/png;base64,{base64.b64encode(random.Random(1).randbytes(750_000)).decode()}"
    part = (
        {"type": "input_image", "image_url": url}
        if for_responses
        else {"type": "image_url", "image_url": {"url": url}}
    )
    return [{"role": "user", "content": [part] * scale}]


def generate_inputs(protocol, for_responses):
    """Yield (name, builder) pairs; a builder maps a scale of 1 or 10 to (messages, fields)."""
    question = build_chat_body("What is 6 times 7?")["messages"]
    yield "0.1 and 1 MB conversation", lambda scale: (build_conversation(scale), {})
    yield "1 and 10 MB of images", lambda scale: (build_image_messages(scale, for_responses), {})
    yield (
        "10,000 and 100,000-token replies",
        lambda scale: (question, {"model": f"words-{10_000 * scale}"}),
    )
    if protocol == "panel":
        panel_sizes = {1: {"agents": 4, "rounds": 2}, 10: {"agents": 16, "rounds": 5}}
        yield "4 x 2 and 16 x 5", lambda scale: (question, {"debate": panel_sizes[scale]})


async def measure_request(proxy, request):
    """Return the median latency of three requests and the maximum health check latency, in ms."""
    load_task = asyncio.create_task(send_requests([proxy.port], [request] * 3, 1))
    probes = (Request("/healthz") for _ in takewhile(lambda _: not load_task.done(), count()))
    probe_results = []
    for probe in probes:
        probe_results += await send_requests([proxy.port], [probe], 1)
        await asyncio.sleep(0.005)
    results = load_task.result()
    assert all(result.is_successful for result in results), results[0].body[:300]
    return 1000 * median(result.seconds for result in results), 1000 * max(
        result.seconds for result in probe_results
    )


async def main(protocols):
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.run_upstream(dissent_rate=0.3) as upstream,
    ):
        endpoints = {name: {"cache": "never", **endpoint} for name, endpoint in ENDPOINTS.items()}
        settings = {"upstreams": {"main": {"base_url": upstream.base_url}}, "endpoints": endpoints}
        with harness.run_proxy(Path(directory), settings) as proxy:
            print("Protocol | API | Input | Small ms | Large ms | Max health check, ms")
            for protocol in protocols:
                for path, field in (("chat/completions", "messages"), ("responses", "input")):
                    for name, build_input in generate_inputs(protocol, field == "input"):
                        for stream in (False, True):
                            measurements = []
                            for messages, fields in map(build_input, (1, 10)):
                                body = {"model": "m", field: messages, "stream": stream, **fields}
                                request = Request(f"/e/{protocol}/v1/{path}", body)
                                measurements.append(await measure_request(proxy, request))
                            (small_ms, _), (large_ms, max_probe_ms) = measurements
                            api = path + " streamed" * stream
                            row = (
                                protocol,
                                api,
                                name,
                                *map(round, (small_ms, large_ms, max_probe_ms)),
                            )
                            print(*row, sep=" | ", flush=True)
            print(f"Memory at the end: {proxy.get_memory_bytes() / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", default=list(ENDPOINTS))
    uvloop.run(main(parser.parse_args().protocols))
