"""`check`, `ask` and `eval` on a cascade and on an endpoint that abstains."""

import json

import pytest
import yaml

from tests.middleware.test_cascade import VOTE, make_cascade, script_by_model
from tests.support.programs import run_command


@pytest.fixture
def run_with_settings(upstream, tmp_path):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    endpoints = {"smart": make_cascade(verification_rate=1), "strict": {**VOTE, "min_agreement": 1}}
    settings = {"upstreams": {"main": {"base_url": upstream.url}}, "endpoints": endpoints}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))

    async def run_successfully(*arguments):
        process = await run_command(tmp_path, *arguments, "--config", "settings.yaml")
        assert process.returncode == 0, process.stderr
        return process

    return run_successfully


async def test_check_lists_the_models_of_each_stage(run_with_settings):
    stdout = (await run_with_settings("check")).stdout
    assert "smart: cascade on a, b, strong, at most 3 calls\n    stage 0: a, b," in stdout


async def test_ask_reports_the_stage_and_an_abstention(run_with_settings):
    process = await run_with_settings("ask", "6 x 7?", "--endpoint", "smart")
    assert process.stdout == "42\n"
    assert "(stage 1)" in process.stderr
    process = await run_with_settings("ask", "6 x 7?", "--endpoint", "strict")
    assert "required agreement" in process.stdout


async def test_eval_scores_a_cascade_and_an_abstention(run_with_settings, tmp_path):
    (tmp_path / "data.jsonl").write_text(json.dumps({"question": "6 x 7?", "answer": "42"}))
    arguments = ("eval", "data.jsonl", "--endpoint", "smart", "--endpoint", "strict")
    endpoints = json.loads((await run_with_settings(*arguments, "--json")).stdout)["endpoints"]
    assert (endpoints["smart"]["correct"], endpoints["smart"]["calls"]) == (1, 3)
    assert (endpoints["strict"]["correct"], endpoints["strict"]["undecided"]) == (0, 1)
    assert "Judge" not in (await run_with_settings(*arguments)).stdout
