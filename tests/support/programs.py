"""Helpers for external processes: Redis, the installed command and other executables."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

COMMAND = str(Path(sys.executable).with_name("debate-proxy"))

_PROXY_VARIABLE_PREFIXES = ("OPENAI_", "REDIS_URL", "DEBATE_PROXY_")


def skip_or_fail_if_missing(dependency):
    """Skip the test, or fail it if the CI environment variable is set."""
    if os.environ.get("CI"):
        pytest.fail(f"{dependency} is not installed, but is required when CI is set")
    pytest.skip(f"{dependency} is not installed")


def require_executable(name):
    return shutil.which(name) or skip_or_fail_if_missing(name)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def clean_environment(**variables):
    inherited_variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_PROXY_VARIABLE_PREFIXES)
    }
    return {**inherited_variables, **variables}


async def run_command(directory, *arguments, **variables):
    """Run `debate-proxy` to completion without blocking the event loop."""
    environment = clean_environment(**{"DEBATE_PROXY_STATE_DIR": str(directory), **variables})
    return await asyncio.to_thread(
        subprocess.run,
        [COMMAND, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )


async def wait_until(condition, timeout_seconds=30):
    """Wait until `condition()`, sync or async, is true, and return its value."""
    async with asyncio.timeout(timeout_seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


class RedisServer:
    def __init__(self, *arguments, port=None):
        self.port = port or find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [require_executable("redis-server"), *arguments, "--bind", "127.0.0.1"]
        if "--tls-port" not in arguments:
            self._command += ["--port", str(self.port)]

    def start(self):
        self.process = subprocess.Popen([*self._command, "--save", ""], stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline and self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
