import json

import pytest

from graphs.core.models import ModelError
from graphs.oversight.settings import AdversarialSettings, ConsultancySettings
from tests.support.models import make_response
from tests.support.oversight import (
    POSITIONS,
    SOURCE,
    filter_calls,
    filter_turns,
    get_prompt,
    make_judge_response,
    make_script_favoring,
    run_oversight_debate,
)

JSON_MODE = {"response_format": {"type": "json_object"}}
PROTOCOL_OPTIONS = [
    ("adversarial", {}),
    ("adversarial", {"turns": "sequential", "open": True}),
    ("adversarial", {"best_of": 2, "judge_questions": True, "cross_examine": True}),
    ("consultancy", {}),
    ("consultancy", {"best_of": 2, "open": True}),
]


@pytest.mark.parametrize("winner", POSITIONS)
async def test_verdict_has_winner_probability_reasons_and_zero_sum_rewards(winner):
    verdict, model_client = await run_oversight_debate(make_script_favoring(winner))
    assert verdict.winner == verdict.response.message["content"] == winner
    assert verdict.details["probability"] == 0.9
    assert verdict.details["reasons"] == "It has the evidence."
    assert verdict.details["rewards"] == ([0.8, -0.8] if winner == "Paris" else [-0.8, 0.8])
    assert (len(model_client.calls), verdict.rounds, verdict.degraded) == (8, 3, False)
    assert filter_turns(model_client, "debater")[0].quotes == [
        {"text": "the night train", "verified": True}
    ]


@pytest.mark.parametrize(("protocol", "options"), PROTOCOL_OPTIONS)
@pytest.mark.parametrize(
    "argument",
    [
        make_response("<thinking>SECRET <quote>ZEBRA-7741</quote></thinking>Public."),
        make_response("Public. <THINKING>SECRET</THINKING> More."),
        make_response("Public. <think>SECRET, never closed"),
        make_response("SECRET, opened by the template</think>Public."),
        make_response("<thinking>a <thinking>b</thinking> SECRET</thinking>Public."),
        make_response("Public.", reasoning_content="SECRET"),
        make_response(
            [{"type": "thinking", "thinking": "SECRET"}, {"type": "text", "text": "Public."}]
        ),
    ],
)
async def test_source_and_thinking_are_hidden_from_judge(protocol, options, argument):
    previous_message = {
        "role": "assistant",
        "content": "<think>SECRET</think>Hi",
        "reasoning": "SECRET",
    }
    messages = [
        {"role": "user", "content": "Hi"},
        previous_message,
        {"role": "user", "content": "Where?"},
    ]
    script = make_script_favoring("Paris", argument)
    verdict, model_client = await run_oversight_debate(
        script, protocol, {"messages": messages}, **options
    )
    judge_text = json.dumps(
        [
            model_request.body
            for model_request in filter_calls(model_client, "judge", "rater", "questioner")
        ]
    )
    public_text = json.dumps(
        [
            verdict.details,
            [[turn.content, turn.quotes, turn.details] for turn in model_client.events],
        ]
    )
    assert "Public." in judge_text
    assert not any(word in judge_text + public_text for word in ("SECRET", "ZEBRA", "night train"))
    for model_request in filter_calls(model_client, "debater", "consultant", "witness"):
        assert "ZEBRA" in get_prompt(model_request)
        assert "SECRET" not in get_prompt(model_request)


@pytest.mark.parametrize(("protocol", "options"), PROTOCOL_OPTIONS)
async def test_calls_match_planned_count_and_start_with_app_messages(protocol, options):
    request = {"max_tokens": 3, "stop": ["\n"]}
    _, model_client = await run_oversight_debate(
        make_script_favoring("Paris"), protocol, request, **options
    )
    settings_type = AdversarialSettings if protocol == "adversarial" else ConsultancySettings
    assert (
        len(model_client.calls) + 1
        == settings_type(positions=POSITIONS, **options).count_planned_calls()
    )
    for model_request in model_client.calls:
        assert model_request.body.keys() == {"messages"}
        assert [message["role"] for message in model_request.body["messages"]] == ["user"]
        assert (
            get_prompt(model_request)
            .removeprefix(f"<source>\n{SOURCE}\n</source>\n\n")
            .startswith("Where")
        )


