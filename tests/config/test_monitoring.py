"""Tests the dashboards and alerts against a real Prometheus."""

import asyncio
import json
import math
import re
import runpy
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2
import jsonschema_rs
import pytest
import yaml

from middleware.settings.schema import Settings
from middleware.telemetry.metrics import Metrics
from tests.support.programs import find_free_port, require_executable, wait_until
from tests.support.proxy import run_proxy_process
from tests.support.upstream import make_error_response

ROOT = Path(__file__).parents[2]
PROMETHEUS_DIRECTORY = ROOT / "config/prometheus"
DASHBOARD_PATHS = sorted((ROOT / "config/grafana/dashboards").glob("*.json"))
# From Grafana's Foundation SDK, under the Apache 2.0 license in the same directory.
GRAFANA_SCHEMA_PATH = Path(__file__).parent / "grafana_schema/dashboard.jsonschema.json"
RULE_TEST_NAMES = sorted(path.name for path in PROMETHEUS_DIRECTORY.glob("*.test.yml"))
RULES = yaml.safe_load((PROMETHEUS_DIRECTORY / "alerts.yml").read_text())["groups"][0]["rules"]
ALERTS = [rule for rule in RULES if "alert" in rule]
QUERIES = [
    target["expr"]
    for path in DASHBOARD_PATHS
    for panel in json.loads(path.read_text())["panels"]
    for target in panel.get("targets", [])
]


def make_cascade(*models, **settings):
    vote = {"agents": [{"model": model} for model in models], "rounds": 1}
    stages = [vote, {"protocol": "direct", "model": "strong"}]
    return {"protocol": "cascade", "stages": stages, **settings}


# Every Grafana version can provision the classic dashboard format from a file.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2:DeprecationWarning")
def test_committed_dashboards_match_generator_output(tmp_path):
    runpy.run_path(str(ROOT / "scripts/dashboards.py"))["write_dashboards"](tmp_path)
    generated_files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert generated_files == {path.name: path.read_text() for path in DASHBOARD_PATHS}


@pytest.mark.parametrize("path", DASHBOARD_PATHS, ids=lambda path: path.stem)
def test_dashboards_match_grafana_schema(path):
    schema = json.loads(GRAFANA_SCHEMA_PATH.read_text())
    jsonschema_rs.validate(schema, json.loads(path.read_text()))


@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yml", f"test rules {' '.join(RULE_TEST_NAMES)}"]
)
def test_promtool_passes(arguments):
    subprocess.run(
        [require_executable("promtool"), *arguments.split()], cwd=PROMETHEUS_DIRECTORY, check=True
    )


@pytest.mark.parametrize("name", [rule["alert"] for rule in ALERTS])
def test_each_alert_is_tested_and_in_the_runbook(name):
    assert any(name in (PROMETHEUS_DIRECTORY / file).read_text() for file in RULE_TEST_NAMES)
    assert name in (ROOT / "docs/runbook.md").read_text()


def test_metrics_are_registered_at_startup_and_documented():
    endpoints = {"cascade": make_cascade("m")}
    text = Metrics(Settings(upstreams={"main": {}}, endpoints=endpoints)).render_metrics().decode()
    series = set(re.findall(r"^\w+", text, re.MULTILINE))
    queried_series = re.findall(
        r"debate_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    )
    assert set(queried_series) <= series
    assert all(name.startswith("debate_") for name in series)
    documented_metrics = re.findall(
        r"^\| `(debate_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M
    )
    assert set(re.findall(r"# TYPE (\w+)", text)) == set(documented_metrics)


@asynccontextmanager
async def run_prometheus(directory, replicas):
    """Run a Prometheus that scrapes `replicas`, and yield a function that queries it."""
    settings = yaml.safe_load((PROMETHEUS_DIRECTORY / "prometheus.yml").read_text())
    settings["global"]["scrape_interval"] = "1s"
    settings["rule_files"] = [str(PROMETHEUS_DIRECTORY / name) for name in settings["rule_files"]]
    targets = [replica.url.removeprefix("http://") for replica in replicas]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{find_free_port()}"
    command = [require_executable("prometheus"), f"--web.listen-address={address}"]
    command += [
        f"--config.file={directory}/prometheus.yml",
        f"--storage.tsdb.path={directory}/data",
    ]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.DEVNULL)

    async def run_query(expression):
        for name, value in {"__rate_interval": "5m", "__range": "5m", "endpoint": ".*"}.items():
            expression = expression.replace(f"${name}", value)
        with suppress(httpx2.TransportError):
            response = await http.post("/api/v1/query", data={"query": expression})
            assert response.status_code in (200, 503), response.text
            if response.is_success:
                return [float(sample["value"][1]) for sample in response.json()["data"]["result"]]
        return []

    try:
        async with httpx2.AsyncClient(base_url=f"http://{address}", trust_env=False) as http:
            yield run_query
    finally:
        process.kill()
        await process.wait()


