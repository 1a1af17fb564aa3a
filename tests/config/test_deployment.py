"""Validates the example settings files and compose.yaml."""

import re
from pathlib import Path

import pytest
import yaml

from middleware.cli.main import main
from middleware.settings.loader import load_settings

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_example_settings_pass_check(path, monkeypatch, capsys):
    for name in re.findall(r"\$\{(\w+)", path.read_text()):
        monkeypatch.setenv(name, f"value-of-{name}")
    assert main(["check", "--config", str(path)]) == 0
    assert "valid" in capsys.readouterr().out


def test_compose_ports_are_loopback_and_mount_sources_exist():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        sources = [volume.partition(":")[0] for volume in service["volumes"]]
        assert all((ROOT / source).is_dir() for source in sources if source.startswith("."))
    assert "ports" not in SERVICES["redis"]


def test_compose_stop_grace_period_exceeds_drain_seconds():
    drain_seconds = load_settings(ROOT / "config/settings.yaml", environ={}).drain_seconds
    assert int(SERVICES["proxy"]["stop_grace_period"].removesuffix("s")) > drain_seconds
