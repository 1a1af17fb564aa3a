"""The upstream connection pool: aiohttp, without cookies, redirects or netrc."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import yarl
from multidict import CIMultiDict

_CONNECT_TIMEOUT_SECONDS = 10
# Servers commonly close an idle connection after five seconds.
_KEEPALIVE_SECONDS = 4
# Large bodies are transferred in chunks, yielding to the event loop between them.
_WRITE_CHUNK_BYTES = 256 * 1024
_READ_CHUNK_BYTES = 16 * 1024
_AIOHTTP_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError)


@dataclass(frozen=True, slots=True)
class Route:
    """The settings that all calls to one URL share, already parsed into aiohttp's types."""

    template: httpx2.Request
    url: yarl.URL
    headers: CIMultiDict[str]
    proxy: str | None
    timeout: aiohttp.ClientTimeout

    @classmethod
    def from_template(cls, template: httpx2.Request) -> "Route":
        url = template.url
        headers = CIMultiDict(template.headers.multi_items())
        headers.popall("content-length", None)
        is_loopback = url.host in ("localhost", "127.0.0.1", "::1")
        return cls(
            template,
            yarl.URL(str(url)),
            headers,
            None if is_loopback or proxy_bypass(url.host) else getproxies().get(url.scheme),
            aiohttp.ClientTimeout(
                sock_connect=_CONNECT_TIMEOUT_SECONDS,
                sock_read=template.extensions["timeout"]["read"],
            ),
        )


class RoutedRequest(httpx2.Request):
    """A `Route` with the headers and body of one call, which httpx2 never parses."""

    def __init__(self, route: Route, call_headers: Mapping[str, str], body: bytes | None) -> None:
        super().__init__(route.template.method, route.template.url, stream=httpx2.ByteStream(b""))
        self.route = route
        self.call_headers = call_headers
        self.body = body


class HttpClient:
    """One pool for all upstreams and tenants, which is why it must not store cookies."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def send(self, request: RoutedRequest, stream: bool) -> httpx2.Response:
        """Send `request`. Without `stream`, a 2xx response has its body and no upstream headers."""
        route, headers = request.route, request.route.headers.copy()
        headers.update(request.call_headers)
        body: bytes | AsyncIterator[bytes] | None = request.body
        if request.body and len(request.body) > _WRITE_CHUNK_BYTES:
            body, headers["content-length"] = _iter_chunks(request.body), str(len(request.body))
        try:
            response = await self._session.request(
                request.method,
                route.url,
                headers=headers,
                data=body,
                allow_redirects=False,
                proxy=route.proxy,
                timeout=route.timeout,
            )
            if not stream and response.status < 300:
                content = await response.read()
                return httpx2.Response(response.status, content=content, request=request)
        except _AIOHTTP_ERRORS as error:
            raise _to_httpx_error(error) from error
        # aiohttp has already decompressed the body.
        response_headers = [
            (name, value)
            for name, value in response.raw_headers
            if name.lower() != b"content-encoding"
        ]
        return httpx2.Response(
            response.status, headers=response_headers, stream=_BodyStream(response), request=request
        )

    async def aclose(self) -> None:
        await self._session.close()


async def _iter_chunks(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), _WRITE_CHUNK_BYTES):
        yield content[start : start + _WRITE_CHUNK_BYTES]
        await asyncio.sleep(0)


class _BodyStream(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.read(_READ_CHUNK_BYTES):
                yield chunk
                if len(chunk) == _READ_CHUNK_BYTES:
                    await asyncio.sleep(0)
        except _AIOHTTP_ERRORS as error:
            raise _to_httpx_error(error) from error

    async def aclose(self) -> None:
        self._response.release()


def _to_httpx_error(error: Exception) -> httpx2.RequestError:
    is_timeout = isinstance(error, aiohttp.SocketTimeoutError)
    return (httpx2.ReadTimeout if is_timeout else httpx2.NetworkError)(_describe_failure(error))


def _describe_failure(error: Exception) -> str:
    """Name the cause without aiohttp's message, which may contain the URL or response data."""
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLError):
        verify_message = getattr(cause, "verify_message", None)
        reason = getattr(cause, "reason", None) or type(cause).__name__
        return f"TLS error {reason}" + (f" ({verify_message})" if verify_message else "")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "DNS lookup failed"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return type(error).__name__
