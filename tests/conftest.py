from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.programs import RedisServer
from tests.support.proxy import run_proxy
from tests.support.upstream import ScriptedUpstream


def pytest_addoption(parser):
    parser.addoption(
        "--require-optional-dependencies",
        action="store_true",
        help="fail, instead of skipping, a test whose optional_dependency is not installed",
    )


def pytest_runtest_setup(item):
    """Check `optional_dependency` before fixture setup, so that no teardown follows a skip."""
    for marker in item.iter_markers("optional_dependency"):
        for dependency in marker.args:
            if dependency.exists() if isinstance(dependency, Path) else find_spec(dependency):
                continue
            message = f"{dependency} is not installed; .ci/run shows the install command"
            if item.config.getoption("require_optional_dependencies"):
                pytest.fail(message)
            pytest.skip(message)


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as scripted_upstream:
        yield scripted_upstream


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def start_proxy(upstream, tmp_path):
    """Start a proxy for `upstream`. Keywords are settings; `default` is the default endpoint."""
    async with AsyncExitStack() as stack:

        async def start(default=None, **settings):
            main_upstream = {"base_url": upstream.url, "max_retry_wait_seconds": 0.01}
            main_upstream |= settings.pop("main", {})
            settings.setdefault("upstreams", {"main": main_upstream})
            settings.setdefault("state_dir", tmp_path)
            if default is not None:
                settings["endpoints"] = {"default": default, **settings.get("endpoints", {})}
            return await stack.enter_async_context(run_proxy(settings))

        yield start
