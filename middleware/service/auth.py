"""Authenticate a caller, and identify its tenant."""

import hashlib
from dataclasses import dataclass

from middleware.errors import ApiError, ProxyError
from middleware.settings.schema import Key, Settings


@dataclass(frozen=True, slots=True)
class Caller:
    # Owns cache entries, transcripts and stored responses. Safe to use in a store key.
    tenant: str
    name: str | None = None
    key: Key | None = None
    # The caller's API key, to forward to the default upstream.
    upstream_key: str | None = None

    @property
    def is_reviewer(self) -> bool:
        return self.key is not None and self.key.role == "reviewer"

    def can_use_endpoint(self, endpoint: str) -> bool:
        return self.key is None or self.key.endpoints is None or endpoint in self.key.endpoints

    def require_app_role(self) -> None:
        if self.is_reviewer:
            raise ApiError(403, "A reviewer's key can only read and judge.", code="reviewer_key")


# The caller when no keys are configured. "~" is not a valid tenant name in the settings.
ANONYMOUS_CALLER = Caller("~")


def resolve_tenant(settings: Settings, name: str | None) -> str:
    """Validate `name`, the value of --tenant. It may be None if there is only one tenant."""
    tenants = sorted({key.tenant or key_name for key_name, key in settings.keys.items()})
    tenants = tenants or [ANONYMOUS_CALLER.tenant]
    if name is None and len(tenants) == 1:
        return tenants[0]
    if name is None or name not in tenants:
        raise ProxyError(f"Select a tenant with --tenant: {', '.join(tenants)}.")
    return name


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class Authenticator:
    def __init__(self, settings: Settings, forwards_caller_keys: bool) -> None:
        # Looked up by digest, to prevent timing attacks on a key.
        self._callers_by_digest = {
            _hash_key(key.key.get_secret_value()): Caller(key.tenant or name, name, key)
            for name, key in settings.keys.items()
        }
        self._forwards_caller_keys = forwards_caller_keys

    def authenticate_key(self, key: str | None) -> Caller:
        if self._callers_by_digest:
            if caller := self._callers_by_digest.get(_hash_key(key or "")):
                return caller
            message = "Incorrect API key." if key else "Send a key as `Authorization: Bearer KEY`."
            raise ApiError(401, message, code="invalid_api_key")
        if key and self._forwards_caller_keys:
            if not (key.isascii() and key.isprintable()):
                raise ApiError(401, "The API key must be printable ASCII.", code="invalid_api_key")
            return Caller(f"~{_hash_key(key)[:32]}", upstream_key=key)
        return ANONYMOUS_CALLER
