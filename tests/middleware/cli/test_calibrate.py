"""`calibrate` against a scripted upstream, and its result served by the real HTTP server."""

import asyncio
import math
import re

import pytest
import yaml
from aiohttp import web

from graphs.voting.confidence import Calibration
from middleware.cli.main import main
from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows
from tests.support.upstream import USAGE, make_error_response

VOTE = {"agents": [{"model": name} for name in "abc"], "rounds": 1}
OUTDATED_CALIBRATION = {"models": ["x", "y"], "sample_size": 9, "intercept": 0}
ROW_COUNT = 60
LENGTH_FEATURES = {"log_length": round(math.log(USAGE["completion_tokens"]), 1)}


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    upstream.script = respond_by_difficulty
    return CliRunner(tmp_path, upstream, capsys)


def respond_by_difficulty(received):
    """By question number modulo 6: `c` is wrong from 3, `b` from 4, `a` and `z` at 5."""
    number, model = get_question_number(received), received.body["model"]
    is_correct = number % 6 < {"b": 4, "c": 3}.get(model, 5)
    return f"The answer is {number if is_correct else number + 1000 * ord(model[0])}."


def respond_with_logprobs(received):
    """Odd questions get a wrong answer, with a lower token probability."""
    number = get_question_number(received)
    choice = {"message": {"content": make_answer(number, number % 2 == 0)}, "finish_reason": "stop"}
    if received.body.get("logprobs"):
        token = {"token": "x", "logprob": -0.5 if number % 2 else -0.01, "bytes": None}
        choice["logprobs"] = {"content": [{**token, "top_logprobs": []}]}
    metadata = {"id": "chatcmpl-1", "created": 1, "model": "m", "usage": USAGE}
    return web.json_response({**metadata, "choices": [{"index": 0, **choice}]})


async def post_question(proxy, number):
    messages = [{"role": "user", "content": f"What is {number} plus zero?"}]
    return (await proxy.post_chat(messages=messages)).json()


async def test_served_confidence_equals_the_fitted_prediction(cli, start_proxy):
    cli.write_dataset(make_rows(ROW_COUNT), default={**VOTE, "cache_ttl_seconds": 5})
    summary = await cli.run("calibrate", "--json")
    (fit,) = summary["fits"]
    recommended = summary["recommended"]
    assert (cli.status, fit["questions"], summary["spent"]["calls"]) == (0, 60, 180)
    assert yaml.safe_load(summary["yaml"]) == {"endpoints": {"default": recommended}}
    assert recommended["cache_ttl_seconds"] == 5 and fit["auroc"]["value"] > 0.85

    calibration, proxy = Calibration(**recommended["calibration"]), await start_proxy(recommended)
    features_by_number = {
        0: {"vote:a": 1, "vote:b": 1, "vote:c": 1},
        3: {"vote:a": 1, "vote:b": 1, "vote:c": -1, "runner_up": 1},
    }
    for number, features in features_by_number.items():
        confidence = (await post_question(proxy, number))["debate"]["confidence"]
        assert (
            confidence == round(calibration.predict_confidence(features | LENGTH_FEATURES), 4) > 0.8
        )
    assert (await post_question(proxy, 5))["debate"]["confidence"] < 0.6


@pytest.mark.parametrize(
    "changes",
    [
        {"min_agreement": 1},
        {"min_confidence": 0.99},
        {"min_confidence": 0.99, "calibration": OUTDATED_CALIBRATION},
    ],
)
async def test_thresholds_are_kept_and_do_not_change_the_fit(cli, start_proxy, changes):
    cli.write_dataset(make_rows(30), default=VOTE, strict={**VOTE, **changes})
    expected = (await cli.run("calibrate", "--json"))["recommended"]
    summary = await cli.run("calibrate", "--json --endpoint strict")
    assert summary["recommended"] == {**changes, **expected}
    assert summary["spent"]["calls"] == 0
    proxy = await start_proxy(summary["recommended"])
    assert (await post_question(proxy, 5))["debate"]["abstained"]


