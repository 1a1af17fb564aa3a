"""Measure the console in Chromium: each protocol on small and large inputs, and the list pages.

python -m benchmarks.console [PROTOCOL | lists ...] [--pictures DIRECTORY]
"""

import argparse
import asyncio
import random
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import orjson
import uvloop
from playwright.async_api import async_playwright

from benchmarks import harness
from benchmarks.harness import Request, build_chat_body, send_requests
from benchmarks.sizes import ENDPOINTS, generate_text

QUESTION = "What is 6 times 7?"
COLUMNS = "ms | Max main-thread task, ms | Max health check, ms"

# Measures with the page's clock, to exclude Playwright's polling delay.
TIMING_SCRIPT = """
const tasks = [];
new PerformanceObserver((list) => tasks.push(...list.getEntries())).observe({type: "longtask"});
const waitForFrame = () =>
  new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
window.waitForPaint = async () => { await waitForFrame(); await waitForFrame(); };
window.measureUntilPresent = async (selector, clickSelector) => {
  const start = clickSelector ? performance.now() : 0;
  if (clickSelector) document.querySelectorAll(clickSelector).forEach((node) => node.click());
  while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 4));
  await waitForFrame();
  const end = performance.now();
  await waitForFrame();
  const measuredTasks = tasks.filter((task) => task.startTime + task.duration > start);
  return [end - start, Math.max(0, ...measuredTasks.map((task) => task.duration))];
};
"""


