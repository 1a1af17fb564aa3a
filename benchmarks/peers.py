"""Run the baseline proxies, LiteLLM and optillm, each from its own virtual environment."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.harness import HOST, Server, find_free_port, run_server

# LiteLLM does not start without a key.
LITELLM_KEY = f"sk-{secrets.token_hex(32)}"


@contextmanager
def run_litellm(
    venv_directory: Path, directory: Path, upstream: Server, redis: Server | None
) -> Iterator[Server]:
    """Run LiteLLM, with a Redis response cache if `redis` is given."""
    model = {"model": "openai/m", "api_base": upstream.base_url, "api_key": "none"}
    settings: dict = {"callbacks": ["prometheus"]}
    if redis:
        settings |= {
            "cache": True,
            "cache_params": {"type": "redis", "host": HOST, "port": redis.port},
        }
    config = {
        "model_list": [{"model_name": "m", "litellm_params": model}],
        "litellm_settings": settings,
        "general_settings": {"master_key": LITELLM_KEY},
    }
    config_path, port = directory / "litellm.yaml", find_free_port()
    config_path.write_text(yaml.safe_dump(config))
    # Without this variable, LiteLLM downloads its price list at startup.
    command = ["env", "LITELLM_LOCAL_MODEL_COST_MAP=True", str(venv_directory / "bin/litellm")]
    command += [
        "--config",
        str(config_path),
        "--host",
        HOST,
        "--port",
        str(port),
        "--telemetry",
        "False",
    ]
    with run_server(command, port, directory / "litellm.log") as server:
        yield server


@contextmanager
def run_optillm(venv_directory: Path, directory: Path, upstream: Server) -> Iterator[Server]:
    port = find_free_port()
    command = [
        "env",
        "OPENAI_API_KEY=none",
        "HF_HUB_OFFLINE=1",
        str(venv_directory / "bin/optillm"),
    ]
    command += ["--base-url", upstream.base_url, "--host", HOST, "--port", str(port)]
    with run_server(command, port, directory / "optillm.log") as server:
        yield server
