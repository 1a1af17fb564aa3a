from collections import Counter

import pytest

from middleware.cli.main import main
from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows
from tests.support.upstream import make_error_response, make_tool_call

OPTIONS = "--json --models a,b --reference big --margin 15 --rounds 1 --no-judge"
CASCADE = {
    "protocol": "cascade",
    "stages": [
        {"protocol": "panel", "agents": [{"model": "a"}, {"model": "b"}], "rounds": 1},
        {"protocol": "direct", "model": "big"},
    ],
}
OPEN_ENDED_TEXT = "It depends on what you need it for, and there are many views on the matter."


def build_response_by_model(received):
    """Model `a` is wrong on one question in four, `b` on another, and the others never."""
    question_number = get_question_number(received)
    wrong_remainder = {"a": 0, "b": 1}.get(received.body["model"])
    return make_answer(question_number, question_number % 4 != wrong_remainder)


def count_calls(upstream):
    return Counter(body["model"] for body in upstream.bodies)


def get_setting(summary, name):
    return next(variant for variant in summary["settings"] if variant["name"] == name)


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    upstream.script = build_response_by_model
    cli = CliRunner(tmp_path, upstream, capsys)
    prices = {"a": 1, "b": 2, "c": 60, "big": 100}
    cli.settings["prices"] = {
        name: {"input": price, "output": price} for name, price in prices.items()
    }
    cli.write_dataset(make_rows(32), default={"protocol": "direct", "model": "big"})
    return cli


@pytest.mark.parametrize("labeled", [True, False])
async def test_cascade_is_recommended_from_one_call_per_model(cli, upstream, labeled):
    rows = make_rows(32, labeled)
    cli.write_dataset(rows, default={"protocol": "direct", "model": "big", "max_n": 2})
    summary = await cli.run("tune", OPTIONS)
    assert summary["recommended"] == {**CASCADE, "max_n": 2}
    assert (summary["model_search"]["confirmed"], summary["current"]) == (True, "big alone")
    assert summary["model_search"]["reference_labelled"] == (0 if labeled else 32)
    assert count_calls(upstream) == {"a": 32, "b": 32, "big": 32}
    assert summary["estimate"]["most"]["calls"] == 96
    assert {tuple(sorted(body)) for body in upstream.bodies} == {("messages", "model")}
    simulated = get_setting(summary, summary["recommended_name"])
    assert (simulated["escalation_rate"], simulated["cost_share"]) == (0.5, pytest.approx(0.53))
    report = (cli.directory / summary["report"]).read_text(encoding="utf-8")
    assert report.count('<svg class="chart"') == 2

    await cli.run("tune", OPTIONS.removeprefix("--json"))
    assert "A and B agree, else C (recommended" in cli.out
    assert len(upstream.received) == 96

    cli.write_dataset(make_rows(32), default={**summary["recommended"], "model": None})
    served = (await cli.run("eval", "--json"))["endpoints"]["default"]
    for key in ("accuracy", "calls", "cost"):
        assert served[key] == pytest.approx(simulated[key])


async def test_unconfirmed_search_recommends_reference_and_shows_candidate(cli):
    summary = await cli.run("tune", f"{OPTIONS} --margin 3")
    details = summary["model_search"]
    assert summary["recommended"] == {"protocol": "direct", "model": "big"}
    assert (details["confirmed"], details["unconfirmed"]["settings"]) == (False, CASCADE)
    assert summary["labels_needed"] == summary["hopeful"]["labels_needed"] > 100


async def test_negative_margin_selects_more_accurate_setting(cli):
    summary = await cli.run(
        "tune", "--json --models b --reference a --margin -2 --rounds 1 --no-judge"
    )
    assert summary["recommended"] == {"protocol": "direct", "model": "big"}
    assert summary["model_search"]["confirmed"]


