"""Run a model on this machine as an ordinary OpenAI-compatible upstream.

This module can be imported without the `local` extra.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from middleware.errors import ProxyError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_EXTRA_MODULES = ("filelock", "gguf", "huggingface_hub", "xllamacpp")
_REPOSITORY_PATTERN = re.compile(r"(?P<repo>\w[-.\w]*/[-.\w]+)(:(?P<quant>[-\w]+))?")
_WORKER_SCRIPT = Path(__file__).with_name("worker.py")


@dataclass(frozen=True)
class Engine:
    base_url: str
    api_key: str = field(repr=False)
    model: str


@contextmanager
def serve_local_model(name: str = DEFAULT_MODEL) -> Iterator[Engine]:
    """Serve a GGUF file or the hub repository `owner/name[:quant]` until the context exits."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise ProxyError(
            "The built-in model is not installed. Either set an upstream (OPENAI_API_KEY, or "
            "`upstreams` in a settings file), or add the `local` extra: in a checkout, "
            '`uv run --extra local debate-proxy ...` or `pip install ".[local]"`.'
        )
    with ExitStack() as stack:
        try:
            engine = stack.enter_context(_run_server(*_resolve_model(name)))
        except ProxyError as error:
            raise ProxyError(f"Cannot use the model {name!r}: {error}") from error
        yield engine


def _resolve_model(name: str) -> tuple[Path, str]:
    """Return the path of the GGUF file and the model alias to serve it under."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises on an unknown user.
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        return path.absolute(), path.stem
    if path.suffix.lower() == ".gguf":
        raise ProxyError("there is no such file.")
    match = _REPOSITORY_PATTERN.fullmatch(name)
    if not match:
        raise ProxyError("it is neither a GGUF file nor a hub repository such as owner/name.")
    from middleware.local_model.weights import fetch_model

    return fetch_model(match["repo"], match["quant"] and match["quant"].upper()), match["repo"]


@contextmanager
def _run_server(path: Path, alias: str) -> Iterator[Engine]:
    api_key = secrets.token_urlsafe(32)
    server_arguments = json.dumps({"path": str(path), "alias": alias, "api_key": api_key})
    with tempfile.TemporaryFile() as log_file, _spawn_worker(log_file) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):  # The worker exited; its log has the cause.
                process.stdin.write(f"{server_arguments}\n".encode())
            address = process.stdout.readline().decode().strip()
            if not address:
                raise ProxyError(_describe_startup_failure(path, process.wait(), log_file))
            yield Engine(f"{address}/v1", api_key, alias)
        finally:
            process.kill()  # The server has no state to save.


def _spawn_worker(log_file: IO[bytes]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", _WORKER_SCRIPT],  # -P: keep the script directory off sys.path.
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log_file,
        # OpenMP's threads spin for milliseconds by default, which stalls a busy machine.
        env={"GOMP_SPINCOUNT": "10000", **os.environ},
        # A new session does not receive the terminal's SIGINT, so running debates can finish.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _describe_startup_failure(path: Path, exit_status: int, log_file: IO[bytes]) -> str:
    log_file.seek(0)
    log_lines = log_file.read().decode(errors="replace").strip().splitlines()
    if log_lines and log_lines[0].startswith("Traceback"):
        return f"llama.cpp does not start on this machine: {log_lines[-1]}"
    # The first log line has the root cause, after a timestamp prefix.
    cause = log_lines[0].split(" E ", 1)[-1] if log_lines else f"exit status {exit_status}"
    return (
        f"llama.cpp could not load {path} ({cause}). The file may be corrupt, of an "
        "architecture that llama.cpp does not support, or too large for this machine."
    )
