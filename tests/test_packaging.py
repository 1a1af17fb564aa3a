"""Tests the built wheel, installed outside the checkout."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support import proxy as proxies
from tests.support.programs import require_executable

ROOT = Path(__file__).parent.parent


@pytest.mark.timeout(300)
async def test_installed_wheel_is_not_shadowed_by_working_directory_modules(
    upstream, tmp_path, monkeypatch
):
    uv, environment, app_directory = (
        require_executable("uv"),
        tmp_path / "environment",
        tmp_path / "app",
    )
    for arguments in (
        ["build", "--wheel", "--out-dir", tmp_path, ROOT],
        [
            "venv",
            "--no-project",
            "--python",
            sysconfig.get_config_var("py_version_short"),
            environment,
        ],
        [
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "-f",
            tmp_path,
            "-p",
            environment,
            "debate-proxy",
        ],
    ):
        subprocess.run([uv, "--quiet", *arguments], check=True, cwd=tmp_path)  # noqa: ASYNC221
    # Reuse this environment's dependencies. A .pth entry does not load its editable install.
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    app_directory.mkdir()
    for name in ("middleware.py", "graphs.py"):
        (app_directory / name).write_text("raise SystemExit('shadowed')")

    monkeypatch.setattr(proxies, "COMMAND", shutil.which("debate-proxy", path=environment / "bin"))
    # Equivalent expressions start the algebra subprocess, whose imports must also not be shadowed.
    upstream.script = lambda call: [r"\boxed{x+1}", r"\boxed{1+x}"][call.index % 2]
    async with proxies.run_proxy_process(app_directory, OPENAI_BASE_URL=upstream.url) as proxy:
        assert (await proxy.post_chat()).json()["debate"]["agreement"] == 1
        assert (await proxy.http.get("/console", follow_redirects=True)).is_success