async def test_limit_excludes_cascade(cli):
    summary = await cli.run("tune", f"{OPTIONS} --max-question-tokens 20")
    assert (summary["recommended_name"], summary["model_search"]["confirmed"]) == (
        "big alone",
        False,
    )


async def test_default_reference_is_most_accurate_model(cli):
    summary = await cli.run("tune", "--json --models a,c --rounds 1 --no-judge")
    assert summary["model_search"]["reference"] == "c alone"


async def test_open_ended_and_failed_reference_replies_are_not_scored(cli, upstream):
    def build_response(received):
        question_number = get_question_number(received)
        if received.body["model"] != "big" or question_number > 4:
            return build_response_by_model(received)
        return OPEN_ENDED_TEXT if question_number < 3 else make_error_response(400)

    upstream.script = build_response
    cli.write_dataset(make_rows(12, labeled=False), default={"protocol": "direct", "model": "big"})
    details = (await cli.run("tune", OPTIONS))["model_search"]
    assert (details["scored"], details["open_ended"], details["reference_failed"]) == (7, 3, 2)

    upstream.script = lambda received: OPEN_ENDED_TEXT
    summary = await cli.run("tune", f"{OPTIONS} --calls other.sqlite")
    assert (summary["model_search"]["scored"], summary["recommended_name"]) == (0, "big alone")
    await cli.run("tune", OPTIONS.removeprefix("--json") + " --calls other.sqlite")
    assert "12 questions not scored" in cli.out


async def test_unlabeled_tool_requests_match_reference_calls(cli, upstream):
    def call_tool(received):
        question_number = get_question_number(received)
        is_wrong = received.body["model"] == "a" and question_number % 2
        return {"tool_calls": [make_tool_call("add", x=question_number + is_wrong)]}

    upstream.script = call_tool
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    rows = [
        {"messages": [{"role": "user", "content": row["question"]}], "tools": tools}
        for row in make_rows(32)
    ]
    cli.write_dataset(rows, default={"protocol": "direct", "model": "big"})
    summary = await cli.run("tune", OPTIONS)
    assert (summary["recommended_name"], get_setting(summary, "a alone")["accuracy"]) == (
        "b alone",
        0.5,
    )
    assert all(body["tools"] == tools for body in upstream.bodies)


@pytest.mark.parametrize("parameters", ["", "--param seed=7"])
async def test_debates_reuse_samples_and_run_only_on_split_votes(cli, upstream, parameters):
    options = f"--json --models a,b,c --reference big --limit 8 {parameters}"
    summary = await cli.run("tune", options)
    first_round_models = [
        received.body["model"] for received in upstream.received if received.is_first_round
    ]
    assert Counter(first_round_models) == dict.fromkeys(["a", "b", "c", "big"], 8)
    # Four questions are split. Each gets three revisions and one judge's call.
    assert len(upstream.received) == 32 + 4 * 4
    assert sum(variant["debates"] for variant in summary["settings"]) == 3
    assert summary["debate"]["helps"] is False
    rerun_summary = await cli.run("tune", options)
    assert rerun_summary["estimate"]["most"]["calls"] == rerun_summary["spent"]["calls"] == 0


@pytest.mark.parametrize(("budget_tokens", "question_count"), [(400, None), (530, 8)])
async def test_budget_stops_search_and_rerun_resumes(cli, upstream, budget_tokens, question_count):
    options = "--json --models a,b,c --reference big --limit 8 --max-tokens 5 --concurrency 1"
    summary = await cli.run("tune", f"{options} --budget-tokens {budget_tokens}")
    assert cli.status == 3
    assert summary["spent"]["tokens"] <= budget_tokens
    assert summary["questions"] == question_count if question_count else summary["questions"] < 8
    assert not any(variant["debates"] for variant in summary["settings"])
    await cli.run("tune", options)
    assert (cli.status, len(upstream.received)) == (0, 48)