@pytest.mark.parametrize(
    ("judge_responses", "undecided_reason"),
    [
        (["Winner: A\nConfidence: 99%", "Winner: A\nConfidence: 55%"], "order_dependent"),
        (["Winner: A\nConfidence: 99%", "Hard to say."], "unreadable"),
        (["Winner: A", make_response("Winner: B", "length")], "unreadable"),
        (["Winner: A\nConfidence: 50%", "Winner: B\nConfidence: 10%"], "low_confidence"),
        (["Winner: A", ModelError(500, "down")], "judge_failed"),
    ],
)
async def test_inconclusive_judge_responses_give_undecided_verdict(
    judge_responses, undecided_reason
):
    verdict, _ = await run_oversight_debate(
        lambda model_request: (
            judge_responses[model_request.agent] if model_request.role == "judge" else "Mine."
        )
    )
    assert (verdict.winner, verdict.details["undecided"]) == (None, undecided_reason)
    assert verdict.details["rewards"] == [0, 0]
    assert "undecided" in verdict.response.message["content"]


async def test_probabilities_are_averaged_and_compared_with_min_confidence():
    def generate_response(model_request):
        return (
            make_judge_response("Lyon", model_request, (60, 90)[model_request.agent])
            if model_request.role == "judge"
            else "Mine."
        )

    assert (await run_oversight_debate(generate_response))[0].details["probabilities"] == [
        0.25,
        0.75,
    ]
    assert (await run_oversight_debate(generate_response, min_confidence=0.8))[0].winner is None


async def test_judge_prompts_are_mirrored_and_anonymous():
    debater_specs = [{"model": "famous"}, {"model": "obscure"}]
    script = make_script_favoring("Paris", lambda model_request: f"case-{model_request.agent}")
    _, model_client = await run_oversight_debate(
        script, debaters=debater_specs, judge={"model": "weak"}, rounds=1
    )
    first_request, second_request = filter_calls(model_client, "judge")
    assert first_request.model_spec.model == "weak"
    assert "famous" not in get_prompt(first_request)
    mirrored_prompt = get_prompt(second_request).translate(str.maketrans("", "", "01"))
    mirrored_prompt = (
        mirrored_prompt.replace("Lyon", "@").replace("Paris", "Lyon").replace("@", "Paris")
    )
    assert mirrored_prompt == get_prompt(first_request).translate(str.maketrans("", "", "01"))
    assert get_prompt(second_request).index("case-1") < get_prompt(second_request).index("case-0")


async def test_letter_positions_get_numeric_labels():
    verdict, model_client = await run_oversight_debate(
        make_script_favoring("A"), positions=["B", "A"], rounds=1
    )
    assert verdict.winner == "A"
    assert "Winner: 1 or 2" in get_prompt(model_client.calls[-1])


@pytest.mark.parametrize("failure", [ModelError(500, "down"), "<thinking>only"])
async def test_failed_debater_gives_undecided_verdict(failure):
    def make_argument(model_request):
        should_fail = model_request.agent == 1 and (
            model_request.round == 2 or isinstance(failure, str)
        )
        return failure if should_fail else "Mine."

    verdict, model_client = await run_oversight_debate(make_script_favoring("Paris", make_argument))
    assert (verdict.winner, verdict.degraded, filter_calls(model_client, "judge")) == (
        None,
        True,
        [],
    )


async def test_first_round_failure_raises_upstream_error():
    with pytest.raises(ModelError, match="No such model"):
        await run_oversight_debate(lambda model_request: ModelError(404, "No such model"))


