import re

import pytest

from tests.support.console import KEYS


@pytest.mark.parametrize("path", ["", "/debates/deb_1", "/static/0/main.js", "/api/session"])
async def test_every_response_has_content_security_policy(start_proxy, path):
    proxy = await start_proxy(keys=KEYS)
    response = await proxy.http.get(f"/console{path}")
    assert response.status_code == (401 if "api" in path else 200)
    policy = response.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert response.headers["x-content-type-options"] == "nosniff"


async def test_static_files_are_immutable_only_at_content_hash_url(start_proxy):
    proxy = await start_proxy()
    page = await proxy.http.get("/console")
    hashed_response = await proxy.http.get(re.search(r'src="(\S+main.js)"', page.text)[1])
    unhashed_response = await proxy.http.get("/console/static/0/main.js")
    assert hashed_response.text == unhashed_response.text
    assert "immutable" in hashed_response.headers["cache-control"]
    assert page.headers["cache-control"] == unhashed_response.headers["cache-control"] == "no-cache"


async def test_only_static_files_are_served(start_proxy):
    proxy = await start_proxy()
    for path in ("static/0/missing.js", "static/0/%2e%2e/routes.py"):
        assert (await proxy.http.get(f"/console/{path}")).status_code == 404