@pytest.mark.parametrize("protocol", ["panel", "adaptive"])
@pytest.mark.parametrize(
    ("threshold", "escalated_count"), [({}, None), ({"min_confidence": 0.7}, 20)]
)
async def test_each_stage_is_fitted_on_the_rows_that_reach_it_when_served(
    cli, upstream, start_proxy, protocol, threshold, escalated_count
):
    stages = [{**VOTE, "protocol": protocol, **threshold}, {"protocol": "direct", "model": "z"}]
    cli.write_dataset(make_rows(ROW_COUNT), default={"protocol": "cascade", "stages": stages})
    summary = await cli.run("calibrate", "--json")
    call_count = len(upstream.received)
    proxy = await start_proxy(summary["recommended"])
    debates = [(await post_question(proxy, number))["debate"] for number in range(ROW_COUNT)]
    served_count = sum(debate["stage"] == 1 for debate in debates)
    assert [fit["questions"] for fit in summary["fits"]] == [ROW_COUNT, served_count]
    assert served_count == (escalated_count or {"panel": 30, "adaptive": 20}[protocol])
    # Without a threshold, a served adaptive stage skips a sample that cannot reach its lead.
    skipped_count = served_count if protocol == "adaptive" and not threshold else 0
    assert len(upstream.received) == 2 * call_count - skipped_count
    assert None not in [debate["confidence"] for debate in debates]


async def test_stage_that_no_row_reaches_is_not_calibrated(cli):
    last_stage = {"protocol": "direct", "model": "z"}
    stages = [VOTE, {**last_stage, "calibration": OUTDATED_CALIBRATION}]
    cli.write_dataset(make_rows(3), default={"protocol": "cascade", "stages": stages})
    summary = await cli.run("calibrate", "--json")
    assert summary["recommended"]["stages"][1] == last_stage
    assert [(fit["stage"], fit["auroc"]) for fit in summary["fits"]] == [(0, None)]

    stages[1]["min_confidence"] = 0.5
    await cli.run("calibrate")
    assert cli.status == 1 and "min_confidence" in cli.err


async def test_stage_of_another_protocol_is_kept_and_not_run(cli, upstream):
    stages = [VOTE, {"protocol": "adversarial"}]
    cli.write_dataset(make_rows(12), default={"protocol": "cascade", "stages": stages})
    summary = await cli.run("calibrate", "--json")
    assert summary["recommended"]["stages"][1] == {"protocol": "adversarial", "model": "m"}
    assert len(upstream.received) == 36


async def test_logprobs_calibrate_a_direct_endpoint(cli, upstream, start_proxy):
    upstream.script = respond_with_logprobs
    cli.write_dataset(make_rows(40), default={"protocol": "direct"})
    summary = await cli.run("calibrate", "--json")
    assert summary["fits"][0]["auroc"]["value"] == 1
    replayed = await cli.run("calibrate", "--json")
    assert (replayed["spent"]["calls"], replayed["fits"]) == (0, summary["fits"])

    proxy = await start_proxy(summary["recommended"])
    completion = await post_question(proxy, 1)
    features = {"has_logprobs:m": 1, "token_logit:m": -math.log(math.expm1(0.5)), **LENGTH_FEATURES}
    expected = Calibration(**summary["recommended"]["calibration"]).predict_confidence(features)
    assert completion["debate"]["confidence"] == round(expected, 4) < 0.1
    assert completion["choices"][0]["logprobs"] is None


async def test_no_logprobs_option_sends_none(cli, upstream):
    cli.write_dataset(make_rows(4), default=VOTE)
    await cli.run("calibrate", "--no-logprobs")
    assert [body.get("logprobs") for body in upstream.bodies] == [None] * 12


async def test_model_that_rejects_logprobs_is_asked_once(cli, upstream, start_proxy):
    upstream.script = lambda received: (
        make_error_response(400, "Unsupported parameter.")
        if received.body["model"] == "b" and "logprobs" in received.body
        else respond_with_logprobs(received)
    )
    cli.write_dataset(make_rows(10), default=VOTE)
    summary = await cli.run("calibrate", "--json --concurrency 1")
    assert (summary["failed_calls"], len(upstream.received)) == ({}, 31)
    await post_question(await start_proxy(summary["recommended"]), 0)
    logprobs_by_model = {body["model"]: body.get("logprobs") for body in upstream.bodies[31:]}
    assert (logprobs_by_model, len(upstream.bodies)) == ({"a": True, "b": None, "c": True}, 34)


