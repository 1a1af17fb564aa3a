"""The proxy on a real socket, in the test's event loop or as a process of its own."""

import asyncio
import json
from contextlib import asynccontextmanager, nullcontext, suppress

import httpx2
import openai
import uvicorn
import yaml
from prometheus_client.parser import text_string_to_metric_families

from middleware.server.app import create_app
from middleware.server.listener import open_listener
from middleware.settings.schema import Settings
from tests.support.programs import COMMAND, clean_environment, find_free_port, wait_until
from tests.support.spec import validate_response

QUESTION = [{"role": "user", "content": "What is 6 times 7?"}]


def parse_events(text):
    """Return the parsed data of each server-sent event, except `[DONE]`."""
    lines = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def get_streamed_text(chunks, field="content"):
    return "".join(
        choice["delta"].get(field) or "" for chunk in chunks for choice in chunk.get("choices", [])
    )


class Proxy:
    def __init__(self, url, http):
        self.url = url
        self.http = http

    def create_sdk_client(self, base="/v1", key="unused"):
        return openai.AsyncOpenAI(
            base_url=self.url + base, api_key=key, max_retries=0, http_client=self.http
        )

    async def post_chat(self, base="/v1", key=None, headers=None, **body):
        headers = {**({"authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
        body = {"model": "m", "messages": QUESTION, **body}
        return await self.http.post(f"{base}/chat/completions", json=body, headers=headers)

    async def get_metric(self, name, **labels):
        """Return the sum of the samples of metric `name` that match `labels`."""
        families = text_string_to_metric_families((await self.http.get("/metrics")).text)
        samples = [
            sample for family in families for sample in family.samples if sample.name == name
        ]
        assert samples, f"no metric is named {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def _create_http_client(url):
    limits = httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(
        base_url=url,
        timeout=60,
        limits=limits,
        event_hooks={"response": [validate_response]},
        trust_env=False,
        verify=False,
    )


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def run_proxy(settings):
    app = create_app(Settings.model_validate(settings))
    config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = _Server(config)
    with open_listener("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            await wait_until(lambda: server.started)
            async with _create_http_client(url) as http:
                yield Proxy(url, http)
        finally:
            server.should_exit = True
            await server_task


@asynccontextmanager
async def run_proxy_process(
    directory, settings=None, *arguments, port=None, timeout_seconds=60, **variables
):
    """Run `debate-proxy serve` in `directory`. The `Proxy` gets `process`, `config` and `log`."""
    port = port or find_free_port()
    config, log = directory / f"settings-{port}.yaml", directory / f"log-{port}.txt"
    if settings is not None:
        config.write_text(yaml.safe_dump(settings, sort_keys=False))
        arguments = ("--config", str(config), *arguments)
    with log.open("wb") as log_file:
        process = await asyncio.create_subprocess_exec(
            *(COMMAND, "serve", "--port", str(port), *arguments),
            cwd=directory,
            env=clean_environment(**{"DEBATE_PROXY_STATE_DIR": str(directory), **variables}),
            stderr=log_file,
        )

    async def is_ready():
        assert process.returncode is None, log.read_text()
        with suppress(httpx2.TransportError):
            return (await http.get("/readyz", timeout=2)).is_success

    try:
        async with _create_http_client(url := f"http://127.0.0.1:{port}") as http:
            await wait_until(is_ready, timeout_seconds)
            proxy = Proxy(url, http)
            proxy.process, proxy.config, proxy.log = process, config, log
            yield proxy
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
