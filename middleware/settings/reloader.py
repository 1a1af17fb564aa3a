"""Reload the settings when their file changes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from operator import attrgetter
from pathlib import Path

from middleware.errors import SettingsError
from middleware.settings.schema import Settings

POLL_SECONDS = 0.25

_RESTART_REQUIRED_KEYS = (
    "redis_url",
    "redis_sentinels",
    "state_dir",
    "allowed_origins",
    "tracing",
    "limits.memory_store_bytes",
)


class LiveSettings:
    """`current` is the last valid result of `load`, which reads the file at `path`."""

    def __init__(self, path: Path | None, load: Callable[[], Settings]) -> None:
        self._path = path
        self._load = load
        self._content = read_file_content(path) if path else None
        self.current = load()

    async def watch_file(self, on_change: Callable[[Settings | SettingsError], None]) -> None:
        if self._path is None:
            return
        async for content in iter_file_changes(self._path, self._content):
            try:
                settings = self._load()
                self._check_reloadable(settings, content)
                on_change(settings)
            except SettingsError as error:
                on_change(error)
            except Exception as error:  # noqa: BLE001 - later edits must still be loaded
                # The exception message may contain a secret.
                on_change(SettingsError(f"{self._path}: cannot be used ({type(error).__name__})"))
            else:
                self.current = settings

    def _check_reloadable(self, new_settings: Settings, content: bytes | None) -> None:
        if not new_settings.upstreams or not (content or b"").strip():
            raise SettingsError(f"{self._path}: it is empty or names no upstream")
        if self.current.keys and not new_settings.keys:
            raise SettingsError(f"{self._path}: keys: removing the last key needs a restart")
        for key in _RESTART_REQUIRED_KEYS:
            if attrgetter(key)(self.current) != attrgetter(key)(new_settings):
                raise SettingsError(f"{self._path}: {key}: changing it needs a restart")


async def iter_file_changes(
    path: Path, loaded_content: bytes | None
) -> AsyncIterator[bytes | None]:
    """Yield changed content once two consecutive polls match, to skip partially written files.

    Comparing content also detects the symlink swap by which Kubernetes updates a ConfigMap.
    """
    previous_content = loaded_content
    while True:
        await asyncio.sleep(POLL_SECONDS)
        content = await asyncio.to_thread(read_file_content, path)
        if content == previous_content != loaded_content:
            loaded_content = content
            yield content
        previous_content = content


def read_file_content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
