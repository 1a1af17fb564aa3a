"""Extract a request's image URLs, and fetch them from `detector.image_hosts` only."""

import asyncio
import binascii
from fnmatch import fnmatchcase
from string import punctuation
from urllib.parse import quote, unquote, urljoin

import aiohttp
from yarl import URL

from graphs.core.models import Json, ModelError
from middleware.settings.detector import DetectorSettings

_MAX_REDIRECTS = 3
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def build_image_error(reason: str, code: str = "invalid_image") -> ModelError:
    return ModelError(400, reason, code=code, param="messages")


def extract_image_urls(request: Json) -> list[str]:
    """Return the URL of every image in the conversation, in order."""
    urls = []
    for message in request.get("messages", ()):
        content = message.get("content")
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and part.get("type") == "image_url":
                image = part.get("image_url")
                url = image.get("url") if isinstance(image, dict) else image
                if not isinstance(url, str):
                    raise build_image_error("An image_url part has no url.", "invalid_image_url")
                urls.append(url)
    return urls


async def fetch_image(url: str, settings: DetectorSettings) -> bytes:
    if url[:5].lower() == "data:":
        return await asyncio.to_thread(_decode_data_url, url, settings.max_image_bytes)
    try:
        async with asyncio.timeout(settings.fetch_seconds):
            return await _download_image(url, settings)
    except TimeoutError:
        reason = f"An image took over {settings.fetch_seconds:g} seconds to download."
    except (aiohttp.ClientError, ValueError) as error:
        # The exception message may contain a signed URL or an internal address.
        reason = f"An image could not be downloaded ({type(error).__name__})."
    raise build_image_error(reason, "invalid_image_url")


def _decode_data_url(url: str, max_bytes: int) -> bytes:
    header, _, payload = url.partition(",")
    # A lower bound on the decoded size (3/4 of the length), allowing for line breaks.
    _check_size(len(payload) // 2, max_bytes)
    if not header.lower().endswith(";base64"):
        raise build_image_error("An image's data URL must be base64.", "invalid_image_url")
    try:
        data = binascii.a2b_base64(unquote(payload))
    except ValueError:
        raise build_image_error(
            "An image's data URL is not valid base64.", "invalid_image_url"
        ) from None
    _check_size(len(data), max_bytes)
    return data


async def _download_image(raw_url: str, settings: DetectorSettings) -> bytes:
    async with aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"Accept-Encoding": "identity", "User-Agent": "debate-proxy"},
    ) as session:
        for _ in range(_MAX_REDIRECTS + 1):
            url = _parse_url_verbatim(raw_url)
            _check_url_allowed(url, settings.image_hosts)
            async with session.get(url, allow_redirects=False) as response:
                if response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                    return await _read_body(response, settings.max_image_bytes)
                raw_url = urljoin(raw_url, response.headers["Location"])
    raise build_image_error("An image URL redirects too many times.", "invalid_image_url")


def _parse_url_verbatim(raw_url: str) -> URL:
    """yarl would re-encode the path and query, which breaks a signed URL."""
    parsed_url, raw = URL(raw_url), URL(quote(raw_url, safe=punctuation), encoded=True)
    return URL.build(
        scheme=parsed_url.scheme,
        authority=parsed_url.raw_authority,
        path=raw.raw_path,
        query_string=raw.raw_query_string,
        encoded=True,
    )


def is_url_allowed(url: URL, hosts: tuple[str, ...]) -> bool:
    """A host listed without a port is allowed on its scheme's default port only."""
    if url.scheme not in ("http", "https") or not url.host_subcomponent:
        return False
    names = [f"{url.host_subcomponent}:{url.port}"]
    if url.is_default_port():
        names.append(url.host_subcomponent)
    return any(
        fnmatchcase(name, host) if host.startswith("*.") else name == host
        for name in names
        for host in hosts
    )


def _check_url_allowed(url: URL, hosts: tuple[str, ...]) -> None:
    if not is_url_allowed(url, hosts):
        raise build_image_error(
            "An image URL is, or redirects to, an address that this endpoint may not fetch. Send "
            "the image as a data URL, or ask the operator to add its host to detector.image_hosts.",
            "image_host_not_allowed",
        )


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    if response.status != 200:
        raise build_image_error(
            f"An image URL returned HTTP {response.status}.", "invalid_image_url"
        )
    _check_size(response.content_length or 0, max_bytes)
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        _check_size(len(data), max_bytes)
    return bytes(data)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise build_image_error(
            f"An image is over the limit of {max_bytes:,} bytes.", "image_too_large"
        )
