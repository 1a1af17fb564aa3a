"""Helpers shared by the console tests."""

from contextlib import asynccontextmanager

KEYS = {
    "app": {"key": "app-key"},
    "other": {"key": "other-key"},
    "judge": {"key": "judge-key", "role": "reviewer", "tenant": "app"},
}


def make_auth_headers(key):
    return {"authorization": f"Bearer {key}"}


def make_messages(text):
    return [{"role": "user", "content": text}]


def reply_with_one_dissent(request):
    """Reply 41 to the second of every three first-round calls, and 42 to all other calls."""
    dissents = request.is_first_round and request.index % 3 == 1
    return f"The answer is **{41 if dissents else 42}**."


async def create_debate(proxy, **body):
    response = await proxy.post_chat(**body)
    assert response.is_success, response.text
    return response.headers["x-debate-id"]


async def put_label(proxy, debate_id, answer, key=None):
    headers = make_auth_headers(key) if key else {}
    return await proxy.http.put(
        f"/console/api/marks/{debate_id}", json={"answer": answer}, headers=headers
    )


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_card(page, name):
    return page.get_by_role("region", name=name, exact=True)


@asynccontextmanager
async def use_mobile_viewport(page):
    """Use a 320 px viewport, and assert on exit that the page has no horizontal overflow."""
    original_size = page.viewport_size
    await page.set_viewport_size({"width": 320, "height": 640})
    yield
    assert await page.locator("html").evaluate("html => html.scrollWidth") <= 320
    await page.set_viewport_size(original_size)
