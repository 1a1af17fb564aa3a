"""Compare expressions with math-verify in a pool of child processes.

Threads do the blocking I/O, so the pool serves any number of event loops. Load delays a comparison
but does not change its result: the queue has no timeout, and the limit is on CPU time.
"""

import asyncio
import atexit
import json
import logging
import re
import subprocess
import sys
import threading
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from graphs.answers.latex import MAX_EXPRESSION_CHARACTERS
from graphs.core.tenancy import current_tenant

_WORKER_SCRIPT = Path(__file__).with_name("worker.py")
_WORKER_COUNT = 3
_COMPARISON_CPU_SECONDS = 3.0
# Wall-clock limit for a process to start or to reply. It only detects a hung process.
_REPLY_TIMEOUT_SECONDS = 120.0
_CACHE_SIZE = 32_768
# Power towers, huge exponents and huge factorials, which would always time out.
_INTRACTABLE = re.compile(r"\^[{(]?\d+\^[{(]?\d+\^|\^[{(]?\d{6}|\d{6}!|!\)?!")
_RESULTS = {b"equal\n": True, b"different\n": False}

_logger = logging.getLogger(__name__)


class AlgebraWorker:
    """One child process. It starts on first use, and again after a timeout."""

    def __init__(self, cpu_seconds: float) -> None:
        self._cpu_seconds = cpu_seconds
        self._process: subprocess.Popen[bytes] | None = None

    def compare_expressions(self, left: str, right: str) -> bool | None:
        """Block until the result. Return None on a timeout or crash; raise OSError on no start."""
        if not self._process or self._process.poll() is not None:
            self._start_process()
        return _RESULTS.get(self._send_request(json.dumps([left, right]).encode() + b"\n"))

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _start_process(self) -> None:
        self.close()
        # -P excludes the working directory and the script's directory from sys.path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", _WORKER_SCRIPT, str(self._cpu_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # math-verify logs the text it cannot parse.
        )
        if self._send_request(b"") != b"ready\n":
            raise OSError("The math-verify process did not start")

    def _send_request(self, request: bytes) -> bytes:
        process = self._process
        if not (process and process.stdin and process.stdout):
            return b""
        kill_timer = threading.Timer(_REPLY_TIMEOUT_SECONDS, process.kill)
        kill_timer.start()
        response = b""
        with suppress(BrokenPipeError, ValueError):  # ValueError: `close` closed the pipes.
            process.stdin.write(request)
            process.stdin.flush()
            response = process.stdout.readline()
        kill_timer.cancel()
        if not response:
            self.close()
        return response


class _Comparison(NamedTuple):
    expressions: tuple[str, str]
    future: Future[bool | None]


class AlgebraPool:
    """Schedules comparisons round-robin by tenant. No tenant may occupy every worker."""

    def __init__(
        self, worker_count: int = _WORKER_COUNT, cpu_seconds: float = _COMPARISON_CPU_SECONDS
    ) -> None:
        self._workers = [AlgebraWorker(cpu_seconds) for _ in range(worker_count)]
        self._max_running_per_tenant = max(1, worker_count - 1)
        self._lock = threading.Lock()
        # A stack, so that another process starts only when comparisons overlap.
        self._idle_workers = list(self._workers)
        self._queues: dict[str, deque[_Comparison]] = {}
        self._running_counts: Counter[str] = Counter()
        self._cache: LRUCache[tuple[str, str], bool] = LRUCache(_CACHE_SIZE)

    def submit_comparison(self, tenant: str, left: str, right: str) -> Future[bool | None]:
        """Return a future of whether the expressions are equal, or of None if that is unknown."""
        comparison = _Comparison((min(left, right), max(left, right)), Future())
        with self._lock:
            if comparison.expressions in self._cache:
                comparison.future.set_result(self._cache[comparison.expressions])
            else:
                self._queues.setdefault(tenant, deque()).append(comparison)
                self._dispatch_comparisons()
        return comparison.future

    def close(self) -> None:
        with self._lock:
            queues, self._queues = self._queues, {}
        for queue in queues.values():
            for comparison in queue:
                comparison.future.cancel()
        for worker in self._workers:
            worker.close()

    def _dispatch_comparisons(self) -> None:
        """Assign queued comparisons to idle workers. The caller holds the lock."""
        while self._idle_workers and self._queues:
            tenant = min(self._queues, key=self._running_counts.__getitem__)
            if self._running_counts[tenant] >= self._max_running_per_tenant:
                return
            queue = self._queues.pop(tenant)
            comparison = queue.popleft()
            if queue:
                self._queues[tenant] = queue  # Reinsertion moves the tenant to the end.
            if comparison.future.set_running_or_notify_cancel():
                self._running_counts[tenant] += 1
                threading.Thread(
                    target=self._run_comparison,
                    args=(self._idle_workers.pop(), tenant, comparison),
                    name="algebra",
                    daemon=True,
                ).start()

    def _run_comparison(self, worker: AlgebraWorker, tenant: str, comparison: _Comparison) -> None:
        is_equal = None
        try:
            is_equal = worker.compare_expressions(*comparison.expressions)
        except OSError as error:
            _logger.warning("Could not compare two expressions: %s", error)
        finally:
            with self._lock:
                if is_equal is not None:
                    self._cache[comparison.expressions] = is_equal
                self._running_counts -= Counter([tenant])
                self._idle_workers.append(worker)
                self._dispatch_comparisons()
            comparison.future.set_result(is_equal)


_pool = AlgebraPool()
atexit.register(_pool.close)


async def compare_expressions(left: str, right: str) -> bool | None:
    """Return whether two LaTeX expressions are equal, or None if the comparison could not run."""
    for source in (left, right):
        if len(source) > MAX_EXPRESSION_CHARACTERS or _INTRACTABLE.search(source):
            return None
    return await asyncio.wrap_future(_pool.submit_comparison(current_tenant.get(), left, right))
