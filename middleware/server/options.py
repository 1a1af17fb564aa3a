"""The server's start-up options, and the checks of the settings against them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from middleware.api.origin_check import is_loopback
from middleware.errors import SettingsError
from middleware.settings.loader import load_settings
from middleware.settings.schema import Settings


@dataclass(frozen=True)
class ServerOptions:
    """The `serve` command's options. Each worker process gets a copy."""

    config_path: Path | None
    model: str | None
    host: str
    port: int
    workers: int
    log_level: str
    instance: str
    local_upstream: dict[str, Any] | None = None

    def load_validated_settings(self) -> Settings:
        settings = load_settings(self.config_path, model=self.model, local=self.local_upstream)
        self._validate_settings(settings)
        return settings

    def _validate_settings(self, settings: Settings) -> None:
        credentialed_upstreams = [
            name for name, upstream in settings.upstreams.items() if upstream.has_credentials
        ]
        if credentialed_upstreams and not (
            settings.keys or self.local_upstream or is_loopback(self.host)
        ):
            raise SettingsError(
                f"Refusing to listen on {self.host} without authentication: any client could use "
                f"the credentials of upstream {credentialed_upstreams[0]!r}. "
                "Set DEBATE_PROXY_KEY, or `keys` in the settings."
            )
        if self.workers > 1 and not settings.redis_url:
            raise SettingsError(
                "--workers needs Redis, to share state: set REDIS_URL or redis_url."
            )
        for name, upstream in settings.upstreams.items():
            url = urlsplit(upstream.base_url)
            if url.port == self.port and url.hostname in self._get_listen_hostnames():
                raise SettingsError(
                    f"The upstream {name!r} is this proxy itself ({upstream.base_url}). In the "
                    "proxy's environment, OPENAI_BASE_URL must be the model server's URL."
                )

    def _get_listen_hostnames(self) -> set[str]:
        loopback_names = {"localhost", "127.0.0.1", "0.0.0.0"}
        return loopback_names if self.host in loopback_names else {self.host}