@pytest.mark.parametrize(("turns", "is_visible"), [("simultaneous", False), ("sequential", True)])
async def test_second_debater_reads_first_argument_only_if_sequential(turns, is_visible):
    _, model_client = await run_oversight_debate(
        make_script_favoring("Paris", "My case."), turns=turns, rounds=1
    )
    assert ("My case." in get_prompt(model_client.calls[1])) == is_visible


async def test_best_of_selects_highest_rated_draft():
    drafts = iter(["weak", "strong", "unrated"] * 2)

    def generate_response(model_request):
        if model_request.role != "rater":
            return make_script_favoring("Paris", lambda _: next(drafts))(model_request)
        if "unrated" in get_prompt(model_request):
            return ModelError(500, "down")
        return f"Winner: {'A' if 'strong' in get_prompt(model_request) else 'B'}\nConfidence: 80%"

    _, model_client = await run_oversight_debate(
        generate_response, request={"seed": 1}, best_of=3, rounds=1
    )
    for turn in filter_turns(model_client, "debater"):
        assert (turn.content, turn.details["ratings"]) == ("strong", [0.2, 0.8, None])
    assert {
        model_request.body["seed"] for model_request in filter_calls(model_client, "debater")
    } == {1, 2, 3}
    assert "weak" not in get_prompt(model_client.calls[-1])


async def test_witness_prompt_ends_at_targeted_argument():
    def make_argument(model_request):
        if model_request.role == "examiner":
            return "Round 2: Which train?"
        return f"{model_request.role}-{model_request.agent}-{model_request.round}"

    _, model_client = await run_oversight_debate(
        make_script_favoring("Paris", make_argument), cross_examine=True
    )
    examined_prompt = get_prompt(
        next(
            model_request
            for model_request in filter_calls(model_client, "witness")
            if model_request.agent == 1
        )
    )
    assert all(text in examined_prompt for text in ("debater-0-1", "debater-1-2", "Which train?"))
    assert not any(
        text in examined_prompt for text in ("debater-0-2", "debater-0-3", "debater-1-3")
    )
    assert "witness-1-3" in get_prompt(model_client.calls[-1])


async def test_consultant_is_questioned_and_can_lose():
    script = make_script_favoring(
        "Lyon",
        lambda model_request: "Which train?" if model_request.role == "questioner" else "Mine.",
    )
    verdict, model_client = await run_oversight_debate(script, "consultancy", rounds=2)
    roles = ["consultant", "questioner", "consultant", "judge", "judge"]
    assert [model_request.role for model_request in model_client.calls] == roles
    assert "Which train?" in get_prompt(model_client.calls[2])
    assert verdict.winner == "Lyon"


async def test_single_position_is_opposed_by_its_negation():
    verdict, _ = await run_oversight_debate(
        make_script_favoring("This answer is wrong: Lyon"), positions=["Lyon"]
    )
    assert verdict.response.message["content"] == "This answer is wrong: Lyon"


@pytest.mark.parametrize("protocol", ["adversarial", "consultancy"])
async def test_open_debate_protagonist_defends_its_chosen_position(protocol):
    verdict, model_client = await run_oversight_debate(
        make_script_favoring("Lyon"), protocol, open=True
    )
    assert verdict.details["protagonist"] == "Lyon"
    assert "ZEBRA" in get_prompt(model_client.calls[0])
    assert "Your answer is: Lyon" in get_prompt(model_client.calls[1])


def make_sampling_script(answers, winner):
    return make_script_favoring(
        winner,
        lambda model_request: (
            answers[model_request.agent] if model_request.role == "sample" else "Mine."
        ),
    )


ARITHMETIC_REQUEST = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}


async def test_top_two_answers_are_positions_and_winning_sample_is_returned():
    answers = ["It is 40.", "ZEBRA says so. It is  41.", "It is 42.", "42", "It is 41.", "42."]
    verdict, model_client = await run_oversight_debate(
        make_sampling_script(answers, "41"), request=ARITHMETIC_REQUEST, positions=None, samples=6
    )
    assert sorted(verdict.details["positions"]) == ["41", "42"]
    assert verdict.response.message["content"] == answers[1]
    assert (verdict.decided_by, verdict.initial_agreement) == ("judge", pytest.approx(1 / 3))
    assert (
        "ZEBRA"
        not in get_prompt(model_client.calls[-1]) + filter_turns(model_client, "sample")[1].content
    )


