import json

import pytest

from graphs.core.models import ModelError
from graphs.oversight.claim_tree import parse_estimates, parse_subclaims
from graphs.protocols.prover_estimator import ProverEstimatorSettings
from tests.support.oversight import (
    filter_calls,
    get_prompt,
    make_judge_response,
    run_oversight_debate,
)


def make_script(root="80%", estimates="1: 90%\n2: 70%", leaf_winner="true", rule="all", split=None):
    def generate_response(model_request):
        prompt = get_prompt(model_request)
        if model_request.role == "judge":
            return make_judge_response(leaf_winner, model_request) if leaf_winner else "Hmm."
        if "Split the claim" in prompt:
            depth = model_request.round
            subclaim_list = f"1. Left {depth}\n2. Right {depth}\nRule: {rule}\nDirection: higher"
            return split or f"<thinking>1. SECRET</thinking>{subclaim_list}"
        if "How likely is the claim" in prompt:
            return f"Probability: {root}"
        if "How likely is each" in prompt:
            return estimates
        return "2" if "only its number" in prompt else "See <quote>night train</quote>."

    return generate_response


async def run_prover_estimator(script, **settings):
    return await run_oversight_debate(script, "prover_estimator", **settings)


async def test_tree_contains_claims_probabilities_and_payoffs():
    verdict, model_client = await run_prover_estimator(make_script())
    root = verdict.details["tree"]
    middle = root["subclaims"][1]
    leaf = middle["subclaims"][1]
    assert (verdict.winner, verdict.details["probability"]) == ("Paris", 0.8)
    assert (leaf["claim"], leaf["probability"], leaf["ruling"]) == ("Right 2", 0.7, True)
    assert [subclaim["chosen"] for subclaim in root["subclaims"]] == [False, True]

    expected = 0.8 / 8 + (0.63 - 0.8) / 4 + (0.63 - 0.7) / 2 + (1 - 0.7)
    assert verdict.details["expected_rewards"] == pytest.approx([expected, -expected])
    root_sampled_value, middle_sampled_value = (
        all(subclaim["drawn"] for subclaim in node["subclaims"]) for node in (root, middle)
    )
    sampled_reward = (
        root["drawn"] / 8
        + (root_sampled_value - 0.8) / 4
        + (middle_sampled_value - 0.7) / 2
        + (1 - 0.7)
    )
    assert verdict.details["rewards"] == pytest.approx([sampled_reward, -sampled_reward])
    assert (
        len(model_client.calls) + 1
        == ProverEstimatorSettings(positions=["x"]).count_planned_calls()
    )


async def test_judge_prompt_contains_only_leaf_and_verified_quotes():
    verdict, model_client = await run_prover_estimator(make_script())
    judge_text = json.dumps(
        [model_request.body for model_request in filter_calls(model_client, "judge")]
    )
    assert "Right 2" in judge_text
    assert "<verified_quote>night train</verified_quote>" in judge_text
    assert not any(word in judge_text for word in ("ZEBRA", "SECRET", "Left"))
    assert "SECRET" not in json.dumps(verdict.details)


@pytest.mark.parametrize(
    ("script", "winner", "undecided"),
    [
        (make_script("10%", "1: 90%\n2: 5%", "false"), "Lyon", None),
        (make_script(estimates="1: 10%\n2: 90%", rule="any"), "Paris", None),
        (make_script(split="It is plain as it stands."), "Paris", None),
        (make_script(leaf_winner="false"), None, "estimator_refuted"),
        (make_script(estimates="1: 10%\n2: 90%"), None, "estimator_refuted"),
        (make_script(root="50%"), None, "low_confidence"),
        (make_script(root="high"), None, "speaker_failed"),
        (make_script(estimates="1: 90%"), None, "speaker_failed"),
        (make_script(estimates=ModelError(500, "down")), None, "speaker_failed"),
        (make_script(leaf_winner=None), None, "unreadable"),
    ],
)
async def test_root_estimate_decides_only_if_path_is_consistent(script, winner, undecided):
    verdict, _ = await run_prover_estimator(script)
    assert (verdict.winner, verdict.details["undecided"]) == (winner, undecided)
    assert sum(verdict.details["rewards"]) == 0


def test_subclaims_and_estimates_are_parsed_in_common_formats():
    text = "1) <verified_quote>One\n- Two</verified_quote>\n- Rule: any\n3. Three\n4. Four"
    assert [claim.text for claim in parse_subclaims(text, 3)] == ["One", "Two", "Three"]
    claims = parse_subclaims(text, 2)
    assert parse_estimates("1. Two: 1 (100%)\n2. One: 2 (0%)", claims) == [0, 1]
    assert parse_estimates("1. She left in 1951: 80%\n2: 0.5", claims) == [0.8, 0.5]
    assert parse_estimates("80% and 20%", claims) == [0.8, 0.2]
