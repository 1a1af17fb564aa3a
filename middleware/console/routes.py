"""Routes under /console: the HTML page, its static files and its JSON API."""

import hashlib
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from middleware.api.handler import ApiHandler
from middleware.console import debates, exports, labels, markdown, playground, session, snippets

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# The static URL contains a content hash, so browsers can cache the files indefinitely.
_STATIC_CONTENT = b"".join(path.read_bytes() for path in sorted(_STATIC_DIRECTORY.rglob("*.*")))
_STATIC_URL = f"/console/static/{hashlib.sha256(_STATIC_CONTENT).hexdigest()[:12]}"
_INDEX_HTML = (
    (_STATIC_DIRECTORY / "index.html").read_text("utf-8").replace("/console/static", _STATIC_URL)
)

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # Allowing no Trusted Types policy disables every DOM API that parses a string as HTML.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

# These paths serve static HTML only, so they need no authentication.
_PAGE_PATHS = ("", "/", "/debates", "/debates/{id}", "/marked", "/reviews", "/reviews/{id}")

_API_ROUTES = [
    ("GET", "/session", ApiHandler(session.describe_session)),
    ("POST", "/markdown", ApiHandler(markdown.parse_texts)),
    ("POST", "/e/{endpoint}/debates", ApiHandler(playground.run_debate, records_metrics=True)),
    ("POST", "/e/{endpoint}/snippets/{kind}", ApiHandler(snippets.render_snippet)),
    ("GET", "/debates", ApiHandler(debates.list_debates)),
    ("GET", "/marks", ApiHandler(labels.list_labels)),
    ("GET", "/marks/{id}", ApiHandler(labels.get_label)),
    ("PUT", "/marks/{id}", ApiHandler(labels.put_label)),
    ("DELETE", "/marks/{id}", ApiHandler(labels.delete_label)),
    ("GET", "/marked.jsonl", ApiHandler(exports.export_jsonl)),
    ("GET", "/marked.csv", ApiHandler(exports.export_csv)),
]


class _SecurityHeadersMiddleware:
    def __init__(self, app: ASGIApp, cache_control: str) -> None:
        self._app = app
        self._headers = {
            "content-security-policy": _CONTENT_SECURITY_POLICY,
            "x-content-type-options": "nosniff",
            "referrer-policy": "same-origin",
            "cache-control": cache_control,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        await self._app(scope, receive, send_with_headers)


async def _serve_index(request: Request) -> Response:
    return HTMLResponse(_INDEX_HTML)


_immutable = [Middleware(_SecurityHeadersMiddleware, cache_control="max-age=31536000, immutable")]
_no_cache = [Middleware(_SecurityHeadersMiddleware, cache_control="no-cache")]
_no_store = [Middleware(_SecurityHeadersMiddleware, cache_control="no-store")]

routes: list[BaseRoute] = [
    *(Route(f"/console{path}", _serve_index, middleware=_no_cache) for path in _PAGE_PATHS),
    Mount(_STATIC_URL, StaticFiles(directory=_STATIC_DIRECTORY), middleware=_immutable),
    # During a rolling upgrade, the HTML may come from a replica with a different content hash.
    Mount(
        "/console/static/{content_hash}",
        StaticFiles(directory=_STATIC_DIRECTORY),
        middleware=_no_cache,
    ),
    Mount(
        "/console/api",
        routes=[Route(path, handler, methods=[method]) for method, path, handler in _API_ROUTES],
        middleware=_no_store,
    ),
]
