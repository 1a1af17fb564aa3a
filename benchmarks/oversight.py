"""Measure oversight protocols on large inputs: CPU time, and a concurrent small debate's latency.

python -m benchmarks.oversight [PROTOCOL ...]
"""

import argparse
import asyncio
import random
import tempfile
from pathlib import Path

import orjson
import uvloop

from benchmarks import harness
from benchmarks.harness import Request, build_chat_body, send_requests
from benchmarks.response_templates import FILLERS
from benchmarks.sizes import POSITIONS, build_conversation, build_image_messages, generate_text

ENDPOINTS = {
    **{
        protocol: {"protocol": protocol, "max_rounds": 16, **POSITIONS}
        for protocol in ("adversarial", "consultancy", "prover_estimator")
    },
    "judge_only": {"protocol": "judge_only", **POSITIONS},
    "constitution": {"protocol": "constitution"},
}
QUESTION = "What is 6 times 7?"
SMALL_REQUEST_BODY = build_chat_body(QUESTION, debate={"source": "Ann kept the ledger."})
# Minimum measurement duration; process CPU time has a resolution of 10 ms.
MIN_CPU_SECONDS = 0.3


def generate_inputs(protocol):
    """Yield (name, builder) pairs; a builder maps a scale of 1 or 10 to request fields."""
    rng = random.Random(1)
    for kind in FILLERS:
        yield (
            f"Replies of 100,000 {kind}",
            lambda scale, kind=kind: {"model": f"{kind}-{10_000 * scale}"},
        )
    yield "1 MB source", lambda scale: {"debate": {"source": generate_text(100_000 * scale, rng)}}
    yield "1 MB conversation", lambda scale: {"messages": build_conversation(scale)}
    yield (
        "10 MB of images",
        lambda scale: {"messages": build_image_messages(scale, for_responses=False)},
    )
    if "max_rounds" in ENDPOINTS[protocol]:
        yield "16 rounds", lambda scale: {"debate": {"rounds": 2 if scale == 1 else 16}}


async def run_debate(proxy, request):
    (result,) = await send_requests([proxy.port], [request], 1)
    assert result.is_successful, result.body[:300]
    assert not orjson.loads(result.body)["debate"]["degraded"], "debate.degraded is true"
    return result.seconds


async def measure_cpu_milliseconds(proxy, request):
    await run_debate(proxy, request)
    start_cpu_seconds, debate_count = proxy.get_cpu_seconds(), 0
    while (cpu_seconds := proxy.get_cpu_seconds() - start_cpu_seconds) < MIN_CPU_SECONDS:
        await run_debate(proxy, request)
        debate_count += 1
    return 1000 * cpu_seconds / debate_count


async def measure_max_concurrent_latency(proxy, large_request, small_request):
    """Return the maximum latency of `small_request` while `large_request` runs, in ms."""
    large_task, latencies = asyncio.create_task(run_debate(proxy, large_request)), []
    while not large_task.done():
        latencies.append(await run_debate(proxy, small_request))
    await large_task
    return 1000 * max(latencies)


async def measure_protocol(proxy, protocol):
    path = f"/e/{protocol}/v1/chat/completions"
    small_request = Request(path, SMALL_REQUEST_BODY)
    print(f"{protocol} | Small | | {await measure_cpu_milliseconds(proxy, small_request):.1f} |")
    for name, build_fields in generate_inputs(protocol):
        reduced_request, full_request = (
            Request(path, {**build_chat_body(QUESTION), **build_fields(scale)}) for scale in (1, 10)
        )
        measurements = [
            await measure_cpu_milliseconds(proxy, request)
            for request in (reduced_request, full_request)
        ]
        measurements.append(
            await measure_max_concurrent_latency(proxy, full_request, small_request)
        )
        print(protocol, name, *map(round, measurements), sep=" | ", flush=True)


async def main(protocols):
    print("Protocol | Input | CPU ms at 10% size | CPU ms | Concurrent small debate, max ms")
    with tempfile.TemporaryDirectory() as directory, harness.run_upstream() as upstream:
        endpoints = {name: {"cache": "never", **endpoint} for name, endpoint in ENDPOINTS.items()}
        settings = {"upstreams": {"main": {"base_url": upstream.base_url}}, "endpoints": endpoints}
        with harness.run_proxy(Path(directory), settings) as proxy:
            for protocol in protocols:
                await measure_protocol(proxy, protocol)
            print(f"Memory at the end: {proxy.get_memory_bytes() / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", default=list(ENDPOINTS))
    uvloop.run(main(parser.parse_args().protocols))
