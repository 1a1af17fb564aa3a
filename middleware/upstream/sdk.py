"""The OpenAI SDK, with each URL and its static headers built once instead of on every call.

This is the only module that uses private APIs of `openai` or overrides methods of `openai` and
`httpx2`. Their public path takes over twice the CPU time per call. Both packages are pinned to a
minor version; run tests/middleware/upstream when raising either pin.
"""

from collections.abc import Mapping
from typing import Any, cast

import httpx2
import openai
from openai._models import FinalRequestOptions

from middleware.upstream.http import HttpClient, Route, RoutedRequest

_DEFAULT_HEADERS: dict[str, str | openai.Omit] = {
    "Accept-Encoding": "gzip",
    "Authorization": openai.omit,
    "Content-Type": "application/json",
    "User-Agent": "debate-proxy",
}
# `retries.py` retries, and each call sets its own API key. The empty idempotency key stops the SDK
# from generating one that it would not send.
_BASE_OPTIONS = FinalRequestOptions.construct(
    method="post", url="", max_retries=0, security={}, idempotency_key=""
)


class _HttpxAdapter(httpx2.AsyncClient):
    """Passes the SDK's requests to `HttpClient`, bypassing httpx2's auth, cookies and redirects."""

    def __init__(self, http_client: HttpClient) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._http_client = http_client

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **_: Any
    ) -> httpx2.Response:
        assert isinstance(request, RoutedRequest)
        return await self._http_client.send(request, stream)


class SdkClient(openai.AsyncOpenAI):
    def __init__(self, base_url: str, query: Mapping[str, str], http_client: HttpClient) -> None:
        super().__init__(
            base_url=base_url,
            api_key="set for each call",
            default_query=query,
            http_client=_HttpxAdapter(http_client),
        )
        self._routes: dict[tuple[str, str, object], Route] = {}

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK's defaults would send `OPENAI_ORG_ID` and other variables to every upstream."""
        return _DEFAULT_HEADERS

    async def send_request(
        self,
        path: str,
        content: bytes | None,
        headers: Mapping[str, str],
        timeout_seconds: float,
        stream: bool = False,
    ) -> httpx2.Response:
        """POST `content` to `path`, or GET `path` if `content` is None."""
        call_options: dict[str, Any] = {
            "method": "get" if content is None else "post",
            "url": path,
            "content": content,
            "headers": headers,
            "timeout": timeout_seconds,
        }
        options = _BASE_OPTIONS.model_copy(update=call_options)
        return cast(httpx2.Response, await self.request(httpx2.Response, options, stream=stream))

    def _build_request(self, options: FinalRequestOptions, **_: Any) -> httpx2.Request:
        key = (options.method, options.url, options.timeout)
        if (route := self._routes.get(key)) is None:
            route_options = options.model_copy(
                update={"content": None, "headers": _DEFAULT_HEADERS}
            )
            route = self._routes[key] = Route.from_template(super()._build_request(route_options))
        headers = cast(Mapping[str, str], options.headers)
        return RoutedRequest(route, headers, cast(bytes | None, options.content))
