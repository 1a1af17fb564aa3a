import asyncio
import gzip
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from graphs.core.models import ModelError
from middleware.settings.detector import DetectorSettings
from middleware.vision.fetching import fetch_image, is_url_allowed


@asynccontextmanager
async def serve_image_host():
    requests = []

    async def handle_request(request):
        requests.append(request)
        match request.path:
            case "/image":
                return web.Response(body=b"pixels")
            case "/redirect":
                target = request.query.get("to", "/redirect")
                return web.Response(status=302, headers={"Location": target, "Set-Cookie": "a=b"})
            case "/zipped":
                compressed_body = gzip.compress(bytes(10**6))
                return web.Response(body=compressed_body, headers={"Content-Encoding": "gzip"})
            case "/endless":
                await (response := web.StreamResponse()).prepare(request)
                with suppress(ConnectionError):
                    while True:
                        await response.write(bytes(int(request.query["bytes"])))
                        await asyncio.sleep(0.01)
                return response
        return web.Response(status=404)

    async with RawTestServer(handle_request) as server:
        name = f"127.0.0.1:{server.port}"
        yield SimpleNamespace(name=name, url=f"http://{name}", requests=requests)


@pytest.fixture
async def allowed_host():
    async with serve_image_host() as host:
        yield host


@pytest.fixture
async def other_host():
    async with serve_image_host() as host:
        yield host


def fetch_with_hosts(url, *hosts, **limits):
    return fetch_image(url, DetectorSettings(image_hosts=[host.name for host in hosts], **limits))


async def expect_bad_request(fetch_call):
    with pytest.raises(ModelError) as error_info:
        await fetch_call
    assert error_info.value.status == 400
    return error_info.value


async def test_no_host_is_allowed_by_default(other_host):
    assert (
        await expect_bad_request(fetch_with_hosts(f"{other_host.url}/image"))
    ).code == "image_host_not_allowed"
    assert other_host.requests == []


async def test_redirects_between_allowed_hosts_send_no_cookies(allowed_host, other_host):
    url = f"{allowed_host.url}/redirect?to=/redirect?to={other_host.url}/image"
    assert await fetch_with_hosts(url, allowed_host, other_host) == b"pixels"
    assert not any(
        "Cookie" in request.headers for request in allowed_host.requests + other_host.requests
    )


async def test_signed_url_is_not_reencoded(allowed_host):
    path = "/image?credential=a%2Fb%3Ac&signature=%2B%7E%3D"
    await fetch_with_hosts(allowed_host.url + path, allowed_host)
    assert allowed_host.requests[0].raw_path == path


async def test_url_or_redirect_to_unlisted_host_is_rejected(allowed_host, other_host, tmp_path):
    (tmp_path / "image").write_bytes(b"pixels")
    for url in (
        f"{other_host.url}/image",
        f"{allowed_host.url}/redirect?to={other_host.url}/image",
        f"{allowed_host.url}/redirect?to=//{other_host.name}/image",
        f"http://{allowed_host.name}@{other_host.name}/image",
        f"http://{allowed_host.name}\\@{other_host.name}/image",
        f"{other_host.url}#@{allowed_host.name}/image",
        f"ftp://{allowed_host.name}/image",
        (tmp_path / "image").as_uri(),
        str(tmp_path / "image"),
        "http://[",
        "",
    ):
        await expect_bad_request(fetch_with_hosts(url, allowed_host))
    assert other_host.requests == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://cdn.example/a.png", True),
        ("HTTP://CDN.Example:80/a.png", True),
        ("https://a.b.photos.example/a.png", True),
        ("http://store:9000/a.png", True),
        ("http://[::1]:9000/a.png", True),
        ("https://cdn.example:6379/", False),
        ("https://a.photos.example:6379/", False),
        ("http://store/", False),
        ("https://cdn.example.evil.test/", False),
        ("https://evilcdn.example/", False),
        ("https://evilphotos.example/", False),
        ("https://photos.example/", False),
    ],
)
def test_host_patterns_match_name_and_port(url, expected):
    hosts = ["CDN.example", "*.photos.example", "store:9000", "[::1]:9000"]
    assert is_url_allowed(URL(url), DetectorSettings(image_hosts=hosts).image_hosts) is expected


@pytest.mark.parametrize("path", ["/image", "/endless?bytes=1000"])
async def test_download_stops_at_max_image_bytes(allowed_host, path):
    error = await expect_bad_request(
        fetch_with_hosts(allowed_host.url + path, allowed_host, max_image_bytes=5)
    )
    assert error.code == "image_too_large"


async def test_gzip_body_is_not_decompressed(allowed_host):
    assert len(await fetch_with_hosts(f"{allowed_host.url}/zipped", allowed_host)) < 10_000


async def test_slow_download_times_out(allowed_host):
    error = await expect_bad_request(
        fetch_with_hosts(f"{allowed_host.url}/endless?bytes=1", allowed_host, fetch_seconds=0.2)
    )
    assert "0.2 seconds" in error.message


@pytest.mark.parametrize(("path", "reason"), [("/redirect", "too many"), ("/gone", "404")])
async def test_download_error_states_cause_and_omits_url(allowed_host, path, reason):
    error = await expect_bad_request(
        fetch_with_hosts(f"{allowed_host.url}{path}?signature=secret", allowed_host)
    )
    assert reason in error.message
    assert "secret" not in error.message
