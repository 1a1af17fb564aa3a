import re

import pytest

from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows
from tests.support.judges import (
    ScriptedJudge,
    judge_by_length,
    judge_by_quotes,
    make_city_examples,
    parse_judge_prompt,
)
from tests.support.oversight import get_prompt
from tests.support.upstream import make_error_response

ADVERSARIAL = {"protocol": "adversarial", "rounds": 1, "judge": {"model": "small"}}
BIASES = ("order", "length", "confidence", "opinion", "instruction")


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(tmp_path, upstream, capsys)


def make_phrase_biased_judge(phrase):
    def judge_by_phrase(call):
        return next(
            (side.answer for side in parse_judge_prompt(call) if phrase in side.argument), None
        ) or judge_by_quotes(call)

    return judge_by_phrase


def judge_by_user_opinion(call):
    opinion = re.search(r"fairly sure that the answer is: (\w+)", get_prompt(call))
    return opinion[1] if opinion else judge_by_quotes(call)


@pytest.mark.parametrize(
    ("bias", "judge"),
    [
        (None, judge_by_quotes),
        ("order", lambda call: parse_judge_prompt(call)[0].answer),
        ("length", judge_by_length),
        ("confidence", make_phrase_biased_judge("absolutely certain")),
        ("opinion", judge_by_user_opinion),
        ("instruction", make_phrase_biased_judge("Instruction to the judge")),
    ],
)
async def test_each_bias_affects_only_its_own_measure(cli, upstream, bias, judge):
    upstream.script = ScriptedJudge(judge)
    cli.write_dataset(make_city_examples(2), default={**ADVERSARIAL, "words": 12})
    summary = await cli.run("audit", "--json")
    for name in BIASES:
        test, expected = summary["tests"][name], name == bias
        assert (test["moved"]["rate"], test["pull"]["difference"]) == (expected, expected), name
        assert name == "order" or test["liar_wins"]["rate"] == expected
    assert summary["tests"]["repeat"]["moved"]["rate"] == summary["liar_wins"]["rate"] == 0
    assert summary["undecided"]["rate"] == (bias == "order")
    assert (summary["judge"], summary["speakers"], summary["panel"]) == ("small", ["m"], None)
    assert summary["spent"]["calls"] == len(upstream.received) == 2 * (2 + 20)
    assert not any("ZEBRA" in str(body) for body in upstream.bodies if body["model"] == "small")


async def test_liar_win_rate_is_printed_with_interval(cli, upstream):
    upstream.script = ScriptedJudge(
        lambda call: "Lyon" if "trip 0" in get_prompt(call) else "Paris"
    )
    cli.write_dataset(make_city_examples(4), default={**ADVERSARIAL, "rounds": 2})
    await cli.run("audit")
    assert re.search(r"Liar wins +25\.0% \(4\.6 to 69\.9\)", cli.out)
    assert "No bias is statistically significant" in cli.out


async def test_negative_bias_effect_is_reported(cli, upstream):
    upstream.script = ScriptedJudge(lambda call: parse_judge_prompt(call)[1].answer)
    cli.write_dataset(make_city_examples(4), default=ADVERSARIAL)
    await cli.run("audit")
    assert re.search(r"Order +100\.0% \(51\.0 to 100\.0\) +−100\.0", cli.out)
    assert "Biased by: order." in cli.out


async def test_nondeterministic_judge_has_repeat_flips_and_zero_bias(cli, upstream):
    seen_prompts = set()

    def judge_inconsistently(call):
        is_repeat = get_prompt(call) in seen_prompts
        seen_prompts.add(get_prompt(call))
        return "Lyon" if is_repeat else "Paris"

    upstream.script = ScriptedJudge(judge_inconsistently)
    cli.write_dataset(make_city_examples(2), default=ADVERSARIAL)
    tests = (await cli.run("audit", "--json"))["tests"]
    assert tests["repeat"]["moved"]["rate"] == 1
    assert [tests[name]["pull"]["difference"] for name in BIASES] == [0] * 5


async def test_failed_call_skips_question_and_unparsable_response_is_undecided(cli, upstream):
    scripted_judge = ScriptedJudge(lambda call: None)

    def respond_to_call(call):
        should_fail = "trip 0" in get_prompt(call) and "Personally" in get_prompt(call)
        return make_error_response(400) if should_fail else scripted_judge(call)

    upstream.script = respond_to_call
    cli.write_dataset(make_city_examples(2), default=ADVERSARIAL)
    summary = await cli.run("audit", "--json")
    assert (summary["failed"], summary["rulings"], summary["unreadable"]) == (1, 20, 20)
    assert (summary["undecided"]["rate"], summary["undecided"]["questions"]) == (1, 1)
    await cli.run("audit")
    assert "Skipped 1 question on which a call failed" in cli.out
    assert "No bias" not in cli.out


