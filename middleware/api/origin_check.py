"""Reject cross-origin and DNS-rebinding requests when the proxy has no API keys."""

import ipaddress
from functools import lru_cache

from starlette.datastructures import Headers

from middleware.errors import ApiError
from middleware.settings.schema import Settings

_LOCAL_HOSTNAMES = ("localhost", "host.docker.internal", "host.containers.internal")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_origin(headers: Headers, settings: Settings, on_loopback: bool) -> None:
    host, origin = headers.get("host", ""), headers.get("origin")
    if origin and origin.partition("://")[2] != host and origin not in settings.allowed_origins:
        message = "Cross-origin requests are not allowed. Set keys or allowed_origins."
        raise ApiError(403, message, code="origin_not_allowed")
    # With DNS rebinding, a page's domain resolves to loopback and passes the Origin check.
    domain = _get_public_domain(host) if on_loopback else None
    if domain and domain not in settings.allowed_hosts:
        message = "The Host header is not an allowed host. Set keys or allowed_hosts."
        raise ApiError(403, message, code="host_not_allowed")


@lru_cache(maxsize=64)
def _get_public_domain(host: str) -> str | None:
    """Return the Host header's domain, or None for an IP address or a reserved local name."""
    hostname = host.partition(":")[0].lower()
    if host.startswith("[") or hostname in _LOCAL_HOSTNAMES or hostname.endswith(".localhost"):
        return None
    return None if hostname.replace(".", "").isdecimal() else hostname
