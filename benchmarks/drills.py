"""Failure drills with real processes and a real Redis, all on loopback.

python -m benchmarks.drills [NAME]... [--scale FRACTION]

Each drill prints one line of JSON. The exit status is 1 if any missed its target.
"""

import argparse
import asyncio
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import orjson
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.harness import (
    Request,
    RequestResult,
    Server,
    build_chat_body,
    fetch_body,
    fetch_upstream_counts,
    send_requests,
)
from graphs.core.intervals import compute_wilson_interval

Report = dict[str, Any]

CHAT_PATH = "/v1/chat/completions"
AUTH_HEADERS = {"authorization": "Bearer drill"}
MIB = 2**20
DRILL_TIMEOUT_SECONDS = 3600


class DrillEnvironment:
    """The subprocesses and temporary directory of one drill, released when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self.enter_context = stack.enter_context
        self.directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="debate-drill-"))
        )

    def start_proxy(
        self, upstream: Server, redis: Server | None = None, **overrides: Any
    ) -> Server:
        limits = {"requests_per_minute": 10**7, "tokens_per_day": 10**12}
        settings = {
            "upstreams": {
                "main": {"base_url": upstream.base_url},
                "retried": {"base_url": upstream.base_url, "retries": 4},
            },
            "redis_url": redis and f"redis://{harness.HOST}:{redis.port}",
            "keys": {"drill": {"key": "drill", **limits}},
            "endpoints": {
                "default": {"agents": 3, "rounds": 2},
                "plain": {"protocol": "direct", "model": "m"},
                "plain-4-retries": {"protocol": "direct", "model": "m", "upstream": "retried"},
            },
        }
        return self.enter_context(harness.run_proxy(self.directory, {**settings, **overrides}))


def build_request(
    index: int, disconnect_after_seconds: float | None = None, **fields: Any
) -> Request:
    return Request(
        CHAT_PATH,
        build_chat_body(f"What is 6 times 7? ({index})", **fields),
        AUTH_HEADERS,
        disconnect_after_seconds,
    )


def generate_debate_requests(should_continue: Callable[[], bool]) -> Iterator[Request]:
    """Yield cacheable requests, which exercise quotas, the cache, leases and transcripts."""
    indices = takewhile(lambda _: should_continue(), count())
    return (build_request(index, temperature=0, stream=index % 2 == 0) for index in indices)


async def fetch_metric(proxy: Server, name: str) -> float:
    families = text_string_to_metric_families((await fetch_body(proxy.port, "/metrics")).decode())
    return sum(
        sample.value for family in families for sample in family.samples if sample.name == name
    )


def summarize_results(results: list[RequestResult]) -> Report:
    seconds = [result.seconds for result in results]
    return {
        "requests": len(results),
        "failed": sum(not result.is_successful for result in results),
        "median_seconds": round(statistics.median(seconds), 3),
        "longest_seconds": round(max(seconds), 3),
    }


async def run_flaky_drill(environment: DrillEnvironment, scale: float) -> Report:
    """Measure the success rate when 20% of calls get a 429, 500, 503 or dropped connection."""
    upstream = environment.enter_context(harness.run_upstream(failure_rate=0.2))
    proxy = environment.start_proxy(upstream, environment.enter_context(harness.run_redis()))
    request_count = round(10_000 * scale)
    report: Report = {}
    for model in ("m", "plain", "plain-4-retries"):
        requests = (
            build_request(index, model=model, stream=index % 2 == 0)
            for index in range(request_count)
        )
        results = await send_requests([proxy.port], requests, 200)
        success_count = sum(result.is_successful for result in results)
        report["panel" if model == "m" else model] = {
            "requests": request_count,
            "answered": success_count,
            "interval": [
                round(bound, 5) for bound in compute_wilson_interval(success_count, request_count)
            ],
            "degraded": sum(b'"degraded":true' in result.body for result in results),
            "statuses": Counter(str(result.status) for result in results),
            "longest_seconds": summarize_results(results)["longest_seconds"],
        }
    is_target_met = report["panel"]["answered"] >= 0.999 * request_count
    return {**report, "upstream": await fetch_upstream_counts(upstream.port), "met": is_target_met}


async def run_outage_drill(environment: DrillEnvironment, scale: float) -> Report:
    """Suspend, resume, kill and restart Redis while two replicas serve requests."""
    upstream = environment.enter_context(harness.run_upstream(delay_seconds=0.1))
    redis = environment.enter_context(harness.run_redis())
    replicas = [environment.start_proxy(upstream, redis) for _ in range(2)]
    ports = [proxy.port for proxy in replicas]
    await send_requests(ports, (build_request(index) for index in range(8)), 2)
    steps: dict[str, Callable[[], Any]] = {
        "healthy": lambda: None,
        "suspended": lambda: redis.process.send_signal(signal.SIGSTOP),
        "resumed": lambda: redis.process.send_signal(signal.SIGCONT),
        "killed": redis.process.kill,
        "restarted": lambda: environment.enter_context(harness.run_redis(redis.port)),
    }
    phases: dict[str, list[RequestResult]] = {}
    states: dict[str, Report] = {}

    def record_result(result: RequestResult) -> None:
        next(reversed(phases.values())).append(result)

    load_task = asyncio.create_task(
        send_requests(
            ports,
            generate_debate_requests(lambda: len(states) < len(steps)),
            10,
            on_result=record_result,
        )
    )
    for name, step in steps.items():
        phases[name] = []
        await asyncio.to_thread(step)
        await asyncio.sleep(max(3, 8 * scale))
        states[name] = {
            "redis_up": [await fetch_metric(proxy, "debate_redis_up") for proxy in replicas],
            "ready": all([b'"ready"' in await fetch_body(port, "/readyz") for port in ports]),
        }
    await load_task
    report = {name: {**summarize_results(phases[name]), **states[name]} for name in steps}
    is_available = all(phase["ready"] and not phase["failed"] for phase in report.values())
    return {**report, "met": is_available and report["restarted"]["redis_up"] == [1, 1]}


async def run_sigterm_drill(environment: DrillEnvironment, scale: float) -> Report:
    """Send SIGTERM to one of two replicas under load. Only refused connections fail over."""
    upstream = environment.enter_context(harness.run_upstream(delay_seconds=0.25))
    redis = environment.enter_context(harness.run_redis())
    stopped_replica, surviving_replica = (
        environment.start_proxy(upstream, redis) for _ in range(2)
    )
    ports, done = [stopped_replica.port, surviving_replica.port], asyncio.Event()
    load_task = asyncio.create_task(
        send_requests(ports, generate_debate_requests(lambda: not done.is_set()), 40)
    )
    await asyncio.sleep(max(2, 6 * scale))
    # The clients are synchronized, so the in-flight count can be 0. Wait until it reaches 10.
    while (debate_count := await fetch_metric(stopped_replica, "debate_in_flight")) < 10:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    stopped_replica.process.terminate()
    signal_time = time.monotonic()
    exit_status = await asyncio.to_thread(stopped_replica.process.wait, 120)
    drain_report = {
        "running": debate_count,
        "drain_seconds": round(time.monotonic() - signal_time, 1),
        "exit": exit_status,
    }
    await asyncio.sleep(2)
    done.set()
    report = summarize_results(await load_task)
    return {**report, **drain_report, "met": not report["failed"] and exit_status == 0}


async def run_identical_drill(environment: DrillEnvironment, scale: float) -> Report:
    """Send bursts of 100 identical requests to two replicas; expect one debate (6 calls) each."""
    upstream = environment.enter_context(harness.run_upstream(delay_seconds=0.25))
    redis = environment.enter_context(harness.run_redis())
    ports = [environment.start_proxy(upstream, redis).port for _ in range(2)]
    call_counts, failure_count = [0], 0
    for burst in range(max(1, round(20 * scale))):
        requests = (
            build_request(burst, temperature=0, stream=index % 3 == 0) for index in range(100)
        )
        failure_count += summarize_results(await send_requests(ports, requests, 100))["failed"]
        call_counts.append((await fetch_upstream_counts(upstream.port))["calls"] - sum(call_counts))
    calls_per_burst = call_counts[1:]
    return {
        "calls_per_burst": calls_per_burst,
        "failed": failure_count,
        "met": set(calls_per_burst) == {6} and not failure_count,
    }


def generate_mixed_requests(request_count: int) -> Iterator[Request]:
    weighted_factories: list[tuple[int, Callable[[int], Request]]] = [
        (30, lambda i: build_request(i % 50, temperature=0, stream=i % 3 == 0)),
        (35, lambda i: build_request(i, model="plain", stream=i % 2 == 0)),
        (12, lambda i: build_request(i, temperature=0, stream=i % 2 == 0)),
        (4, lambda i: build_request(i, disconnect_after_seconds=0.02, stream=i % 2 == 0)),
        (
            4,
            lambda i: build_request(
                i, disconnect_after_seconds=0.02, model="plain", stream=i % 2 == 0
            ),
        ),
        (3, lambda i: build_request(i, model=harness.FAILING_MODEL, stream=i % 2 == 0)),
        (4, lambda i: Request(CHAT_PATH, {"model": f"m{i}", "messages": i}, AUTH_HEADERS)),
        (4, lambda i: Request(CHAT_PATH, build_chat_body("?"), {"authorization": f"Bearer {i}"})),
        (4, lambda i: Request(f"/v1/debates/deb_{i}", None, AUTH_HEADERS)),
    ]
    weights, factories = zip(*weighted_factories, strict=True)
    rng = random.Random(0)
    return (rng.choices(factories, weights)[0](index) for index in range(request_count))


async def run_memory_drill(
    environment: DrillEnvironment, scale: float, with_redis: bool = False
) -> Report:
    """Sample one process's memory under mixed traffic, including disconnects and errors."""
    upstream = environment.enter_context(
        harness.run_upstream(delay_seconds=0.03, failure_rate=0.05, dissent_rate=0.2)
    )
    redis = environment.enter_context(harness.run_redis()) if with_redis else None
    # An 8 MiB store fills early, so memory growth in the second half indicates a leak.
    proxy = environment.start_proxy(upstream, redis, limits={"memory_store_bytes": 8 * MIB})
    request_count = round(100_000 * scale)
    statuses: Counter[str] = Counter()
    memory_samples = []

    def record_result(result: RequestResult) -> None:
        statuses[str(result.status)] += 1
        if statuses.total() % (request_count // 10) == 0:
            memory_samples.append(round(proxy.get_memory_bytes() / MIB, 1))

    await send_requests(
        [proxy.port], generate_mixed_requests(request_count), 64, on_result=record_result
    )
    await asyncio.sleep(1)
    running_debate_count = await fetch_metric(proxy, "debate_in_flight")
    error_count = sum(
        log_path.read_bytes().count(b'"level":"error"')
        for log_path in environment.directory.glob("*.log")
    )
    is_target_met = (
        max(memory_samples[4:]) <= 1.05 * memory_samples[4]
        and not running_debate_count
        and not error_count
    )
    measurements = {
        "mib_by_tenth": memory_samples,
        "left_running": running_debate_count,
        "errors_logged": error_count,
    }
    return {**measurements, "statuses": statuses, "met": is_target_met}


DRILLS: dict[str, Callable[[DrillEnvironment, float], Awaitable[Report]]] = {
    "flaky": run_flaky_drill,
    "outage": run_outage_drill,
    "sigterm": run_sigterm_drill,
    "identical": run_identical_drill,
    "memory": run_memory_drill,
    "memory-redis": lambda environment, scale: run_memory_drill(
        environment, scale, with_redis=True
    ),
}


async def run_drill(name: str, scale: float) -> bool:
    with ExitStack() as stack:
        report = await asyncio.wait_for(
            DRILLS[name](DrillEnvironment(stack), scale), DRILL_TIMEOUT_SECONDS
        )
    print(orjson.dumps({"drill": name, **report}).decode(), flush=True)
    return bool(report["met"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Failure drills on loopback.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(DRILLS))
    parser.add_argument("--scale", type=float, default=1, help="fraction of the full load")
    args = parser.parse_args()
    if not 0.001 <= args.scale <= 1 or set(args.names) - set(DRILLS):
        parser.error(f"NAME must be one of {', '.join(DRILLS)}; --scale must be from 0.001 to 1")
    is_target_met = [uvloop.run(run_drill(name, args.scale)) for name in args.names or DRILLS]
    sys.exit(0 if all(is_target_met) else 1)