async def test_calls_recorded_by_eval_are_reused(cli):
    cli.write_dataset(make_rows(6), default=VOTE)
    await cli.run("eval")
    assert (await cli.run("calibrate", "--json"))["spent"]["calls"] == 0


async def test_failed_questions_are_omitted_from_the_fit(cli, upstream):
    upstream.script = lambda received: (
        make_error_response(400) if get_question_number(received) == 2 else "The answer is 0."
    )
    cli.write_dataset(make_rows(5), default={"protocol": "direct"})
    summary = await cli.run("calibrate", "--json")
    assert summary["recommended"]["calibration"]["sample_size"] == 4
    assert (summary["fits"][0]["accuracy"]["value"], len(summary["warnings"])) == (0.25, 3)


async def test_estimate_makes_no_calls_and_budget_stops_the_run(cli, upstream):
    stages = [VOTE, {"protocol": "direct", "model": "z"}]
    cli.write_dataset(make_rows(30), default={"protocol": "cascade", "stages": stages})
    estimate = (await cli.run("calibrate", "--json --estimate"))["estimate"]
    assert (estimate["least"]["calls"], estimate["most"]["calls"]) == (90, 120)
    assert not upstream.received
    summary = await cli.run("calibrate", "--json --max-tokens 5 --budget-tokens 600")
    assert (cli.status, summary["unfinished"] > 0) == (3, True)
    summary = await cli.run("calibrate", "--json --max-tokens 5")
    assert (cli.status, summary["unfinished"], len(upstream.received)) == (0, 0, 105)


@pytest.mark.parametrize(
    ("endpoint", "labeled", "expected_text"),
    [
        ({"protocol": "adversarial"}, True, "adversarial"),
        ({"protocol": "cascade", "stages": [{"protocol": "adversarial"}]}, True, "cascade"),
        ({"model": None}, True, "--model"),
        (VOTE, False, "`answer`"),
    ],
)
async def test_unusable_input_is_an_error_before_any_call(
    cli, upstream, endpoint, labeled, expected_text
):
    cli.write_dataset(make_rows(5, labeled), default=endpoint)
    await cli.run("calibrate")
    assert (cli.status, upstream.received) == (1, [])
    assert expected_text in cli.err


async def test_tables_and_report_show_the_fit(cli, tmp_path):
    cli.write_dataset(make_rows(30), default={"agents": [{"model": "a<b>"}, {"model": "c"}]})
    await cli.run("calibrate")
    assert re.search(r"AUROC +\d\.\d{3} \(\d\.\d{3} to \d\.\d{3}\)", cli.out)
    assert "intercept:" in cli.out
    report = (tmp_path / "calibrate-default.html").read_text()
    assert report.count("<svg") == 2 and "a&lt;b&gt;" in report and "a<b>" not in report


async def test_check_names_both_compositions_and_ask_shows_the_confidence(cli, capsys, tmp_path):
    cli.write_dataset(make_rows(12), default=VOTE)
    recommended = (await cli.run("calibrate", "--json"))["recommended"]

    async def run_command(endpoint, *arguments):
        settings = {**cli.settings, "endpoints": {"default": endpoint}}
        (tmp_path / "served.yaml").write_text(yaml.safe_dump(settings))
        status = await asyncio.to_thread(main, [*arguments, "--config", "served.yaml"])
        return status, capsys.readouterr().err

    status, stderr = await run_command({**recommended, "agents": VOTE["agents"][:2]}, "check")
    assert status == 1 and re.search(r"endpoints\.default.*a, b, c;.*a, b;.*calibrate", stderr)
    status, stderr = await run_command(recommended, "ask", "What is 0 plus zero?")
    assert status == 0 and re.search(r"confidence \d\d%", stderr)