def generate_document(character_count):
    rng = random.Random(1)
    paragraphs = (generate_text(600, rng) for _ in range(1 + character_count // 400))
    return "\n\n".join(paragraphs)[:character_count]


def generate_inputs(protocol):
    """Yield (case name, form values) pairs for `protocol`."""
    yield "One line", {}
    for megabytes in (0.1, 1):
        text = generate_document(int(megabytes * 1e6))
        yield f"{megabytes} MB question", {"question": f"{text}\n\n{QUESTION}"}
        if "positions" in ENDPOINTS[protocol]:
            yield f"{megabytes} MB source", {"source": text}
    for token_count in (10_000, 100_000):
        yield f"{token_count:,}-token replies", {"model": f"words-{token_count}"}
    if protocol == "panel":
        for agent_count, round_count in ((4, 2), (16, 5)):
            yield f"{agent_count} x {round_count}", {"agents": agent_count, "rounds": round_count}
        yield "16 x 5, 10,000-token replies", {"agents": 16, "rounds": 5, "model": "words-10000"}
    if protocol == "adversarial":
        yield "100,000 tokens of quotes", {"model": "quotes-100000", "source": "the ledger"}


async def run_with_health_checks(proxy, measurement):
    """Return the values of `measurement`, then the maximum concurrent health check latency (ms)."""
    task, max_probe_seconds = asyncio.ensure_future(measurement), 0
    while not task.done():
        (probe,) = await send_requests([proxy.port], [Request("/healthz")], 1)
        max_probe_seconds = max(max_probe_seconds, probe.seconds)
        await asyncio.sleep(0.005)
    return [*task.result(), 1000 * max_probe_seconds]


def parse_debate_id(result):
    return orjson.loads(result.body)["debate"]["id"]


def print_row(*cells):
    print(
        *(cell if isinstance(cell, str) else round(cell) for cell in cells), sep=" | ", flush=True
    )


class ConsoleBenchmark:
    def __init__(self, page, proxy, screenshot_directory):
        self.page, self.proxy, self.screenshot_directory = page, proxy, screenshot_directory
        self.origin = f"http://{harness.HOST}:{proxy.port}"

    async def _measure_until_present(self, selector, click_selector=None):
        return await self.page.evaluate(
            "pair => measureUntilPresent(...pair)", [selector, click_selector]
        )

    async def measure_click(self, button_selector, ready_selector):
        return await run_with_health_checks(
            self.proxy, self._measure_until_present(ready_selector, button_selector)
        )

    async def measure_page_load(self, path, ready_selector):
        async def load_page():
            await self.page.goto(self.origin + path, wait_until="commit")
            return await self._measure_until_present(f"{ready_selector}, [role=alert]")

        timings = await run_with_health_checks(self.proxy, load_page())
        assert not await self.page.get_by_role("alert").all_inner_texts()
        return timings

    async def save_screenshot(self, *name_parts):
        if self.screenshot_directory:
            await self.page.screenshot(
                path=self.screenshot_directory / f"{' '.join(name_parts)}.png"
            )

    async def measure_debate(self, protocol, name, form_values):
        page = self.page
        await self.measure_page_load("/console", "form")
        await page.get_by_label("Endpoint").select_option(protocol)
        await page.evaluate(
            """values => {
              for (const name in values) document.forms[0][name].value = values[name];
              return waitForPaint();
            }""",
            {"question": QUESTION, "model": "m", **form_values},
        )
        run_timings = await self.measure_click(
            "form .primary", ready_selector=".progress:not([aria-busy])"
        )
        assert "Finished" in await page.get_by_role("status").inner_text()
        await self.save_screenshot(protocol, name, "playground")
        path = await page.get_by_role("link", name="Open transcript").get_attribute("href")
        await page.evaluate("sessionStorage.clear()")
        await page.goto("about:blank")
        transcript_timings = await self.measure_page_load(path, ".verdict")
        await self.save_screenshot(protocol, name, "transcript")
        expand_ms = await self.measure_expansion()
        await self.save_screenshot(protocol, name, "expanded")
        print_row(protocol, name, *run_timings, *transcript_timings, expand_ms)

    async def measure_expansion(self):
        """Return the maximum time to expand a collapsed request or verdict section, in ms."""
        max_milliseconds = 0
        for selector in (".request summary", ".request .link", ".verdict .link"):
            if await self.page.locator(selector).count():
                await self.page.locator(selector).last.scroll_into_view_if_needed()
                max_milliseconds = max(
                    max_milliseconds, (await self._measure_until_present("main", selector))[0]
                )
        return max_milliseconds

    async def measure_conversation(self, message_count):
        """Send a long conversation through the API, since the playground cannot, and open it."""
        messages = [{"role": "user", "content": generate_document(500)}] * message_count
        request = Request("/e/panel/v1/chat/completions", {"model": "m", "messages": messages})
        (result,) = await send_requests([self.proxy.port], [request], 1)
        transcript_timings = await self.measure_page_load(
            f"/console/debates/{parse_debate_id(result)}", ".verdict"
        )
        print_row(
            "panel",
            f"{message_count} messages",
            "",
            "",
            "",
            *transcript_timings,
            await self.measure_expansion(),
        )

    async def measure_lists(self):
        """Measure the list pages and exports. Labeled debates accumulate across the cases."""
        proxy, port = self.proxy, self.proxy.port
        for debate_count, character_count in (
            (100, 100),
            (900, 100),
            (25, 100_000),
            (25, 1_000_000),
        ):
            request = Request(
                "/e/panel/v1/chat/completions",
                build_chat_body(generate_document(character_count) + QUESTION),
            )
            for result in await send_requests([port], [request] * debate_count, 1):
                url = f"{self.origin}/console/api/marks/{parse_debate_id(result)}"
                assert (await self.page.request.put(url, data={"answer": "42"})).ok
            name = f"{debate_count} more, of {character_count:,} characters"
            for path in ("debates", "marked"):
                print_row(path, name, *await self.measure_page_load(f"/console/{path}", "td.lead"))
                await self.save_screenshot(path, name)
            for path in ("marked.jsonl", "marked.csv"):
                milliseconds, max_probe_ms = await measure_request(
                    proxy, Request(f"/console/api/{path}")
                )
                print_row(path, name, milliseconds, "", max_probe_ms)
        for character_count in (4000, 40_000):
            text = ("| **a** | `b` |\n|-|-|\n| [c](http://d) | *e* |\n\n" * 1000)[:character_count]
            request = Request("/console/api/markdown", {"texts": [text]})
            milliseconds, max_probe_ms = await measure_request(proxy, request)
            print_row(
                "markdown",
                f"{character_count:,} characters of tables",
                milliseconds,
                "",
                max_probe_ms,
            )


async def measure_request(proxy, request):
    async def send_request():
        (result,) = await send_requests([proxy.port], [request], 1)
        assert result.status == 200, result.body[:300]
        return [1000 * result.seconds]

    return await run_with_health_checks(proxy, send_request())


@asynccontextmanager
async def run_console(screenshot_directory):
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.run_upstream(dissent_rate=0.3) as upstream,
    ):
        settings = {
            "upstreams": {"main": {"base_url": upstream.base_url}},
            "endpoints": {
                name: {"cache": "never", **endpoint} for name, endpoint in ENDPOINTS.items()
            },
            "state_dir": directory,
        }
        with harness.run_proxy(Path(directory), settings) as proxy:
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(
                    executable_path=shutil.which("chromium"),
                    args=["--disable-background-networking"],
                )
                page = await browser.new_page(viewport={"width": 1280, "height": 1200})
                await page.add_init_script(TIMING_SCRIPT)
                yield ConsoleBenchmark(page, proxy, screenshot_directory)


async def main(parts, screenshot_directory):
    async with run_console(screenshot_directory) as console:
        if protocols := [part for part in parts if part != "lists"]:
            print(f"Protocol | Input | Run, {COLUMNS} | Transcript, {COLUMNS} | Expansion, ms")
        for protocol in protocols:
            for name, form_values in generate_inputs(protocol):
                await console.measure_debate(protocol, name, form_values)
        for message_count in (200, 2000) * ("panel" in parts):
            await console.measure_conversation(message_count)
        if "lists" in parts:
            print(f"Page or file | Marked debates | {COLUMNS}")
            await console.measure_lists()
        print(f"The proxy's memory at the end: {console.proxy.get_memory_bytes() / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*ENDPOINTS, "lists"])
    parser.add_argument("--pictures", type=Path, help="output directory for page screenshots")
    args = parser.parse_args()
    uvloop.run(main(args.parts, args.pictures))
