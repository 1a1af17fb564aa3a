import pytest
from playwright.async_api import async_playwright, expect

from tests.support.programs import require_executable

_TIMEOUT_MS = 40_000


@pytest.fixture
async def page():
    """A Chromium page. Teardown fails on a script error, a CSP violation or a second host."""
    errors, hosts = [], set()

    def record_console_error(message):
        # Chromium logs every 4xx, and the tests of error states cause those.
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=require_executable("chromium"), args=["--disable-background-networking"]
        )
        page = await browser.new_page(
            permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce"
        )
        page.set_default_timeout(_TIMEOUT_MS)
        expect.set_options(timeout=_TIMEOUT_MS)
        page.on("console", record_console_error)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
        await browser.close()
    assert errors == []
    assert len(hosts) <= 1
