"""Redis client construction, key encoding and keyspace scans, shared by both Redis stores."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from middleware.errors import SettingsError
from middleware.settings.schema import Settings

Command = tuple[str | bytes | int, ...]

# What a command raises when Redis fails. `OSError` includes `TimeoutError`.
REDIS_ERRORS = (RedisError, OSError)

_KEY_PREFIX = "debate:"
_SCAN_COUNT = 1000
_DEFAULT_SENTINEL_PORT = 26379
_SENTINEL_TIMEOUT_SECONDS = 0.2


class RedisConnection:
    """The client for `redis_url`, or for the master that `redis_sentinels` report.

    The constructor validates the URL options and does not connect.
    """

    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url is not None
        url = settings.redis_url.get_secret_value()
        sentinel_urls = [secret.get_secret_value() for secret in settings.redis_sentinels]
        # One immediate retry replaces a connection that went stale while idle.
        retry = Retry(NoBackoff(), 1, (RedisConnectionError,))
        # Each store applies its own timeout.
        options: dict[str, Any] = {"retry": retry, "socket_timeout": None}
        self.client: Redis
        try:
            self._sentinel = _create_sentinel(sentinel_urls, retry) if sentinel_urls else None
            if self._sentinel is None:
                self.client = Redis.from_url(url, **options)
            else:
                # `hostname` would lowercase the master name.
                master_name = urlsplit(url).netloc.rpartition("@")[2]
                self.client = self._sentinel.master_for(
                    master_name, **_parse_url_options(url), **options
                )
            # redis-py validates URL options only when it creates a connection object.
            self.client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError, RedisError):
            message = "redis_url or redis_sentinels has an option that is unknown or malformed."
            raise SettingsError(message) from None

    async def aclose(self) -> None:
        for client in [self.client, *(self._sentinel.sentinels if self._sentinel else [])]:
            await client.aclose()


def _create_sentinel(urls: list[str], retry: Retry) -> Sentinel:
    """The credentials and TLS options of `urls[0]` apply to every sentinel."""
    addresses = [
        (parts.hostname or "", parts.port or _DEFAULT_SENTINEL_PORT)
        for parts in map(urlsplit, urls)
    ]
    options = {
        **_parse_url_options(urls[0]),
        "retry": retry,
        "socket_timeout": _SENTINEL_TIMEOUT_SECONDS,
        "socket_connect_timeout": _SENTINEL_TIMEOUT_SECONDS,
    }
    return Sentinel(addresses, sentinel_kwargs=options)


def _parse_url_options(url: str) -> dict[str, Any]:
    """Return the connection options in `url`, except its host and port."""
    options: dict[str, Any] = dict(parse_url(url))
    if options.pop("connection_class", None):
        options["ssl"] = True
    return {key: value for key, value in options.items() if key not in ("host", "port")}


def encode_key(key: str) -> bytes:
    # An unencodable key (a lone surrogate) would fail every command in its pipeline.
    return (_KEY_PREFIX + key).encode(errors="backslashreplace")


async def scan_keys(
    execute_command: Callable[[Command], Awaitable[Any]], prefix: str
) -> AsyncIterator[list[bytes]]:
    """Yield non-empty batches of the encoded keys that start with `prefix`. Keys may repeat."""
    pattern = re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", encode_key(prefix)) + b"*"
    cursor = 0
    while True:
        cursor, keys = await execute_command(
            ("SCAN", cursor, "MATCH", pattern, "COUNT", _SCAN_COUNT)
        )
        if keys:
            yield keys
        if not cursor:
            return
