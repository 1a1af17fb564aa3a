"""The real hub client against a hub on loopback, in a process with isolated caches."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from middleware.local_model.engine import DEFAULT_MODEL

pytestmark = pytest.mark.usefixtures("local_extra")

COMMIT = "1" * 40
FETCH_SCRIPT = """
import sys
from middleware.errors import ProxyError
from middleware.local_model.weights import fetch_model
for name in sys.argv[1:]:
    repo, _, quant = name.partition(":")
    try:
        print(fetch_model(repo, quant or None))
    except ProxyError as error:
        print(error)
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        owner, name, *path_segments = (
            self.path.split("?")[0].removeprefix("/api/models").split("/")[1:]
        )
        files = self.server.repos.get(f"{owner}/{name}")
        body = b"" if files is None else self.build_body(files, path_segments)
        self.send_response(404 if files is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def build_body(self, files, path_segments):
        if path_segments[:1] == ["resolve"]:
            return files["/".join(path_segments[2:])]
        if path_segments[:1] == ["tree"]:
            tree = [
                {
                    "type": "file",
                    "path": path,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for path, data in files.items()
            ]
            return json.dumps(tree).encode()
        return json.dumps({"id": "any/name", "sha": COMMIT}).encode()

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.repos, server.request_count = {}, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch_models(hub, tmp_path, pytestconfig):
    env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    def run_fetch_script(*names):
        command = [sys.executable, "-c", FETCH_SCRIPT, *names]
        output = subprocess.check_output(command, env=env, cwd=pytestconfig.rootpath, text=True)
        return output.splitlines()

    return run_fetch_script


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_cached_models_need_no_hub_requests(hub, fetch_models, checkpoint):
    shards = {
        f"Q8_0/m-Q8_0-0000{shard_number}-of-00002.gguf": b"part %d" % shard_number
        for shard_number in (1, 2)
    }
    hub.repos = {
        f"{DEFAULT_MODEL}-GGUF": {"smollm2-1.7b-instruct-q4_k_m.gguf": b"official"},
        "some/gguf": {"m-Q4_0.gguf": b"four bits", **shards},
        "some/llama": read_files(checkpoint[0]),
    }
    names = (DEFAULT_MODEL, "some/gguf:Q8_0", "some/gguf", "some/llama")

    paths = fetch_models(*names)
    official_path, sharded_path, single_file_path, converted_path = map(Path, paths)
    assert official_path.read_bytes() == b"official"
    assert sorted(read_files(sharded_path.parent).values()) == [b"part 1", b"part 2"]
    assert single_file_path.read_bytes() == b"four bits"
    assert converted_path.read_bytes().startswith(b"GGUF")

    hub.request_count = 0
    assert fetch_models(*names) == paths
    assert hub.request_count == 0


def test_default_model_is_converted_when_official_gguf_is_unavailable(
    hub, fetch_models, checkpoint
):
    hub.repos = {DEFAULT_MODEL: read_files(checkpoint[0])}
    assert Path(fetch_models(DEFAULT_MODEL)[0]).read_bytes().startswith(b"GGUF")


def test_failed_fetch_reports_cause_and_caches_no_model(hub, fetch_models, checkpoint, tmp_path):
    files = read_files(checkpoint[0])
    hub.repos = {
        "some/gguf": {"m-Q4_0.gguf": b"four bits"},
        "some/part": {"m-00001-of-00002.gguf": b"one of two"},
        "some/notes": {"README.md": b"notes"},
        "some/cut": files | {"model.safetensors": files["model.safetensors"][:-100]},
        "some/bad-config": files | {"config.json": b'{"model_type": "llama"}'},
    }
    expected = {
        "some/unknown": "HTTP 404",
        "some/gguf:Q8_0": "It has m-Q4_0.gguf",
        "some/part": "no complete GGUF model",
        "some/notes": "neither GGUF files",
        "some/cut": "corrupt",
        "some/bad-config": "corrupt",
    }
    for output_line, reason in zip(fetch_models(*expected), expected.values(), strict=True):
        assert reason in output_line
    assert {path.suffix for path in tmp_path.glob("cache/debate-proxy/**/*.*")} <= {".lock"}


def test_unreachable_hub_is_reported(hub, fetch_models):
    hub.shutdown()
    hub.server_close()
    assert "cannot be reached" in fetch_models(DEFAULT_MODEL)[0]


@pytest.mark.parametrize(
    ("files", "quantization", "expected"),
    [
        (["m.Q2_K.gguf", "m.Q4_K_M.gguf", "m.Q8_0.gguf"], None, ["m.Q4_K_M.gguf"]),
        (["m-bf16.gguf", "m-f16.gguf"], "F16", ["m-f16.gguf"]),
        (["mmproj-f16.gguf", "odd.gguf"], None, ["odd.gguf"]),
        (["m-Q4_0-00001-of-00002.gguf"], None, []),
    ],
)
def test_gguf_selection_prefers_complete_model_with_quantization(files, quantization, expected):
    from middleware.local_model.weights import select_gguf_files

    assert select_gguf_files(files, quantization) == expected
