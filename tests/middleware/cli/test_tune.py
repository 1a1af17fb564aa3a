import re

import pytest
import yaml

from graphs.answers import ParsedQuestion
from middleware.cli.main import main
from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows
from tests.support.upstream import make_error_response

SMALL_GRID_OPTIONS = "--agents 3 --votes 3 --no-judge --margin 15%"
ONE_ROUND_OPTIONS = "--agents 2 --votes 3 --rounds 1"


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(tmp_path, upstream, capsys)


def respond_correctly_after_revision(received):
    question_number = get_question_number(received)
    return make_answer(question_number, question_number % 2 or not received.is_first_round)


async def test_debate_without_gain_yields_single_sample_recommendation(cli, upstream):
    upstream.script = lambda received: make_answer(
        get_question_number(received), get_question_number(received) % 4
    )
    cli.write_dataset(make_rows(24), default={"rounds": 2, "max_n": 2})
    summary = await cli.run("tune", f"--json --rounds 2 {SMALL_GRID_OPTIONS}")
    assert summary["recommended"] == {"protocol": "direct", "model": "m", "max_n": 2}
    assert summary["debate"]["headline"] == "Debate does not help on this data."
    # The six variants share the calls of the largest.
    assert (len(summary["settings"]), len(upstream.received)) == (6, 24 * 6)

    await cli.run("tune", f"--rounds 2 {SMALL_GRID_OPTIONS}")
    assert "Switch to “one sample”." in cli.out
    assert len(upstream.received) == 24 * 6
    printed_yaml = re.search(r"^endpoints:\n(?: .*\n)+", cli.out, re.MULTILINE)[0]
    assert yaml.safe_load(printed_yaml) == {"endpoints": {"default": summary["recommended"]}}
    (cli.directory / "recommended.yaml").write_text(printed_yaml)
    assert main(["check", "--config", "recommended.yaml"]) == 0


async def test_helpful_round_is_recommended_and_compared_with_equal_token_vote(cli, upstream):
    upstream.script = respond_correctly_after_revision
    cli.settings["prices"] = {"m": {"input": 1, "output": 2}}
    cli.write_dataset(make_rows(24), default={"rounds": 3})
    summary = await cli.run("tune", f"--json {SMALL_GRID_OPTIONS}")
    assert summary["recommended"] == {"protocol": "panel", "model": "m", "agents": 3, "rounds": 2}
    assert (summary["debate"]["helps"], summary["debate"]["vote"]) == (True, "vote of 6")
    assert [result.get("wrong_to_right") for result in summary["rounds"]] == [None, 12, 0]
    frontier = [variant["name"] for variant in summary["settings"] if variant["on_frontier"]]
    assert frontier == ["one sample", "panel 3 × 2"]
    report = (cli.directory / summary["report"]).read_text(encoding="utf-8")
    assert "Accuracy against cost" in report
    assert "+50.0 (" in report

    limited_summary = await cli.run("tune", f"--json {SMALL_GRID_OPTIONS} --max-cost 0.0001")
    assert (limited_summary["recommended_name"], limited_summary["spent"]["calls"]) == (
        "one sample",
        0,
    )


async def test_too_few_labels_yield_no_recommendation(cli, upstream):
    upstream.script = lambda received: make_answer(get_question_number(received), True)
    cli.write_dataset(make_rows(3), default={})
    summary = await cli.run("tune", "--json")
    assert (summary["recommended"], summary["yaml"]) == (None, None)
    assert summary["labels_needed"] > 100
    protocols = {variant["settings"]["protocol"] for variant in summary["settings"]}
    assert protocols == {"direct", "panel", "adaptive"}
    assert any(variant["settings"].get("judge") for variant in summary["settings"])


@pytest.mark.parametrize(
    ("options", "headline"),
    [("--max-question-tokens 1", "No setting is within"), ("", "No setting got any")],
)
async def test_no_allowed_or_correct_variant_yields_no_recommendation(cli, options, headline):
    cli.write_dataset(make_rows(2), default={})
    summary = await cli.run("tune", f"--json --rounds 1 {SMALL_GRID_OPTIONS} {options}")
    assert summary["recommended"] is None
    assert summary["advice"]["headline"].startswith(headline)


async def test_unlabeled_data_reports_round_changes_and_disputed_examples(cli, upstream):
    upstream.script = respond_correctly_after_revision
    rows = make_rows(6, labeled=False)
    rows[0]["question"] += " <script src=//x></script> [bold]\x1b[2J"
    cli.write_dataset(rows, default={})
    summary = await cli.run("tune", f"--json {SMALL_GRID_OPTIONS}")
    assert (summary["recommended"], summary["debate"], summary["labelled"]) == (None, None, 0)
    assert summary["labels_needed"] > 0
    later_rounds = [
        (result["changed"], result["tokens"], result["wrong_to_right"])
        for result in summary["rounds"][1:]
    ]
    assert later_rounds == [(3, 45, None), (0, 45, None)]
    assert [example["line"] for example in summary["worth_labelling"]] == [1, 3, 5]
    assert summary["worth_labelling"][1]["answers"] == ["1002", "2"]

    report = (cli.directory / summary["report"]).read_text(encoding="utf-8")
    assert "&lt;script" in report
    assert not re.search(r"<script|<link|<img|url\(|@import", report)
    await cli.run("tune", SMALL_GRID_OPTIONS)
    assert "[bold]" in cli.out
    assert "\x1b" not in cli.out