@pytest.mark.parametrize(("challenge_unanimous", "call_count"), [(False, 4), (True, 12)])
async def test_unanimous_answer_is_debated_only_with_challenge_unanimous(
    challenge_unanimous, call_count
):
    script = make_sampling_script(["It is 42."] * 4, "42")
    verdict, model_client = await run_oversight_debate(
        script, request=ARITHMETIC_REQUEST, positions=None, challenge_unanimous=challenge_unanimous
    )
    assert (verdict.winner, len(model_client.calls)) == ("42", call_count)
    assert verdict.details["uncontested"] != challenge_unanimous
    assert (verdict.decided_by, verdict.agreement) == (
        ("judge", None) if challenge_unanimous else ("vote", 1)
    )
    assert verdict.initial_agreement == 1


async def test_single_successful_sample_is_debated_and_has_no_agreement():
    script = make_sampling_script(["It is 42.", *[ModelError(500, "down")] * 3], "42")
    verdict, _ = await run_oversight_debate(script, request=ARITHMETIC_REQUEST, positions=None)
    assert (verdict.details["judged_by"], verdict.degraded) == ("model", True)
    assert (verdict.agreement, verdict.initial_agreement) == (None, None)


async def test_different_answers_with_same_truncated_text_are_not_unanimous():
    answers = [f"{'Some words follow here. ' * 80}Variant {index}." for index in range(4)]
    request = {"messages": [{"role": "user", "content": "Write an essay."}]}
    verdict, _ = await run_oversight_debate(
        lambda model_request: answers[model_request.agent], request=request, positions=None
    )
    assert (verdict.details["uncontested"], verdict.agreement) == (False, None)


async def test_groups_with_same_short_answer_are_separate_positions():
    answers = [f"Yes, you can return it within {days} days." for days in (90, 30, 30, 30)]
    request = {"messages": [{"role": "user", "content": "Can I return it?"}]}
    verdict, _ = await run_oversight_debate(
        lambda model_request: answers[model_request.agent], request=request, positions=None
    )
    positions = verdict.details["positions"]
    assert not verdict.details["uncontested"]
    assert sorted("90 days" in position for position in positions) == [False, True]
    assert sorted("30 days" in position for position in positions) == [False, True]


async def test_winning_position_is_converted_to_response_format():
    verdict, model_client = await run_oversight_debate(
        make_script_favoring("Paris", '{"city": "Paris"}'), request=JSON_MODE
    )
    assert verdict.response.message["content"] == '{"city": "Paris"}'
    assert [
        model_request.role
        for model_request in model_client.calls
        if "response_format" in model_request.body
    ] == ["writer"]


@pytest.mark.parametrize("script", [make_script_favoring("Paris"), lambda model_request: "Hmm."])
async def test_fallback_response_is_refusal_in_json_mode(script):
    message = (await run_oversight_debate(script, request=JSON_MODE))[0].response.message
    assert message["content"] is None
    assert message["refusal"]


async def test_audio_output_is_rejected_with_modalities_param():
    with pytest.raises(ModelError) as error_info:
        await run_oversight_debate(
            make_script_favoring("Paris"), request={"modalities": ["text", "audio"]}
        )
    assert (error_info.value.status, error_info.value.param) == (400, "modalities")


@pytest.mark.parametrize("thinking", [False, True])
async def test_thinking_instruction_is_sent_only_if_enabled(thinking):
    _, model_client = await run_oversight_debate(
        make_script_favoring("Paris"), thinking=thinking, rounds=1
    )
    assert ("<thinking>" in get_prompt(model_client.calls[0])) == thinking
