"""Compare throughput with LiteLLM and optillm. Requires Linux and at least two cores.

    python -m benchmarks.speed [--litellm VENV] [--optillm VENV]

Each proxy has one core. The load generator, a zero-latency upstream and Redis share the other.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import harness, peers
from benchmarks.harness import Request, build_chat_body, send_requests

CHAT_PATH = "/v1/chat/completions"
CONNECTION_COUNT = 16
ENDPOINTS = {
    "debate": {"model": "m", "agents": 3, "rounds": 2, "judge": True},
    "relay": {"model": "m", "protocol": "direct"},
}
_request_counter = count()


def make_unique_request_factory(model, headers=None):
    return lambda: Request(
        CHAT_PATH,
        build_chat_body(f"What is 6 times {next(_request_counter)}?", model),
        headers or {},
    )


def make_repeated_request_factory(model, headers=None):
    request = Request(
        CHAT_PATH, build_chat_body("What is 6 times 7?", model, temperature=0), headers or {}
    )
    return lambda: request


async def measure_throughput(server, make_request, seconds):
    """Return requests per second and the server's CPU milliseconds per request."""
    start_time, start_cpu_seconds = time.perf_counter(), server.get_cpu_seconds()
    iterations = takewhile(lambda _: time.perf_counter() < start_time + seconds, count())
    results = await send_requests(
        [server.port], (make_request() for _ in iterations), CONNECTION_COUNT
    )
    elapsed = time.perf_counter() - start_time
    failed_results = [result for result in results if not result.is_successful]
    assert not failed_results, (
        f"{len(failed_results)} failed: {failed_results[0].status} {failed_results[0].body[:300]}"
    )
    return len(results) / elapsed, 1000 * (server.get_cpu_seconds() - start_cpu_seconds) / len(
        results
    )


def generate_server_cases(args, directory, upstream, redis):
    """Yield (server context manager, request factories by case name) pairs."""
    settings = {"upstreams": {"main": {"base_url": upstream.base_url}}, "endpoints": ENDPOINTS}
    redis_settings = {**settings, "redis_url": f"redis://{harness.HOST}:{redis.port}"}
    if args.litellm:
        auth_headers = {"authorization": f"Bearer {peers.LITELLM_KEY}"}
        yield (
            peers.run_litellm(args.litellm, directory, upstream, None),
            {"LiteLLM, relay": make_unique_request_factory("m", auth_headers)},
        )
        yield (
            peers.run_litellm(args.litellm, directory, upstream, redis),
            {"LiteLLM, Redis hit": make_repeated_request_factory("m", auth_headers)},
        )
    if args.optillm:
        cases = {
            "optillm, moa": make_unique_request_factory("moa-m"),
            "optillm, relay": make_unique_request_factory("none-m"),
        }
        yield peers.run_optillm(args.optillm, directory, upstream), cases
    cases = {
        "debate, 7 calls": make_unique_request_factory("debate"),
        "direct": make_unique_request_factory("relay"),
    }
    yield (
        harness.run_proxy(directory, settings),
        {**cases, "in-process hit": make_repeated_request_factory("debate")},
    )
    yield (
        harness.run_proxy(directory, redis_settings),
        {"Redis hit": make_repeated_request_factory("debate")},
    )


async def main(args):
    proxy_core, other_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {other_core})
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream = stack.enter_context(harness.run_upstream(dissent_rate=0.3))
        redis = stack.enter_context(harness.run_redis())
        baseline_rate = None
        print("Case | Requests per second (range) | CPU ms per request | Ratio to LiteLLM relay")
        for server_context, cases in generate_server_cases(args, directory, upstream, redis):
            os.sched_setaffinity(0, {proxy_core})
            with server_context as server:
                os.sched_setaffinity(0, {other_core})
                for name, make_request in cases.items():
                    await measure_throughput(server, make_request, min(args.seconds, 2))
                    runs = [
                        await measure_throughput(server, make_request, args.seconds)
                        for _ in range(3)
                    ]
                    min_rate, median_rate, max_rate = sorted(run[0] for run in runs)
                    baseline_rate = median_rate if name == "LiteLLM, relay" else baseline_rate
                    speedup = f"{median_rate / baseline_rate:.1f}" if baseline_rate else ""
                    cpu_ms = median(run[1] for run in runs)
                    throughput = f"{median_rate:,.0f} ({min_rate:,.0f} to {max_rate:,.0f})"
                    print(f"{name} | {throughput} | {cpu_ms:.3f} | {speedup}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", type=Path, metavar="VENV")
    parser.add_argument("--optillm", type=Path, metavar="VENV")
    parser.add_argument("--seconds", type=float, default=5, help="duration of each of three runs")
    uvloop.run(main(parser.parse_args()))
