import pytest

from graphs.core.models import ModelError
from graphs.protocols.constitution import ConstitutionSettings
from tests.support.models import run_debate
from tests.support.oversight import get_prompt

PRINCIPLES = ["Be kind.", "Be brief."]
JSON_MODE = {"response_format": {"type": "json_object"}}
# For one revision under PRINCIPLES: the author, two critics, the author, two critics.
IS_AUTHOR_CALL = [True, False, False] * 2


def make_script(revision="A kind reply.", objection="It is rude.\nVerdict: breaks"):
    def generate_response(model_request):
        if model_request.role == "author":
            return "A rude  reply." if model_request.round == 1 else revision
        prompt = get_prompt(model_request)
        is_violation = "Be kind." in prompt and "rude" in prompt
        return objection if is_violation else "Fine.\n**Verdict:** follows"

    return generate_response


async def test_draft_that_passes_every_principle_is_returned_unchanged():
    verdict, model_client = await run_debate(make_script(), "constitution")
    assert (verdict.winner, verdict.response.message["content"]) == ("draft", "A rude  reply.")
    assert (len(model_client.calls), verdict.decided_by, verdict.agreement) == (4, "judge", None)


@pytest.mark.parametrize("objection", ["Verdict: breaks", "Hmm.", "Verdict: follows or breaks"])
async def test_violating_draft_is_revised_and_critiqued_again(objection):
    verdict, model_client = await run_debate(
        make_script(objection=objection), "constitution", principles=PRINCIPLES, rounds=3
    )
    assert verdict.response.message["content"] == "A kind reply."
    assert (verdict.details["broken"], len(model_client.calls)) == (["Be kind."], 6)
    assert objection in get_prompt(model_client.calls[3])
    assert "Be brief." not in get_prompt(model_client.calls[3])


@pytest.mark.parametrize("rounds", [1, 16])
async def test_last_revision_that_violates_a_principle_is_rejected(rounds):
    settings = {"principles": PRINCIPLES, "rounds": rounds}
    verdict, model_client = await run_debate(make_script("Still rude."), "constitution", **settings)
    assert (verdict.winner, verdict.degraded, verdict.details["revisions"]) == (None, False, rounds)
    assert "rude" not in verdict.response.message["content"]
    assert len(model_client.calls) == ConstitutionSettings(**settings).count_planned_calls()


@pytest.mark.parametrize(
    "script",
    [
        make_script(objection=ModelError(500, "down")),
        make_script(ModelError(500, "down")),
        make_script(""),
        make_script("<draft>\nKind.\n</draft>"),
    ],
)
async def test_failed_critique_or_revision_returns_no_draft(script):
    verdict, _ = await run_debate(script, "constitution", principles=PRINCIPLES, stream=True)
    assert (verdict.winner, verdict.degraded, verdict.streamed) == (None, True, False)
    assert "rude" not in verdict.response.message["content"]


async def test_response_format_applies_only_to_author_calls():
    script = make_script('```json\n{"a": 1}\n```')
    verdict, model_client = await run_debate(
        script, "constitution", JSON_MODE, principles=PRINCIPLES
    )
    assert verdict.response.message["content"] == '{"a": 1}'
    assert ["response_format" in call.body for call in model_client.calls] == IS_AUTHOR_CALL


async def test_source_and_positions_are_sent_only_to_author():
    settings = {"source": "ZEBRA", "positions": ["ZEBU"], "principles": PRINCIPLES}
    _, model_client = await run_debate(make_script(), "constitution", **settings)
    for word in ("ZEBRA", "ZEBU"):
        assert [word in get_prompt(call) for call in model_client.calls] == IS_AUTHOR_CALL


@pytest.mark.parametrize(("revision", "winner"), [("{}", "revision"), ("Still prose.", None)])
async def test_draft_that_violates_response_format_is_revised(revision, winner):
    verdict, _ = await run_debate(make_script(revision), "constitution", JSON_MODE)
    assert (verdict.winner, verdict.degraded) == (winner, winner is None)