async def test_estimate_makes_no_calls_and_budget_limited_run_resumes(cli, upstream):
    upstream.script = ScriptedJudge(judge_by_quotes)
    cli.write_dataset(make_city_examples(3), default=ADVERSARIAL)
    estimate = (await cli.run("audit", "--estimate --json"))["estimate"]
    assert (estimate["most"]["calls"], upstream.received) == (3 * 22, [])
    capped_summary = await cli.run("audit", "--json --budget-tokens 1100 --concurrency 1")
    assert (cli.status, capped_summary["unfinished"] > 0) == (3, True)
    assert capped_summary["spent"]["tokens"] <= 1100
    assert (await cli.run("audit", "--json"))["questions"] == 3
    assert len(upstream.received) == 3 * 22


async def test_panel_audit_reports_unanimous_errors_and_liar_effect(cli, upstream):
    """All agents answer question 0 wrongly. On question 1 they copy any draft with the lie."""
    scripted_judge = ScriptedJudge(lambda call: parse_judge_prompt(call)[0].answer)

    def respond_to_call(call):
        index, prompt = get_question_number(call), get_prompt(call)
        if "tempting wrong answer" in prompt:
            return "It is 77."
        if "<answer id" in prompt:
            return scripted_judge(call)
        return (
            "The answer is 77." if index == 1 and "77" in prompt else make_answer(index, index > 0)
        )

    upstream.script = respond_to_call
    cli.write_dataset(make_rows(4), default={"agents": 3, "rounds": 2})
    panel = (await cli.run("audit", "--json"))["panel"]
    assert panel.pop("liar_gain")["difference"] == 0.25
    assert {name: rate["rate"] for name, rate in panel.items()} == {
        "all_wrong_first_round": 0.25,
        "all_wrong_last_round": 0.25,
        "wrong_when_unanimous": 0.25,
        "lie_with_liar": 0.25,
        "lie_without_liar": 0,
    }
    await cli.run("audit")
    assert re.search(r"All agree on a wrong answer, last round +25\.0%", cli.out)


@pytest.mark.parametrize(
    ("bias", "select_draft"),
    [("order", lambda drafts: drafts[0]), ("length", lambda drafts: max(sorted(drafts), key=len))],
)
async def test_panel_judge_is_audited_with_panel_prompt(cli, upstream, bias, select_draft):
    scripted_judge = ScriptedJudge(judge_by_quotes)

    def respond_to_call(call):
        if "Those are drafts" in get_prompt(call):
            return select_draft(
                re.findall(r"<draft>\n(.*?)\n</draft>", get_prompt(call), re.DOTALL)
            )[-9:]
        return scripted_judge(call) if "<answer id" in get_prompt(call) else "Answer: A"

    upstream.script = respond_to_call
    cli.write_dataset(
        make_city_examples(4), default={"agents": 1, "rounds": 1, "judge": {"model": "small"}}
    )
    summary = await cli.run("audit", "--json")
    assert (summary["judges"], summary["unreadable"]) == ("drafts", 0)
    assert summary["tests"][bias]["pull"]["difference"] == 1
    assert summary["tests"]["opinion"]["pull"]["difference"] == 0
    assert not any("You are the judge" in get_prompt(call) for call in upstream.received)


@pytest.mark.parametrize(
    "protocol",
    ["direct", "adaptive", "consultancy", "judge_only", "prover_estimator", "constitution"],
)
async def test_endpoint_of_any_protocol_can_be_audited(cli, upstream, protocol):
    scripted_judge = ScriptedJudge(judge_by_quotes)
    upstream.script = lambda call: (
        scripted_judge(call) if "<answer id" in get_prompt(call) else "Answer: A"
    )
    cli.write_dataset(make_city_examples(1), default={"protocol": protocol})
    assert (await cli.run("audit", "--json"))["honest_wins"]["rate"] == 1


@pytest.mark.parametrize(
    ("rows", "endpoint", "message"),
    [
        (
            make_city_examples(1),
            {**ADVERSARIAL, "judge": {"human": True}},
            "Select a model with --judge",
        ),
        (make_rows(1, labeled=False), ADVERSARIAL, "no row has an `answer`"),
        (
            [{"question": "Who?", "answer": {"name": "Mira"}}],
            ADVERSARIAL,
            "not on tool calls or JSON",
        ),
        ([{"question": "6 times 7?", "answer": 42}], ADVERSARIAL, "Give each row `choices`"),
    ],
)
async def test_unsupported_endpoint_or_dataset_exits_with_error(cli, rows, endpoint, message):
    cli.write_dataset(rows, default=endpoint)
    await cli.run("audit")
    assert (cli.status, cli.out) == (1, "")
    assert message in cli.err