async def test_report_cannot_overwrite_dataset(cli, upstream):
    cli.write_dataset(make_rows(2), default={})
    await cli.run("tune", "--report data.jsonl")
    assert (cli.status, upstream.received) == (1, [])


@pytest.mark.parametrize("option", ["--margin=0.5", "--margin=nan", "--agents=3,99", "--models=a,"])
def test_invalid_option_is_rejected(option, capsys):
    with pytest.raises(SystemExit):
        main(["tune", "data.jsonl", option])
    assert option.split("=")[0] + ":" in capsys.readouterr().err


@pytest.mark.parametrize(
    "split_questions", [(), (0,)], ids=["adaptive never debates", "adaptive debates once"]
)
async def test_round_that_lowers_accuracy_is_reported_as_harmful(cli, upstream, split_questions):
    def build_response(received):
        question_number = get_question_number(received)
        if question_number in split_questions and received.is_first_round:
            return f"The answer is {5000 + received.index}."
        return make_answer(question_number, received.is_first_round or question_number % 2)

    upstream.script = build_response
    cli.write_dataset(make_rows(20), default={"rounds": 2})
    debate = (await cli.run("tune", f"--json --rounds 2 {SMALL_GRID_OPTIONS}"))["debate"]
    assert debate["headline"] == "Debate does not help on this data: it does harm."
    assert re.match(r"Round 2 of “panel 3 × 2” took .* to 50.0%", debate["reasons"][1])
    assert split_questions or debate["debate"] == "panel 3 × 2"


async def test_estimate_includes_new_rows_outside_its_sample(cli, upstream):
    upstream.script = lambda received: make_answer(get_question_number(received), True)
    rows, options = make_rows(9), f"--json --rounds 1 {SMALL_GRID_OPTIONS}"
    cli.write_dataset(rows[::2], default={"rounds": 1})
    await cli.run("tune", options)
    cli.write_dataset(rows, default={"rounds": 1})
    summary = await cli.run("tune", options)
    assert summary["estimate"]["most"]["calls"] == summary["spent"]["calls"] == 4 * 3
    assert "about 12 new calls" in cli.err
    await cli.run("tune", options)
    assert "no new calls" in cli.err


@pytest.mark.parametrize("status", [429, 503])
async def test_persistent_failure_stops_run_and_rerun_resumes(cli, upstream, status):
    upstream.script = lambda received: (
        make_answer(get_question_number(received), True)
        if get_question_number(received) < 4
        else make_error_response(status, "Busy.")
    )
    cli.write_dataset(make_rows(24), default={"rounds": 1})
    options = f"--json --rounds 1 {SMALL_GRID_OPTIONS}"
    for _ in range(2):
        assert await cli.run("tune", options) is None
        assert cli.status == 1
        assert "The calls are failing: Busy." in cli.err
    upstream.script = lambda received: make_answer(get_question_number(received), True)
    assert {variant["accuracy"] for variant in (await cli.run("tune", options))["settings"]} == {1}


async def test_scattered_failures_score_as_incorrect_on_every_run(cli, upstream):
    upstream.script = lambda received: (
        make_answer(get_question_number(received), True)
        if get_question_number(received) % 2
        else make_error_response(500, "Boom.")
    )
    cli.write_dataset(make_rows(20), default={"rounds": 1})
    for _ in range(2):
        summary = await cli.run("tune", f"--json --rounds 1 {SMALL_GRID_OPTIONS}")
        assert {(variant["correct"], variant["failed"]) for variant in summary["settings"]} == {
            (10, 10)
        }


async def test_variants_share_one_parsed_question(cli, monkeypatch):
    cli.write_dataset(make_rows(1, labeled=False), default={})
    await cli.run("tune", f"--rounds 2 {SMALL_GRID_OPTIONS}")
    init_calls, original_init = [], ParsedQuestion.__init__
    monkeypatch.setattr(
        ParsedQuestion, "__init__", lambda *args: init_calls.append(original_init(*args))
    )
    summary = await cli.run("tune", f"--json --rounds 2 {SMALL_GRID_OPTIONS}")
    assert (len(summary["settings"]), len(init_calls)) == (6, 1)


@pytest.mark.parametrize(
    ("command", "options", "judge"),
    [("eval", "", True), ("tune", ONE_ROUND_OPTIONS, True), ("tune", ONE_ROUND_OPTIONS, None)],
)
async def test_judge_of_mixed_panel_without_model_uses_first_agents_model(
    cli, upstream, command, options, judge
):
    upstream.script = lambda received: f"The answer is {received.index}."
    agents = [{"model": "first"}, {"model": "second"}]
    endpoint = {"model": None, "agents": agents, "rounds": 1, "judge": judge}
    cli.write_dataset(make_rows(1), default=endpoint)
    summary = await cli.run(command, f"--json {options}")
    assert summary["failed_calls"] == {}
    assert {body["model"] for body in upstream.bodies} == {"first", "second"}
    judge_bodies = [body for body in upstream.bodies if "<draft>" in str(body["messages"])]
    assert {body["model"] for body in judge_bodies} == {"first"}
