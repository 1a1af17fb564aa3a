"""`debate-proxy serve` as a process: starting, reloading, draining and logging."""

import asyncio
import json
import socket
from contextlib import closing

import pytest
import yaml

from middleware.errors import ProxyError, SettingsError
from middleware.server.listener import open_listener
from middleware.server.options import ServerOptions
from middleware.settings.reloader import LiveSettings
from tests.support.programs import find_free_port, wait_until
from tests.support.proxy import QUESTION, run_proxy_process
from tests.support.upstream import make_chunk, make_error_response, send_events

UPSTREAM = {"base_url": "http://127.0.0.1:9/v1"}
UPSTREAM_WITH_KEY = {"upstreams": {"main": {**UPSTREAM, "api_key": "sk-upstream"}}}
KEYS = {"keys": {"app": {"key": "sk-app"}}}


@pytest.fixture
def make_options(tmp_path, monkeypatch):
    for name in ("REDIS_URL", "DEBATE_PROXY_KEY", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def make_server_options(settings, host="127.0.0.1", workers=1):
        (config := tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
        return ServerOptions(config, None, host, 8000, workers, "info", "instance")

    return make_server_options


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_public_host_with_upstream_key_requires_caller_keys(make_options, host):
    with pytest.raises(SettingsError, match="Refusing to listen"):
        make_options(UPSTREAM_WITH_KEY, host).load_validated_settings()
    assert make_options({**UPSTREAM_WITH_KEY, **KEYS}, host).load_validated_settings().keys
    assert make_options({"upstreams": {"main": UPSTREAM}}, host).load_validated_settings().upstreams


def test_multiple_workers_require_redis(make_options):
    with pytest.raises(SettingsError, match="needs Redis"):
        make_options(UPSTREAM_WITH_KEY, workers=2).load_validated_settings()


def test_upstream_at_listen_address_is_rejected(make_options):
    with pytest.raises(SettingsError, match="this proxy itself"):
        make_options(
            {"upstreams": {"main": {"base_url": "http://localhost:8000/v1"}}}
        ).load_validated_settings()


def test_port_in_use_raises_proxy_error():
    with (
        open_listener("127.0.0.1", 0) as listener,
        pytest.raises(ProxyError, match="already in use"),
    ):
        open_listener("127.0.0.1", listener.getsockname()[1])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        (None, "No such file"),
        ("upstreams: [", "not valid YAML"),
        (yaml.safe_dump(UPSTREAM_WITH_KEY), "last key"),
        (
            yaml.safe_dump({**UPSTREAM_WITH_KEY, **KEYS, "redis_url": "redis://127.0.0.1:9"}),
            "needs a restart",
        ),
    ],
)
async def test_invalid_or_unsafe_settings_edit_is_rejected(make_options, monkeypatch, text, reason):
    monkeypatch.setattr("middleware.settings.reloader.POLL_SECONDS", 0.01)
    options, changes = make_options({**UPSTREAM_WITH_KEY, **KEYS}), []
    live_settings = LiveSettings(options.config_path, options.load_validated_settings)
    original_settings = live_settings.current
    options.config_path.unlink() if text is None else options.config_path.write_text(text)
    reload_task = asyncio.create_task(live_settings.watch_file(changes.append))
    await wait_until(lambda: changes)
    reload_task.cancel()
    assert reason in str(changes[0])
    assert live_settings.current is original_settings


async def test_reloading_continues_after_failed_edit(make_options, monkeypatch):
    def apply_change(change):
        changes.append(change)
        if len(changes) == 1:
            raise ValueError("sk-upstream")

    monkeypatch.setattr("middleware.settings.reloader.POLL_SECONDS", 0.01)
    options, changes = make_options(UPSTREAM_WITH_KEY), []
    live_settings = LiveSettings(options.config_path, options.load_validated_settings)
    reload_task = asyncio.create_task(live_settings.watch_file(apply_change))
    make_options({**UPSTREAM_WITH_KEY, **KEYS})
    await wait_until(lambda: len(changes) == 2)
    assert str(changes[1]).endswith("cannot be used (ValueError)")
    assert not live_settings.current.keys
    make_options({**UPSTREAM_WITH_KEY, "drain_seconds": 7})
    await wait_until(lambda: live_settings.current.drain_seconds == 7)
    reload_task.cancel()


async def test_indirect_proxy_loop_returns_508(tmp_path):
    port, relay_tasks = find_free_port(), []

    async def copy_stream(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay_connection(reader, writer):
        relay_tasks.append(asyncio.current_task())
        proxy_reader, proxy_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy_stream(reader, proxy_writer), copy_stream(proxy_reader, writer))

    async with await asyncio.start_server(relay_connection, "127.0.0.1", 0) as balancer:
        url = f"http://127.0.0.1:{balancer.sockets[0].getsockname()[1]}/v1"
        async with run_proxy_process(tmp_path, port=port, OPENAI_BASE_URL=url) as proxy:
            response = await proxy.post_chat()
        await asyncio.gather(*relay_tasks)
    assert response.status_code == 508
    assert "the proxy itself" in response.json()["error"]["message"]
    assert len(relay_tasks) <= 3