def reply_by_model(request):
    """Reply by model name. The default model answers 40 or 41 in round 1, and 42 afterwards."""
    if request.body["model"] == "broken":
        return make_error_response(500)
    if request.body["model"] in ("agreeable", "strong"):
        return "The answer is 42."
    if request.body["model"] == "judge":
        return "The answer is 7."
    if request.is_first_round:
        return f"The answer is {41 if request.index % 3 else 40}."
    return "The answer is 42."


@pytest.mark.timeout(300)
async def test_every_query_has_data_from_two_replicas(tmp_path, upstream, redis_server):
    upstream.script = reply_by_model
    settings = {
        "upstreams": {"main": {"base_url": upstream.url, "retries": 0}},
        "redis_url": redis_server.url,
        "prices": {
            **{name: {"input": 1, "output": 2} for name in ("m", "agreeable")},
            "strong": {"input": 10, "output": 20},
        },
        "endpoints": {
            "judged": {"model": "m", "judge": {"model": "judge"}},
            "degraded": {"model": "m", "agents": [{}, {}, {"model": "broken"}]},
            "trial": {"model": "m", "shadow": 1},
            "early": make_cascade("agreeable", "agreeable", cache="never"),
            "verified": make_cascade("agreeable", "agreeable", verification_rate=1),
            "unpriced": make_cascade("agreeable", "judge"),
            "abstaining": {
                "agents": [{"model": "agreeable"}, {"model": "judge"}],
                "rounds": 1,
                "min_agreement": 1,
            },
        },
    }
    # These queries return 0 for healthy replicas.
    zero_queries = {"sum(1 - debate_redis_up)", "sum(1 - debate_settings_valid)"}
    pending_queries = set(QUERIES) - zero_queries - {"debate_in_flight"}

    async def all_queries_have_data():
        for expression in list(pending_queries):
            if any(math.isfinite(value) and value > 0 for value in await run_query(expression)):
                pending_queries.remove(expression)
        await asyncio.sleep(0.5)
        return not pending_queries

    async def are_replicas_scraped():
        await asyncio.sleep(0.2)
        return await run_query("debate_in_flight") == [0, 0]

    async with (
        run_proxy_process(tmp_path, settings) as first_replica,
        run_proxy_process(tmp_path, settings) as second_replica,
        run_prometheus(tmp_path, [first_replica, second_replica]) as run_query,
    ):
        await wait_until(are_replicas_scraped, 90)
        for replica in (first_replica, second_replica):
            for model in ("m", "agreeable", *settings["endpoints"], "broken"):
                await replica.post_chat(
                    model=model, temperature=0, stream=replica is second_replica
                )
        with suppress(TimeoutError):
            await wait_until(all_queries_have_data, 60)
        assert not pending_queries
        (net_savings,) = [query for query in QUERIES if "cascade_baseline" in query]
        assert (await run_query(net_savings.replace("$endpoint", "verified")))[0] < 0
        assert await run_query(net_savings.replace("$endpoint", "unpriced")) == []
        assert [await run_query(expression) for expression in zero_queries] == [[0], [0]]
        assert await run_query('count(count_values("hash", debate_settings_hash))') == [1]
