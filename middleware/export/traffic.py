"""Download a tenant's recent requests from a running proxy, as dataset rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx2
import orjson

from graphs.core.models import Json
from middleware.errors import ProxyError

_TIMEOUT_SECONDS = 60
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# Accept the base URL that the app uses.
_BASE_PATH_PATTERN = re.compile(r"(?:/e/(?P<endpoint>[^/]+))?(?:/v1)?/*$")


@dataclass(slots=True)
class Traffic:
    # Distinct JSON Lines rows, newest first.
    rows: list[str] = field(default_factory=list)
    # The number of rows by requested model.
    model_counts: Counter[str] = field(default_factory=Counter)
    # The number of omitted requests by reason.
    skip_counts: Counter[str] = field(default_factory=Counter)


def fetch_traffic(
    proxy_url: str, endpoint_name: str | None, key: str | None, max_rows: int | None
) -> Traffic:
    traffic = Traffic()
    canonical_rows: set[bytes] = set()
    for page in _iter_pages(_build_url(proxy_url, endpoint_name), key):
        traffic.skip_counts.update(page["skipped"])
        for item in page["data"]:
            # Sort keys only to compare: the order of a schema's properties affects the response.
            canonical_row = orjson.dumps(item["row"], option=orjson.OPT_SORT_KEYS)
            if canonical_row in canonical_rows:
                traffic.skip_counts["duplicate"] += 1
                continue
            canonical_rows.add(canonical_row)
            traffic.rows.append(orjson.dumps(item["row"]).decode())
            if item["model"]:
                traffic.model_counts[item["model"]] += 1
            if len(traffic.rows) == max_rows:
                return traffic
    return traffic


def _build_url(proxy_url: str, endpoint_name: str | None) -> httpx2.URL:
    match = _BASE_PATH_PATTERN.search(proxy_url)
    assert match is not None
    path_segment = quote(endpoint_name, safe="") if endpoint_name else match["endpoint"]
    endpoint_path = f"/e/{path_segment}" if path_segment else ""
    try:
        url = httpx2.URL(f"{proxy_url[: match.start()]}{endpoint_path}/v1/requests")
    except httpx2.InvalidURL as error:
        raise ProxyError(f"--url is invalid: {error}.") from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ProxyError("--url must start with http:// or https://, and contain no password.")
    return url


def _iter_pages(url: httpx2.URL, key: str | None) -> Iterator[Json]:
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ProxyError("--key must be printable ASCII.")
    headers = {"authorization": f"Bearer {key}"} if key else {}
    uses_http_proxy = url.host not in _LOOPBACK_HOSTS
    with httpx2.Client(
        headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=uses_http_proxy
    ) as client:
        yield (page := _fetch_page(client, url))
        while page["next"]:
            yield (page := _fetch_page(client, url.copy_set_param("after", page["next"])))


def _fetch_page(client: httpx2.Client, url: httpx2.URL) -> Json:
    try:
        response = client.get(url)
    except httpx2.RequestError as error:
        raise ProxyError(f"GET {url} failed: {error}. Is the proxy running at --url?") from None
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None
    match response.status_code, body:
        case 200, {"data": list(), "skipped": dict(), "next": _}:
            return dict(body)
        case 401, {"error": dict()}:
            raise ProxyError("The proxy requires a valid API key (401). Pass it as --key.")
        case status, {"error": {"message": str(message)}}:
            raise ProxyError(f"GET {url} returned {status}: {message}")
    raise ProxyError(f"GET {url} returned {response.status_code}, and is not a debate-proxy route.")
