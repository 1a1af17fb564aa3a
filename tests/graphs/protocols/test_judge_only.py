import pytest

from tests.support.oversight import get_prompt, make_judge_response, run_oversight_debate


@pytest.mark.parametrize("sees_source", [False, True])
async def test_judge_reads_source_only_if_enabled_and_never_publishes_it(sees_source):
    def generate_response(model_request):
        return make_judge_response("Paris", model_request).replace(
            "the evidence", get_prompt(model_request)[:120] + "."
        )

    verdict, model_client = await run_oversight_debate(
        generate_response, "judge_only", sees_source=sees_source
    )
    assert verdict.winner == "Paris"
    assert ["ZEBRA" in get_prompt(model_request) for model_request in model_client.calls] == [
        sees_source
    ] * 2
    assert "ZEBRA" not in str([verdict.details, [turn.content for turn in model_client.events]])
