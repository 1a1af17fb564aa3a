"""Shared benchmark code: a scripted upstream, a load generator and subprocesses on loopback.

The upstream and the load generator use httptools directly to minimize their own CPU time.
`python -m benchmarks.harness PORT` runs the upstream alone.
"""

import argparse
import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import httptools
import orjson
import psutil
import uvloop
import yaml

from benchmarks.response_templates import build_padding, select_response_template

HOST = "127.0.0.1"
PROXY_EXECUTABLE = str(Path(sys.executable).with_name("debate-proxy"))
# The upstream fails every call for this model.
FAILING_MODEL = "broken"
# Values of `RequestResult.status` for requests that received no complete response.
CONNECTION_REFUSED, CONNECTION_ABORTED, CLIENT_DISCONNECTED = -1, -2, -3

_USAGE = {"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 28}
_RESPONSE_METADATA = {"id": "chatcmpl-1", "created": 1, "model": "m"}


# The scripted upstream


def _encode_http_response(
    status: int, body: bytes, content_type: bytes = b"application/json"
) -> bytes:
    header_template = b"HTTP/1.1 %d X\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"
    return header_template % (status, content_type, len(body)) + body


def _encode_completion(text: str) -> bytes:
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    body = {**_RESPONSE_METADATA, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    return _encode_http_response(200, orjson.dumps(body))


def _encode_stream(text: str) -> bytes:
    deltas = [{"role": "assistant"}, *({"content": f"{word} "} for word in text.split())]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": _USAGE}]
    metadata = {**_RESPONSE_METADATA, "object": "chat.completion.chunk"}
    events = b"".join(b"data: %b\n\n" % orjson.dumps({**metadata, **chunk}) for chunk in chunks)
    return _encode_http_response(200, events + b"data: [DONE]\n\n", b"text/event-stream")


@cache
def _render_response(template: str, model: str, max_tokens: int, stream: bool) -> bytes:
    text = template.format(build_padding(model, max_tokens)).strip()
    return _encode_stream(text) if stream else _encode_completion(text)


class ScriptedUpstream:
    """Builds a completion or a random failure for each request, and counts calls and failures."""

    def __init__(
        self, delay_seconds: float, failure_rate: float, dissent_rate: float, seed: int
    ) -> None:
        self.delay_seconds, self.failure_rate, self.dissent_rate = (
            delay_seconds,
            failure_rate,
            dissent_rate,
        )
        self.counts: Counter[str] = Counter(calls=0, failed=0)
        self._random = random.Random(seed)
        error = orjson.dumps({"error": {"message": "Scripted failure.", "type": "server_error"}})
        # None drops the connection.
        self._failure_responses = [
            *(_encode_http_response(status, error) for status in (429, 500, 503)),
            None,
        ]

    def build_response(self, body: bytes) -> bytes | None:
        request = orjson.loads(body)
        self.counts["calls"] += 1
        if request.get("model") == FAILING_MODEL or self._random.random() < self.failure_rate:
            self.counts["failed"] += 1
            return self._random.choice(self._failure_responses)
        template = select_response_template(request, self._random.random() < self.dissent_rate)
        max_tokens = request.get("max_completion_tokens", 0)
        return _render_response(
            template, request.get("model", ""), max_tokens, bool(request.get("stream"))
        )


class _UpstreamConnection(asyncio.Protocol):
    def __init__(self, script: ScriptedUpstream) -> None:
        self._script = script
        self._body_chunks: list[bytes] = []
        self.on_body = self._body_chunks.append
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        body, script = b"".join(self._body_chunks), self._script
        self._body_chunks.clear()
        if not body:
            self._send_response(_encode_http_response(200, orjson.dumps(script.counts)))
        elif script.delay_seconds:
            asyncio.get_running_loop().call_later(
                script.delay_seconds, self._send_response, script.build_response(body)
            )
        else:
            self._send_response(script.build_response(body))

    def _send_response(self, response: bytes | None) -> None:
        if response is None:
            self._transport.abort()
        elif not self._transport.is_closing():
            self._transport.write(response)


async def _serve_upstream(port: int, script: ScriptedUpstream) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _UpstreamConnection(script), HOST, port, backlog=4096)
    await server.serve_forever()


# The load generator


@dataclass(frozen=True, slots=True)
class Request:
    """An HTTP request: POST, or GET if `body` is None."""

    path: str
    body: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    disconnect_after_seconds: float | None = None

    def to_bytes(self) -> bytes:
        content = b"" if self.body is None else orjson.dumps(self.body)
        headers = {"host": HOST, "content-type": "application/json", **self.headers}
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request_line = f"{'GET' if self.body is None else 'POST'} {self.path} HTTP/1.1\r\n"
        return (
            f"{request_line}{header_lines}content-length: {len(content)}\r\n\r\n".encode() + content
        )


def build_chat_body(question: str, model: str = "m", **fields: Any) -> dict[str, Any]:
    return {"model": model, "messages": [{"role": "user", "content": question}], **fields}


@dataclass(slots=True)
class RequestResult:
    status: int
    # A `time.perf_counter` value.
    start_time: float
    seconds: float = 0.0
    # Latency of the first byte of the response body.
    first_byte_seconds: float = 0.0
    body: bytes = b""

    @property
    def is_successful(self) -> bool:
        """Check the body too, because a stream can fail after sending status 200."""
        return self.status == 200 and b'{"error"' not in self.body


class _ClientConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._body_chunks: list[bytes] = []
        self._status_future: asyncio.Future[int] | None = None
        self._first_byte_time = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        if not self._body_chunks:
            self._first_byte_time = time.perf_counter()
        self._body_chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._set_status(self._parser.get_status_code())
        if not self._parser.should_keep_alive():
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._set_status(CONNECTION_ABORTED)

    def _set_status(self, status: int) -> None:
        if self._status_future and not self._status_future.done():
            self._status_future.set_result(status)

    def _abort_request(self, status: int) -> None:
        self._set_status(status)
        self.transport.abort()

    async def send_request(self, request: Request, timeout_seconds: float) -> RequestResult:
        loop = asyncio.get_running_loop()
        content, self._body_chunks, self._status_future = (
            request.to_bytes(),
            [],
            loop.create_future(),
        )
        self._first_byte_time = start_time = time.perf_counter()
        self.transport.write(content)
        disconnect_delay = request.disconnect_after_seconds
        timer = loop.call_later(
            disconnect_delay or timeout_seconds,
            self._abort_request,
            CLIENT_DISCONNECTED if disconnect_delay else CONNECTION_ABORTED,
        )
        status = await self._status_future
        timer.cancel()
        seconds, first_byte_seconds = (
            time.perf_counter() - start_time,
            self._first_byte_time - start_time,
        )
        return RequestResult(
            status, start_time, seconds, first_byte_seconds, b"".join(self._body_chunks)
        )


async def _open_connection(ports: Sequence[int]) -> _ClientConnection | None:
    """Connect to the first of `ports` that accepts, or return None if all refuse."""
    loop = asyncio.get_running_loop()
    for port in ports:
        with suppress(ConnectionError):
            return (await loop.create_connection(_ClientConnection, HOST, port))[1]
    return None


async def send_requests(
    ports: Sequence[int],
    requests: Iterable[Request],
    client_count: int,
    *,
    timeout_seconds: float = 60,
    on_result: Callable[[RequestResult], None] | None = None,
) -> list[RequestResult]:
    """Send `requests` from `client_count` concurrent closed-loop clients, without retries.

    If `on_result` is given, it receives each result and the returned list is empty.
    """
    results: list[RequestResult] = []
    pending_requests, handle_result = iter(requests), on_result or results.append

    async def run_client(client_index: int) -> None:
        port_index, connection = client_index % len(ports), None
        for request in pending_requests:
            if connection is None or connection.transport.is_closing():
                connection = await _open_connection([*ports[port_index:], *ports[:port_index]])
            if connection is None:
                handle_result(RequestResult(CONNECTION_REFUSED, time.perf_counter()))
            else:
                handle_result(await connection.send_request(request, timeout_seconds))
        if connection:
            connection.transport.close()

    await asyncio.gather(*map(run_client, range(client_count)))
    return results


async def fetch_body(port: int, path: str) -> bytes:
    return (await send_requests([port], [Request(path)], 1))[0].body


async def fetch_upstream_counts(port: int) -> dict[str, int]:
    counts: dict[str, int] = orjson.loads(await fetch_body(port, "/counts"))
    return counts


# Subprocesses


@dataclass(frozen=True, slots=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def base_url(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    def _get_process_tree(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self._get_process_tree()))

    def get_memory_bytes(self) -> int:
        return int(sum(process.memory_info().rss for process in self._get_process_tree()))


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def run_server(command: Sequence[str], port: int, log_path: Path | None = None) -> Iterator[Server]:
    """Run a command that will listen on `port`. Append its output to `log_path`."""
    excluded_prefixes = ("OPENAI_", "REDIS_URL", "DEBATE_PROXY_")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    with (log_path or Path(os.devnull)).open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        _wait_for_listener(port, process)
        yield Server(port, process)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        process.kill()
        process.wait()


def _wait_for_listener(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError(f"{process.args!r} exited or timed out before listening on port {port}")


@contextmanager
def run_upstream(
    delay_seconds: float = 0, failure_rate: float = 0, dissent_rate: float = 0
) -> Iterator[Server]:
    """Run the scripted upstream. `dissent_rate` is the fraction of calls with a wrong answer."""
    port = find_free_port()
    options = [f"--delay={delay_seconds}", f"--failing={failure_rate}", f"--dissent={dissent_rate}"]
    command = [sys.executable, "-m", "benchmarks.harness", str(port), *options]
    with run_server(command, port) as server:
        yield server


@contextmanager
def run_redis(port: int | None = None) -> Iterator[Server]:
    port = port or find_free_port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    with run_server(command, port) as server:
        yield server


@contextmanager
def run_proxy(directory: Path, settings: Mapping[str, Any], *arguments: str) -> Iterator[Server]:
    """Run `debate-proxy serve`, with its settings file and log in `directory`."""
    port = find_free_port()
    config_path = directory / f"proxy-{port}.yaml"
    config_path.write_text(yaml.safe_dump(dict(settings), sort_keys=False))
    command = [
        PROXY_EXECUTABLE,
        "serve",
        "--config",
        str(config_path),
        "--port",
        str(port),
        *arguments,
    ]
    with run_server(command, port, config_path.with_suffix(".log")) as server:
        # The port accepts connections before startup completes, so wait for a response.
        with socket.create_connection((HOST, port), timeout=120) as probe:
            probe.sendall(Request("/readyz").to_bytes())
            probe.recv(4096)
        yield server


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A scripted upstream on loopback.")
    parser.add_argument("port", type=int)
    parser.add_argument("--delay", type=float, default=0, help="seconds before each response")
    parser.add_argument("--failing", type=float, default=0, help="fraction of calls that fail")
    parser.add_argument("--dissent", type=float, default=0, help="fraction of wrong answers")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    script = ScriptedUpstream(args.delay, args.failing, args.dissent, args.seed)
    uvloop.run(_serve_upstream(args.port, script))
