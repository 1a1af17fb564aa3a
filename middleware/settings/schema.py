"""The schema of the settings file."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import httpx2
import orjson
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from graphs.core.model_spec import SettingsModel
from graphs.runtime.settings import Count
from middleware.settings.endpoint import MAX_SECONDS, Endpoint, Seconds
from middleware.settings.profiles import PROFILES

DEFAULT_ENDPOINT = "default"

Name = Annotated[str, Field(pattern=r"^[\w][\w.:@-]{0,99}$", coerce_numbers_to_str=True)]


def _validate_header_value(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be printable ASCII on one line")
    return SecretStr(text)


HeaderSecret = Annotated[SecretStr, AfterValidator(_validate_header_value)]


def _check_url(url: str, *schemes: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in schemes or not (parts.hostname or parts.scheme == "unix"):
        raise ValueError(
            f"must be a URL that starts with {' or '.join(f'{scheme}://' for scheme in schemes)}"
        )
    try:
        _ = parts.port
    except ValueError:
        # urllib's message quotes the port, which may be a misplaced password.
        raise ValueError("has an invalid port") from None


class Fallback(SettingsModel):
    upstream: str
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"upstream": value} if isinstance(value, str) else value


class Upstream(SettingsModel):
    base_url: str = "https://api.openai.com/v1"
    api_key: HeaderSecret | None = None
    profile: str | None = None
    # For a single-model server: overrides the model name of every call.
    model: str | None = None
    headers: dict[str, HeaderSecret] = {}
    query: dict[str, str] = {}
    retries: int = Field(2, ge=0, le=10)
    # With a longer `Retry-After`, a fallback is tried, or the error is returned to the client.
    max_retry_wait_seconds: float = Field(4, ge=0)
    # The read timeout: for a response, or between two chunks of a stream.
    timeout_seconds: Seconds = 600
    max_concurrency: Count | None = None
    fallbacks: list[Fallback] = []

    @field_validator("base_url")
    @classmethod
    def _validate_base_url(cls, url: str) -> str:
        _check_url(url := url.strip(), "http", "https")
        try:
            httpx2.URL(url)
        except httpx2.InvalidURL:
            raise ValueError("contains a character that is invalid in a URL") from None
        if "@" in urlsplit(url).netloc:
            raise ValueError("cannot contain a password: use api_key or headers")
        return url

    @field_validator("profile")
    @classmethod
    def _validate_profile(cls, name: str | None) -> str | None:
        if name is not None and name not in PROFILES:
            raise ValueError(f"{name!r} is not one of {', '.join(PROFILES)}")
        return name

    @property
    def has_credentials(self) -> bool:
        return bool(self.api_key or self.headers)


class Key(SettingsModel):
    key: Annotated[HeaderSecret, Field(min_length=1)]
    # Keys with the same tenant share a cache and transcripts. Defaults to the key's name.
    tenant: Name | None = None
    # A reviewer cannot start debates, and reads transcripts with private fields redacted.
    role: Literal["app", "reviewer"] = "app"
    endpoints: list[str] | None = None
    requests_per_minute: Count | None = None
    tokens_per_day: Count | None = None


class Limits(SettingsModel):
    body_bytes: Count = 64 * 2**20
    nesting: Annotated[Count, Field(le=200)] = 128
    concurrent_debates: Count = 4096
    memory_store_bytes: Count = 64 * 2**20
    # A larger request is omitted from its transcript.
    stored_request_bytes: Count = 2 * 2**20


class Price(SettingsModel):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    # These default to `input` or `output`.
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)
    audio_input: float | None = Field(None, ge=0)
    audio_output: float | None = Field(None, ge=0)


class Settings(SettingsModel):
    version: Literal[1] = 1
    upstreams: dict[Name, Upstream] = {}
    endpoints: dict[Name, Endpoint] = Field({}, validate_default=True)
    keys: dict[Name, Key] = {}
    redis_url: SecretStr | None = None
    # If set, the host in `redis_url` is the name of the master that the sentinels monitor.
    redis_sentinels: list[SecretStr] = []
    # Without Redis, paused debates and labeled examples are stored in this directory.
    state_dir: Path = Path("~/.local/state/debate-proxy")
    limits: Limits = Limits()
    prices: dict[str, Price] = {}
    transcript_ttl_seconds: Seconds = 86400
    # For `previous_response_id`. 0 disables storage. Capped because Redis needs a finite TTL.
    response_ttl_seconds: Annotated[float, AfterValidator(lambda ttl: min(ttl, MAX_SECONDS))] = (
        Field(86400, ge=0)
    )
    metrics_key: HeaderSecret | None = None
    allowed_origins: list[str] = []
    allowed_hosts: list[str] = []
    drain_seconds: Seconds = 120
    tracing: list[Literal["opentelemetry", "langsmith"]] = []

    @field_validator("endpoints")
    @classmethod
    def _add_default_endpoint(cls, endpoints: dict[str, Endpoint]) -> dict[str, Endpoint]:
        if DEFAULT_ENDPOINT in endpoints:
            return endpoints
        return {DEFAULT_ENDPOINT: Endpoint.model_validate({"stop_on_agreement": True}), **endpoints}

    @field_validator("redis_url", "redis_sentinels")
    @classmethod
    def _validate_redis_urls(cls, value: SecretStr | list[SecretStr] | None) -> Any:
        for url in filter(None, value if isinstance(value, list) else [value]):
            _check_url(url.get_secret_value(), "redis", "rediss", "unix")
        return value or ([] if isinstance(value, list) else None)

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        for name, endpoint in self.endpoints.items():
            for model_spec in endpoint.iter_model_specs():
                _check_reference(
                    f"endpoints.{name}", "upstream", model_spec.upstream, self.upstreams
                )
        for name, upstream in self.upstreams.items():
            for fallback in upstream.fallbacks:
                location = f"upstreams.{name}.fallbacks"
                _check_reference(location, "upstream", fallback.upstream, self.upstreams)
        for name, key in self.keys.items():
            for endpoint_name in key.endpoints or []:
                _check_reference(
                    f"keys.{name}.endpoints", "endpoint", endpoint_name, self.endpoints
                )
        if len({key.key for key in self.keys.values()}) < len(self.keys):
            raise ValueError("keys: two callers have the same key")
        if self.redis_sentinels and not self.redis_url:
            raise ValueError("redis_sentinels: also set redis_url, with the master's name as host")
        return self

    @cached_property
    def digest(self) -> str:
        """A hash for comparing settings between replicas. Secrets are masked before hashing."""
        return hashlib.sha256(orjson.dumps(self.model_dump(mode="json"))).hexdigest()[:12]


def _check_reference(
    location: str, kind: str, name: str | None, definitions: dict[str, Any]
) -> None:
    if name is not None and name not in definitions:
        raise ValueError(
            f"{location}: no {kind} is named {name!r} (known: {', '.join(definitions)})"
        )
