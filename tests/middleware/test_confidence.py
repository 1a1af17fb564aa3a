"""Calibrated confidence and abstention, through the real HTTP server."""

import math

import pytest
from pydantic import BaseModel, ValidationError

from middleware.settings.endpoint import Endpoint
from tests.support.proxy import QUESTION, get_streamed_text, parse_events

AGENTS = [{"model": name} for name in "abc"]
CALIBRATION = {
    "models": ["a", "b", "c"],
    "sample_size": 400,
    "intercept": -0.5,
    "weights": {"vote:a": 1, "vote:b": 1, "vote:c": 0.5, "runner_up": -0.25},
}
ENDPOINT = {"agents": AGENTS, "rounds": 1, "calibration": CALIBRATION}


def script_answers(upstream, answers):
    upstream.script = lambda received: answers["abc".find(received.body["model"])]


@pytest.mark.parametrize(("answers", "logit"), [("111", 2), ("112", 0.75), ("121", -0.25)])
async def test_confidence_follows_the_coefficients(start_proxy, upstream, answers, logit):
    script_answers(upstream, answers)
    debate = (await (await start_proxy(ENDPOINT)).post_chat()).json()["debate"]
    assert debate["confidence"] == pytest.approx(1 / (1 + math.exp(-logit)), abs=1e-4)


@pytest.mark.parametrize("protocol", ["direct", "panel"])
@pytest.mark.parametrize(
    ("feature", "message", "value"),
    [
        ("log_length", "42", 1.6),
        ("invalid", "42", 0),
        ("invalid", {"content": "The answer is 4", "finish_reason": "length"}, 1),
        ("invalid", {"content": None, "refusal": "No."}, 1),
        ("no_answer", "42", 0),
        ("no_answer", "It depends on the context. There are many views. Each has merit.", 1),
    ],
)
async def test_features_describe_the_response(
    start_proxy, upstream, protocol, feature, message, value
):
    upstream.script = lambda received: message
    calibration = {"models": ["m"], "sample_size": 1, "intercept": 0, "weights": {feature: 1}}
    counts = {"agents": 1, "rounds": 1} if protocol == "panel" else {}
    proxy = await start_proxy({"protocol": protocol, **counts, "calibration": calibration})
    debate = (await proxy.post_chat()).json()["debate"]
    assert debate["confidence"] == pytest.approx(1 / (1 + math.exp(-value)), abs=1e-4)


@pytest.mark.parametrize("overrides", [{"agents": 2}, {"rounds": 2}, {"judge": True}])
async def test_request_that_changes_the_panel_gets_no_confidence(start_proxy, overrides):
    debate = (await (await start_proxy(ENDPOINT)).post_chat(debate=overrides)).json()["debate"]
    assert (debate["confidence"], debate["abstained"]) == (None, False)


@pytest.mark.parametrize(("model", "has_confidence"), [("a", True), ("other", False)])
async def test_request_for_another_model_gets_no_confidence(start_proxy, model, has_confidence):
    calibration = {**CALIBRATION, "models": ["a"] * 3, "weights": {"vote:a": 1}}
    proxy = await start_proxy({"rounds": 1, "calibration": calibration})
    debate = (await proxy.post_chat(model=model)).json()["debate"]
    assert (debate["confidence"] is not None) == has_confidence


@pytest.mark.parametrize(
    "changes",
    [
        {"agents": AGENTS[:2]},
        {"agents": [*AGENTS[:2], {"model": "d"}]},
        {"rounds": 2},
        {"judge": True},
        {"calibration": {**CALIBRATION, "weights": {"vote:d": 1}}},
        {"calibration": None, "min_confidence": 0.9},
    ],
)
def test_calibration_of_another_panel_is_rejected(changes):
    with pytest.raises(ValidationError):
        Endpoint.model_validate({**ENDPOINT, **changes})


@pytest.mark.parametrize("threshold", [{"min_confidence": 0.8}, {"min_agreement": 1}])
async def test_abstention_is_a_refusal_that_the_sdk_parses(start_proxy, upstream, threshold):
    class Result(BaseModel):
        value: int

    script_answers(upstream, ['{"value": 1}', '{"value": 1}', '{"value": 2}'])
    completions = (
        (await start_proxy({**ENDPOINT, **threshold})).create_sdk_client().chat.completions
    )
    for _ in range(2):
        completion = await completions.parse(
            model="m", messages=QUESTION, response_format=Result, temperature=0
        )
    message, debate = completion.choices[0].message, completion.debate
    assert (message.content, message.parsed, bool(message.refusal)) == (None, None, True)
    assert (debate["abstained"], debate["cached"]) == (True, False)


async def test_abstaining_endpoint_streams_nothing_of_its_judge(start_proxy, upstream):
    script_answers(upstream, "123")
    proxy = await start_proxy({"agents": AGENTS, "rounds": 1, "judge": True, "min_agreement": 0.5})
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert (get_streamed_text(chunks), bool(get_streamed_text(chunks, "refusal"))) == ("", True)


@pytest.mark.parametrize(
    ("answers", "stage", "abstained"), [("1119", 0, False), ("1121", 1, False), ("1129", 1, True)]
)
async def test_min_confidence_escalates_and_last_stage_abstains(
    start_proxy, upstream, answers, stage, abstained
):
    script_answers(upstream, answers)
    calibration = {
        "models": ["z"],
        "sample_size": 90,
        "intercept": 0,
        "weights": {"prior_support": 1},
    }
    last_stage = {"protocol": "direct", "model": "z", "calibration": calibration}
    stages = [{**settings, "min_confidence": 0.8} for settings in (ENDPOINT, last_stage)]
    proxy = await start_proxy({"protocol": "cascade", "stages": stages})
    debate = (await proxy.post_chat()).json()["debate"]
    assert (debate["stage"], debate["abstained"]) == (stage, abstained)
