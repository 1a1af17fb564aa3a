import json
import os
import signal
import socket
import subprocess
import sys
import time

import httpx2
import pytest

from middleware.errors import ProxyError
from middleware.local_model import engine
from middleware.local_model.engine import serve_local_model

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PARENT_SCRIPT = """
import json, signal, sys
from middleware.local_model.engine import serve_local_model
signal.signal(signal.SIGINT, lambda *_: None)
with serve_local_model(sys.argv[1]) as engine:
    print(json.dumps(vars(engine)), flush=True)
    sys.stdin.read()
"""


def test_missing_extra_error_suggests_upstream_or_install(monkeypatch):
    monkeypatch.setattr(engine, "find_spec", lambda name: None)
    with pytest.raises(ProxyError, match=r"set an upstream.*--extra local"), serve_local_model():
        pass


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("models/absent.gguf", "no such file"),
        ("gpt-4o", "owner/name"),
        ("", "owner/name"),
        pytest.param("m" * 300, "owner/name", id="too long for a file"),
    ],
)
def test_invalid_model_name_raises_proxy_error(local_extra, name, reason):
    with pytest.raises(ProxyError, match=reason), serve_local_model(name):
        pass


def test_corrupt_gguf_file_raises_load_error(local_extra, tmp_path):
    path = tmp_path / "page.gguf"
    path.write_text("<html>Not found</html>")
    with pytest.raises(ProxyError, match=r"could not load .*magic"), serve_local_model(str(path)):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.timeout(600)  # The first run downloads the model.
def test_server_ignores_sigint_and_exits_with_parent(local_extra, tmp_path, pytestconfig):
    (tmp_path / "middleware.py").write_text("raise SystemExit('the wrong middleware')")
    with subprocess.Popen(
        [sys.executable, "-P", "-c", PARENT_SCRIPT, SMALL_MODEL],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath), "OMP_THREAD_LIMIT": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        try:
            server = engine.Engine(**json.loads(parent.stdout.readline()))
            os.killpg(parent.pid, signal.SIGINT)
            with httpx2.Client(base_url=server.base_url, timeout=100) as client:
                assert client.post("/chat/completions", json={}).status_code == 401
                client.headers["Authorization"] = f"Bearer {server.api_key}"
                check_completions(client)
        finally:
            parent.kill()
    assert wait_until_port_closes(httpx2.URL(server.base_url).port)


def check_completions(client):
    def post_chat(**options):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        body = {"messages": messages, "temperature": 0, "max_tokens": 24, **options}
        return client.post("/chat/completions", json=body).raise_for_status().json()

    text_completion = post_chat()
    assert text_completion["model"] == SMALL_MODEL
    assert "Paris" in text_completion["choices"][0]["message"]["content"]

    json_completion = post_chat(
        response_format={"type": "json_schema", "json_schema": {"schema": CITY_SCHEMA}}
    )
    assert json.loads(json_completion["choices"][0]["message"]["content"]) == {"city": "Paris"}
    assert json_completion["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    # This model is too small to call a tool, so check that the prompt includes it.
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": CITY_SCHEMA}}
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}
    template_response = client.post(client.base_url.join("/apply-template"), json=body)
    assert "get_weather" in template_response.json()["prompt"]


def wait_until_port_closes(port):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return True
        time.sleep(0.05)
    return False
