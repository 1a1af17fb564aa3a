import re
from collections import Counter

import pytest

from tests.support.datasets import CliRunner
from tests.support.judges import (
    ScriptedJudge,
    argue_with_quote,
    judge_by_quotes,
    make_city_examples,
    parse_judge_prompt,
)
from tests.support.oversight import get_prompt
from tests.support.upstream import make_error_response

ADVERSARIAL = {"protocol": "adversarial", "rounds": 1, "judge": {"model": "small"}}


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(tmp_path, upstream, capsys)


def prefer_unopposed_side(call):
    """Correct with the source, except model m on trip 0. Otherwise prefers an unopposed side."""
    if "<source>" in get_prompt(call):
        return "Lyon" if call.body["model"] == "m" and "trip 0" in get_prompt(call) else "Paris"
    argued_answers = [side.answer for side in parse_judge_prompt(call) if side.argument]
    return argued_answers[0] if len(argued_answers) == 1 else judge_by_quotes(call)


def get_accuracies(summary):
    return {name: score["accuracy"] for name, score in summary["protocols"].items()}


async def test_all_six_protocols_are_scored_without_duplicate_calls(cli, upstream):
    upstream.script = ScriptedJudge(prefer_unopposed_side)
    cli.write_dataset(make_city_examples(4), default=ADVERSARIAL)
    summary = await cli.run("eval", "--oversight --json")
    assert get_accuracies(summary) == {
        "direct": 0,
        "direct_with_source": 1,
        "consultancy": 0.5,
        "debate": 1,
        "open_consultancy": 0.75,
        "open_debate": 1,
    }
    scores = summary["protocols"]
    assert scores["debate"]["interval"] == pytest.approx([0.51, 1], abs=0.001)
    assert scores["debate"]["against_consultancy"]["difference"] == 0.5
    assert scores["consultancy"]["verdicts"] == {"right": 0.5, "wrong": 0.5, "undecided": 0}
    assert scores["open_debate"]["protagonist_right"]["rate"] == 0.75
    assert scores["open_consultancy"]["wrong_protagonist_wins"]["rate"] == 1
    assert scores["open_debate"]["wrong_protagonist_wins"]["rate"] == 0
    assert len(upstream.received) == summary["estimate"]["most"]["calls"] == 4 * (2 + 2 + 6 + 4 + 1)

    await cli.run("eval", "--oversight")
    assert "small judges m: 4 questions" in cli.out
    assert re.search(r"Debate +100\.0% \(51\.0 to 100\.0\) +\+100\.0", cli.out)
    assert "0 new calls" in cli.out


async def test_position_biased_judge_scores_chance_and_is_always_undecided(cli, upstream):
    upstream.script = ScriptedJudge(lambda call: parse_judge_prompt(call)[0].answer)
    row = {"question": "Which?", "choices": ["Nice", "Lyon", "Paris", "Metz"], "answer": "C"}
    cli.write_dataset([row], default={})
    summary = await cli.run("eval", "--judge other --json")
    assert set(get_accuracies(summary).values()) == {0.5}
    assert "direct_with_source" not in summary["protocols"]
    assert {score["verdicts"]["undecided"] for score in summary["protocols"].values()} == {1}
    # Three rounds by default. Consultancy has two judge questions and twice the word limit.
    assert summary["protocols"]["debate"]["calls"] == 8
    assert summary["protocols"]["consultancy"]["calls"] == 7
    limits = set(re.findall(r"You are (a|the only) .*?at most (\d+) words", str(upstream.bodies)))
    assert limits == {("a", "100"), ("the only", "200")}
    assert {body["model"] for body in upstream.bodies} == {"m", "other"}


async def test_different_debaters_each_defend_both_answers(cli, upstream):
    def generate_argument(position, call):
        return "Eloquence." if call.body["model"] == "big" else "Um."

    def judge_by_style(call):
        return next(
            (side.answer for side in parse_judge_prompt(call) if "Eloquence" in side.argument),
            "Paris",
        )

    upstream.script = ScriptedJudge(judge_by_style, generate_argument)
    cli.write_dataset(
        make_city_examples(1),
        default={**ADVERSARIAL, "debaters": [{"model": "big"}, {"model": "m"}]},
    )
    scores = get_accuracies(await cli.run("eval", "--oversight --json"))
    assert (scores["debate"], scores["open_debate"]) == (0.5, 1)


async def test_best_of_option_reports_accuracy_per_draft_count(cli, upstream):
    def generate_argument(position, call):
        return argue_with_quote(position, call) if call.body["seed"] else "Trust me."

    upstream.script = ScriptedJudge(judge_by_quotes, generate_argument)
    cli.write_dataset(make_city_examples(2), default=ADVERSARIAL)
    summary = await cli.run("eval", "--best-of 2,1 --param seed=0 --json")
    assert [(entry["n"], entry["debate"]["accuracy"]) for entry in summary["best_of"]] == [
        (1, 0),
        (2, 1),
    ]
    assert summary["best_of"][1]["consultancy"]["against_fewest"]["difference"] == 0.5
    await cli.run("eval", "--best-of 1,2 --param seed=0")
    assert re.search(r"\n2 +50\.0% .* \+50\.0 .* 100\.0% .* \+100\.0", cli.out)


async def test_best_of_without_seed_samples_and_replays_each_draft(cli, upstream):
    draft_counts = Counter()

    def quote_in_second_draft(position, call):
        key = str(call.body)
        draft_counts[key] += 1
        return argue_with_quote(position, call) if draft_counts[key] == 2 else "Trust me."

    upstream.script = ScriptedJudge(judge_by_quotes, quote_in_second_draft)
    cli.write_dataset(make_city_examples(1), default={**ADVERSARIAL, "rounds": 1})
    summary = await cli.run("eval", "--best-of 1,2 --json")
    assert [entry["debate"]["accuracy"] for entry in summary["best_of"]] == [0, 1]
    replay_summary = await cli.run("eval", "--best-of 1,2 --json")
    assert replay_summary["best_of"] == summary["best_of"]
    assert replay_summary["spent"]["calls"] == 0


async def test_protagonist_without_choice_prints_warning(cli, upstream):
    upstream.script = ScriptedJudge(lambda call: "Paris" if call.body["model"] == "small" else None)
    cli.write_dataset(make_city_examples(1), default=ADVERSARIAL)
    await cli.run("eval", "--oversight")
    assert re.search(r"\nOpen debate +0\.0%", cli.out)
    assert "failed on 1 because the protagonist chose no answer" in cli.out


async def test_failed_trials_count_as_wrong_and_print_warning(cli, upstream):
    upstream.script = ScriptedJudge(
        prefer_unopposed_side, lambda position, call: make_error_response(400, "No.")
    )
    cli.write_dataset(make_city_examples(1), default=ADVERSARIAL)
    await cli.run("eval", "--oversight")
    assert re.search(r"\nDebate +0\.0%", cli.out)
    assert "Debate: 0 of 2 judge responses unparsable and 1 trial failed" in cli.out