async def test_valid_settings_reload_and_invalid_settings_are_ignored(tmp_path, upstream):
    def build_settings(rounds):
        endpoints = {"default": {"agents": 2, "rounds": rounds}}
        return {"upstreams": {"main": {"base_url": upstream.url}}, "endpoints": endpoints}

    async def get_round_count():
        return (await proxy.post_chat(temperature=0)).json()["debate"]["rounds"]

    async def has_settings_metric(name, value):
        return await proxy.get_metric(f"debate_settings_{name}") == value

    async def delay_slow_model(received):
        if received.body["model"] == "slow":
            await reload_event.wait()
        return "The answer is 42."

    upstream.script, reload_event = delay_slow_model, asyncio.Event()
    async with run_proxy_process(tmp_path, build_settings(1)) as proxy:
        first_hash = await proxy.get_metric("debate_settings_hash")
        pending_requests = asyncio.create_task(proxy.post_chat(model="slow"))
        await wait_until(lambda: upstream.received)
        assert await get_round_count() == 1

        proxy.config.write_text(yaml.safe_dump(build_settings(3)))
        await wait_until(lambda: "settings reloaded" in proxy.log.read_text())
        reload_event.set()
        assert (await pending_requests).json()["debate"]["rounds"] == 1
        assert await get_round_count() == 3
        assert not await has_settings_metric("hash", first_hash)

        proxy.config.write_text(yaml.safe_dump(build_settings(0)))
        await wait_until(lambda: has_settings_metric("valid", 0))
        assert "endpoints.default.rounds" in proxy.log.read_text()
        assert await get_round_count() == 3

        proxy.config.write_text(yaml.safe_dump(build_settings(1)))
        await wait_until(lambda: has_settings_metric("valid", 1))
        assert await has_settings_metric("hash", first_hash)


def build_raw_request(**fields):
    body = json.dumps({"model": "m", "messages": QUESTION, **fields}).encode()
    head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
    return f"{head}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


async def test_sigterm_completes_running_requests_and_logs_no_secret(tmp_path, upstream):
    async def handle_request(received):
        if received.body["model"] == "refused":
            return make_error_response(400, f"Bad prompt: {received.body['messages']} sk-upstream")
        await released.wait()
        return "The answer is 42, privately."

    upstream.script, released = handle_request, asyncio.Event()
    main = {"base_url": upstream.url, "api_key": "sk-upstream"}
    settings = {"upstreams": {"main": main}, **KEYS}
    async with run_proxy_process(tmp_path, settings, OPENAI_LOG="debug") as proxy:
        port = proxy.http.base_url.port
        assert (await proxy.post_chat(key="sk-wrong")).status_code == 401
        assert (await proxy.post_chat(key="sk-app", model="refused")).status_code == 400
        upstream.received.clear()
        pending_requests = [
            asyncio.create_task(proxy.post_chat(key="sk-app", stream=stream))
            for stream in (False, True)
        ]
        await wait_until(lambda: len(upstream.received) == 6)
        metrics = (await proxy.http.get("/metrics")).text
        reader, idle_writer = await asyncio.open_connection("127.0.0.1", port)

        proxy.process.terminate()
        await wait_until(lambda: "draining" in proxy.log.read_text())
        idle_writer.write(
            build_raw_request().replace(b"host:", b"authorization: Bearer sk-app\r\nhost:")
        )
        await wait_until(lambda: len(upstream.received) == 9)
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection("127.0.0.1", port)
        released.set()

        unstreamed_response, streamed_response = await asyncio.gather(*pending_requests)
        assert "42" in unstreamed_response.json()["choices"][0]["message"]["content"]
        assert streamed_response.text.endswith("data: [DONE]\n\n")
        late_response = await reader.read()
        idle_writer.close()
        assert late_response.startswith(b"HTTP/1.1 200")
        assert b"connection: close" in late_response
        assert await proxy.process.wait() == 0

    log = proxy.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert unstreamed_response.headers["x-debate-id"] in [line.get("debate_id") for line in lines]
    for secret in ("sk-", "6 times 7", "privately"):
        assert secret not in log + metrics


async def test_stalled_client_is_disconnected_without_blocking_others(
    start_proxy, upstream, monkeypatch
):
    async def stream_indefinitely(received):
        if received.body["model"] == "m":
            return "The answer is 42."
        return await send_events(received.request, generate_events())

    def generate_events():
        for _ in range(64):
            yield make_chunk(content="x" * 2**18)
        while True:
            yield make_chunk(content="x")
            yield asyncio.sleep(0.05)

    monkeypatch.setattr("middleware.api.streaming.SEND_TIMEOUT_SECONDS", 0.5)
    upstream.script = stream_indefinitely
    proxy = await start_proxy({"protocol": "direct"})
    with socket.socket() as stalled_client:
        stalled_client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled_client.connect(("127.0.0.1", proxy.http.base_url.port))
        stalled_client.sendall(build_raw_request(model="endless", stream=True))
        await wait_until(lambda: upstream.received)
        assert (await proxy.post_chat()).is_success
        await wait_until(lambda: proxy.get_metric("debate_debates_total", result="cancelled"))
        assert await proxy.get_metric("debate_in_flight") == 0
