"""Measure the proxy's added latency, its cost under concurrent streams, and its startup time.

python -m benchmarks.latency
"""

import asyncio
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import uvloop

from benchmarks import harness
from benchmarks.harness import Request, build_chat_body, send_requests

CHAT_PATH = "/v1/chat/completions"
ENDPOINTS = {
    "judged": {"model": "m", "agents": 3, "rounds": 2, "judge": True},
    "three": {"model": "m", "agents": 3, "rounds": 3},
    "direct": {"model": "m", "protocol": "direct"},
}


@contextmanager
def run_servers(delay_seconds):
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.run_upstream(delay_seconds, dissent_rate=0.3) as upstream,
    ):
        settings = {"upstreams": {"main": {"base_url": upstream.base_url}}, "endpoints": ENDPOINTS}
        with harness.run_proxy(Path(directory), settings) as proxy:
            yield upstream, proxy


async def measure_latencies(server, model, request_count, client_count=1, **fields):
    requests = (
        Request(CHAT_PATH, build_chat_body(f"What is 6 times {time.time_ns()}?", model, **fields))
        for _ in range(request_count)
    )
    results = await send_requests([server.port], requests, client_count)
    assert all(result.is_successful for result in results)
    return [result.seconds for result in results]


def format_quartiles(seconds):
    lower_quartile, median_ms, upper_quartile = (1000 * value for value in quantiles(seconds))
    quartiles = f"quartiles {lower_quartile:.1f} and {upper_quartile:.1f}"
    return f"{median_ms:.1f} ms ({quartiles}; {len(seconds)} runs)"


async def measure_added_latency():
    with run_servers(0.02) as (upstream, proxy):
        await measure_latencies(proxy, "judged", 10)
        added_seconds = defaultdict(list)
        # Interleave the cases, because the speed of a shared machine varies over time.
        for _ in range(10):
            call_seconds = median(await measure_latencies(upstream, "m", 30))
            # The upstream sends a stream in one write, so first-token and total latency are equal.
            for model, sequential_call_count in (("judged", 3), ("direct", 1)):
                for name, stream in (("reply", False), ("first token", True)):
                    seconds = await measure_latencies(proxy, model, 30, stream=stream)
                    added_seconds[f"{name}, {model}"] += [
                        latency - sequential_call_count * call_seconds for latency in seconds
                    ]
        for case, seconds in added_seconds.items():
            print(f"Added to the {case}: {format_quartiles(seconds)}")
    with run_servers(0.5) as (_, proxy):
        seconds = await measure_latencies(proxy, "three", 5)
        print(f"3 rounds at 500 ms a call: {format_quartiles(seconds)}")


async def measure_concurrent_streams(client_count=2000):
    with run_servers(2) as (_, proxy):
        load_task = asyncio.create_task(
            measure_latencies(proxy, "judged", client_count, client_count, stream=True)
        )
        peak_bytes = 0
        while not load_task.done():
            peak_bytes = max(peak_bytes, proxy.get_memory_bytes())
            await asyncio.wait([load_task], timeout=0.2)
        latency = format_quartiles(load_task.result())
        print(f"{client_count} streams at 2 s a call: {latency}, {peak_bytes / 1e6:.0f} MB")


def measure_startup():
    def measure_seconds(action):
        start_time = time.perf_counter()
        return action() - start_time

    def show_help():
        subprocess.run([harness.PROXY_EXECUTABLE, "--help"], check=True, capture_output=True)
        return time.perf_counter()

    def start_proxy():
        settings = {
            "upstreams": {
                "main": {"base_url": f"http://{harness.HOST}:{harness.find_free_port()}/v1"}
            }
        }
        with (
            tempfile.TemporaryDirectory() as directory,
            harness.run_proxy(Path(directory), settings),
        ):
            return time.perf_counter()

    print(f"--help: {format_quartiles([measure_seconds(show_help) for _ in range(5)])}")
    print(f"Ready: {format_quartiles([measure_seconds(start_proxy) for _ in range(5)])}")


if __name__ == "__main__":
    measure_startup()
    uvloop.run(measure_added_latency())
    uvloop.run(measure_concurrent_streams())