async def test_reference_without_models_samples_endpoints_agents(cli, upstream):
    cli.write_dataset(make_rows(4), default={"model": "a", "agents": 3, "rounds": 1})
    summary = await cli.run("tune", "--json --reference big --rounds 1 --no-judge")
    assert count_calls(upstream) == {"a": 12, "big": 4}
    assert summary["current"] == "vote of a, a, a"


async def test_configured_cascade_is_simulated_and_kept(cli, upstream):
    endpoint = {**CASCADE, "verification_rate": 0.5}
    cli.write_dataset(make_rows(32), default={**endpoint, "model": None})
    summary = await cli.run("tune", "--json --margin 15 --rounds 1 --no-judge")
    assert (summary["recommended"], summary["current"]) == (endpoint, summary["recommended_name"])
    assert len(upstream.received) == 96


async def test_configured_debate_is_scored_unless_debates_are_excluded(cli):
    cli.write_dataset(make_rows(4), default={"model": "a", "agents": 2, "rounds": 2})
    assert (await cli.run("tune", OPTIONS))["current"] is None
    summary = await cli.run("tune", f"{OPTIONS} --rounds 2")
    assert summary["current"] == "default as configured"


async def test_recommendation_keeps_review_models_and_routes(cli, upstream):
    cli.settings["upstreams"]["second"] = cli.settings["upstreams"]["main"]
    review = {"tools": ["delete_*"]}
    cli.write_dataset(
        make_rows(32), default={"protocol": "direct", "model": "big", "review": review}
    )
    recommended = (await cli.run("tune", OPTIONS.replace("a,b", "a,b@second")))["recommended"]
    assert recommended["stages"][0]["agents"][1] == {"model": "b", "upstream": "second"}
    assert recommended["review"]["judge"] == {"model": "big"}


async def test_labeled_recommendation_has_calibration_for_each_stage(cli):
    cli.write_dataset(make_rows(100), default={"protocol": "direct", "model": "big"})
    summary = await cli.run("tune", OPTIONS)
    calibrations = [stage["calibration"] for stage in summary["recommended"]["stages"]]
    assert [(item["models"], item["sample_size"]) for item in calibrations] == [
        (["a", "b"], 100),
        (["big"], 50),
    ]
    (cli.directory / "recommended.yaml").write_text(summary["yaml"])
    assert main(["check", "--config", "recommended.yaml"]) == 0


@pytest.mark.parametrize(
    ("options", "labeled", "expected_text"),
    [
        ("--models a,unpriced", True, "no price is known for unpriced"),
        ("--models big", True, "--models"),
        ("--models a,b", False, "--reference"),
        ("--reference a --margin 0", False, "--margin"),
        ("--margin -5", True, "--margin"),
        ("--models a,b --votes 3", True, "--votes"),
    ],
)
async def test_invalid_search_makes_no_calls(cli, upstream, options, labeled, expected_text):
    cli.write_dataset(make_rows(2, labeled), default={"protocol": "direct", "model": "big"})
    await cli.run("tune", options)
    assert (cli.status, upstream.received) == (1, [])
    assert expected_text in cli.err


def test_repeated_endpoint_is_rejected(capsys):
    with pytest.raises(SystemExit):
        main(["tune", "data.jsonl", "--endpoint", "a", "--endpoint", "b"])
    assert "--endpoint:" in capsys.readouterr().err


async def test_judges_model_alone_is_baseline_without_models_option(cli, upstream):
    def build_response(received):
        question_number = get_question_number(received)
        if received.body["model"] == "a":
            return make_answer(question_number, question_number % 2)
        return make_answer(question_number, received.is_first_round or question_number % 16)

    upstream.script = build_response
    cli.write_dataset(make_rows(32), default={"model": "a", "rounds": 1, "judge": {"model": "big"}})
    summary = await cli.run("tune", "--json --agents 3 --votes 3 --rounds 1 --margin 15")
    assert (summary["debate"]["helps"], summary["debate"]["vote"]) == (False, "big alone")
    assert summary["recommended"] == {"protocol": "direct", "model": "big"}
