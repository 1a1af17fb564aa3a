import asyncio

import pytest

from middleware.settings.loader import load_settings
from middleware.settings.reloader import LiveSettings

UPSTREAM = "upstreams: {main: {}}\n"


@pytest.mark.parametrize("key", ["state_dir: /elsewhere", "redis_url: redis://elsewhere"])
async def test_change_that_requires_restart_is_rejected(tmp_path, key):
    (path := tmp_path / "settings.yaml").write_text(UPSTREAM)
    live_settings, changes = (
        LiveSettings(path, lambda: load_settings(path, environ={})),
        asyncio.Queue(),
    )
    initial_settings = live_settings.current
    watch_task = asyncio.create_task(live_settings.watch_file(changes.put_nowait))
    path.write_text(UPSTREAM + key)
    assert f"{key.partition(':')[0]}: changing it needs a restart" in str(await changes.get())
    assert live_settings.current is initial_settings
    watch_task.cancel()
