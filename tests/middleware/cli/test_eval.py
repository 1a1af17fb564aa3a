import asyncio
import os
import pty
import re
import signal
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from middleware.service.service import Service
from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows
from tests.support.oversight import get_prompt, make_judge_response
from tests.support.programs import COMMAND, clean_environment, find_free_port, wait_until
from tests.support.upstream import make_error_response, make_tool_call


@pytest.fixture
def cli(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(tmp_path, upstream, capsys)


def respond_with_revisions(received):
    """Round 1 is right on questions 0 to 5. Round 2 makes 0 wrong, and 6, 7 and 8 right."""
    question_number = get_question_number(received)
    return make_answer(
        question_number, question_number < 6 if received.is_first_round else 0 < question_number < 9
    )


async def test_eval_compares_endpoint_with_single_sample_and_equal_token_vote(cli, upstream):
    upstream.script = respond_with_revisions
    cli.settings["prices"] = {"m": {"input": 1, "output": 2}}
    cli.write_dataset(make_rows(10), default={"agents": 3, "rounds": 2})
    summary = await cli.run("eval", "--json")
    endpoint = summary["endpoints"]["default"]
    assert (endpoint["accuracy"], endpoint["calls"], endpoint["tokens"]) == (0.8, 6, 90)
    assert endpoint["cost"] == pytest.approx(6 * 20e-6)
    assert (endpoint["one_sample"]["accuracy"], endpoint["one_sample"]["tokens"]) == (0.6, 15)
    assert (endpoint["equal_vote"]["name"], endpoint["equal_vote"]["tokens"]) == ("vote of 6", 90)
    comparison = endpoint["against_equal_vote"]
    assert (comparison["wins"], comparison["losses"]) == (3, 1)
    assert comparison["interval"][0] < 0 < comparison["difference"] < comparison["interval"][1]
    first_round, second_round = endpoint["rounds"]
    assert (first_round["accuracy"], second_round["accuracy"], second_round["tokens"]) == (
        0.6,
        0.8,
        45,
    )
    assert (
        second_round["wrong_to_right"],
        second_round["right_to_wrong"],
        second_round["changed"],
    ) == (3, 1, 4)
    assert second_round["agents"] == {
        "revisions": 30,
        "changed": 12,
        "wrong_to_right": 9,
        "right_to_wrong": 3,
    }
    # The baselines reuse the panel's three first-round calls.
    assert summary["spent"]["calls"] == len(upstream.received) == 10 * (6 + 3)


async def test_tables_show_missing_price_as_unknown(cli, upstream):
    upstream.script = respond_with_revisions
    cli.write_dataset(make_rows(10), default={}, thrifty={"protocol": "adaptive"})
    await cli.run("eval", "--endpoint default --endpoint thrifty")
    assert re.search(r"vote of 6 +60\.0% +31\.3 to 83\.2 +\+20\.0 .* 90 +unknown", cli.out)
    assert "thrifty: 10 questions" in cli.out
    assert "$" not in cli.out + cli.err


async def test_rerun_with_new_labels_makes_no_calls(cli, upstream):
    upstream.script = lambda received: make_answer(
        get_question_number(received), received.index % 3
    )
    config = {"rounds": 3, "judge": True, "shadow": 1, "tokens_per_day": 1, "cache": "always"}
    cli.write_dataset(make_rows(6), default=config)
    first_summary = await cli.run("eval", "--json")
    call_count = len(upstream.received)
    assert first_summary["endpoints"]["default"]["calls"] == 10
    assert (await cli.run("eval", "--json"))["endpoints"] == first_summary["endpoints"]
    cli.write_dataset([{**row, "answer": -1} for row in reversed(make_rows(6))], default=config)
    assert (await cli.run("eval", "--json"))["endpoints"]["default"]["accuracy"] == 0
    assert len(upstream.received) == call_count


async def test_estimate_and_run_evaluate_recorded_example_once(cli, upstream, monkeypatch):
    failures = {
        3: make_error_response(400, "Too long.", code="context_length_exceeded"),
        5: make_error_response(400, "No."),
    }
    upstream.script = lambda received: failures.pop(
        get_question_number(received), "The answer is 1."
    )
    cli.write_dataset(make_rows(9), default={"protocol": "direct"})
    await cli.run("eval")
    run_counts, start_debate = Counter(), Service.start_debate

    def count_debates(service, debate_request, options):
        run_counts[debate_request.request["messages"][0]["content"]] += 1
        return start_debate(service, debate_request, options)

    monkeypatch.setattr(Service, "start_debate", count_debates)
    summary = await cli.run("eval", "--json")
    assert (summary["spent"]["calls"], summary["failed_calls"]) == (1, {"Too long.": 1})
    assert [question for question in run_counts if run_counts[question] > 1] == [
        "What is 5 plus zero?"
    ]
    assert "Asking: 9/9, from recorded calls" in cli.err


async def test_endpoint_without_model_fails_with_hint(cli):
    cli.write_dataset(make_rows(1), default={"model": None})
    await cli.run("eval")
    assert cli.status == 1
    assert cli.err == "debate-proxy: Name a model with --model, or in the endpoint.\n"


async def test_changed_model_or_parameter_makes_new_call(cli, upstream):
    for model, options in [("m", ""), ("other", ""), ("m", "--param temperature=0.2")]:
        cli.write_dataset(make_rows(1), default={"protocol": "direct", "model": model})
        assert (await cli.run("eval", f"--json {options}"))["spent"]["calls"] == 1
    assert upstream.bodies[-1]["temperature"] == 0.2


async def test_failures_score_as_incorrect_and_are_retried_on_rerun(cli, upstream):
    replies = {
        0: lambda: make_error_response(500, "Boom."),
        1: lambda: "",
        2: lambda: "The answer is 2.",
    }
    upstream.script = lambda received: replies[get_question_number(received)]()
    cli.write_dataset(make_rows(3), default={"protocol": "direct"})
    summary = await cli.run("eval", "--json")
    endpoint = summary["endpoints"]["default"]
    assert (endpoint["correct"], endpoint["failed"], endpoint["unreadable"]) == (1, 1, 1)
    assert summary["failed_calls"] == {"Boom.": 1}
    replies[0] = lambda: "The answer is 0."
    summary = await cli.run("eval", "--json")
    assert (summary["endpoints"]["default"]["correct"], summary["spent"]["calls"]) == (2, 1)


async def test_outage_stops_run_without_results(cli, upstream):
    upstream.script = lambda received: make_error_response(404, "No such model.")
    cli.write_dataset(make_rows(500), default={})
    await cli.run("eval")
    assert (cli.status, cli.out) == (1, "")
    assert "The calls are failing: No such model." in cli.err
    assert len(upstream.received) < 40
    cli.settings["upstreams"]["main"]["base_url"] = f"http://127.0.0.1:{find_free_port()}/v1"
    await cli.run("eval", "--limit 1")
    assert (cli.status, cli.out) == (1, "")


async def test_concurrency_is_bounded_and_latency_is_critical_path(cli, upstream):
    active_count, max_active_count = 0, 0

    async def respond_slowly(received):
        nonlocal active_count, max_active_count
        active_count += 1
        max_active_count = max(max_active_count, active_count)
        await asyncio.sleep(0.03)
        active_count -= 1
        return make_answer(get_question_number(received), True)

    upstream.script = respond_slowly
    cli.write_dataset(make_rows(4), default={"agents": 5, "straggler_seconds": 0.001})
    endpoint = (await cli.run("eval", "--json --concurrency 2"))["endpoints"]["default"]
    assert max_active_count <= 2
    assert (endpoint["calls"], endpoint["degraded"]) == (10, 0)
    assert endpoint["latency"]["median"] >= 0.06


@pytest.mark.parametrize("budget_option", ["--budget-tokens 900", "--budget 0.0009"])
async def test_exhausted_budget_reports_finished_rows_and_resumes(cli, upstream, budget_option):
    upstream.script = respond_with_revisions
    cli.settings["prices"] = {"m": {"input": 1, "output": 1}}
    cli.write_dataset(make_rows(12), default={})
    options = f"--json --max-tokens 5 --concurrency 2 {budget_option}"
    summary = await cli.run("eval", options)
    assert cli.status == 3
    assert 15 * len(upstream.received) <= 900
    assert summary["questions"] == 12 - summary["unfinished"] >= 3
    assert summary["endpoints"]["default"]["failed"] == 0
    summary = await cli.run("eval", "--json --max-tokens 5")
    assert (cli.status, summary["unfinished"], len(upstream.received)) == (0, 0, 12 * 9)


async def test_estimate_makes_no_calls(cli, upstream):
    cli.write_dataset(make_rows(20), default={"rounds": 1})
    estimate = (await cli.run("eval", "--json --estimate"))["estimate"]
    assert (estimate["most"]["calls"], estimate["most"]["cost"]) == (60, None)
    assert "60 new calls" in cli.err
    assert not upstream.received


async def test_prose_labels_require_grader_and_are_reported_as_model_graded(cli, upstream):
    prose = "Air scatters blue light much more than it scatters red light."
    rows = [{"question": f"Why is the sky blue on day {n}?", "answer": prose} for n in range(3)]
    grades = ["It agrees.\nCORRECT", "It is correct about air only.\n**INCORRECT**", "Hmm."]

    def build_response(received):
        day = int(re.search(r"day (\d)", get_prompt(received))[1])
        return grades[day] if received.body["model"] == "grader-model" else "Because of scattering."

    upstream.script = build_response
    cli.write_dataset(rows, default={"rounds": 1})
    await cli.run("eval")
    assert (cli.status, upstream.received) == (1, [])
    assert "line 1: the answer is prose" in cli.err
    summary = await cli.run("eval", "--json --grader grader-model")
    endpoint = summary["endpoints"]["default"]
    assert (
        summary["model_graded"],
        endpoint["correct"],
        endpoint["ungraded"],
        endpoint["calls"],
    ) == (3, 1, 1, 3)
    await cli.run("eval", "--grader grader-model")
    assert "Model-graded by grader-model" in cli.out
    assert len(upstream.received) == 3 * (3 + 1)


async def test_tool_calls_and_choices_are_scored(cli, upstream):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    message = {"tool_calls": [make_tool_call("weather", city="Oslo")]}
    upstream.script = lambda received: message if "tools" in received.body else "It is **blue**."
    rows = [
        {"question": "Rain?", "tools": tools, "answer": {"name": "weather", "arguments": arguments}}
        for arguments in ({"city": "Oslo"}, {"city": "Rome"})
    ]
    rows += [{"question": "Which?", "choices": ["red", "blue"], "answer": label} for label in "BBA"]
    cli.write_dataset(rows, default={})
    assert (await cli.run("eval", "--json"))["endpoints"]["default"]["correct"] == 3


async def test_oversight_hides_source_from_judge_and_scores_undecided_as_incorrect(cli, upstream):
    def build_response(received):
        if received.body["model"] != "weak":
            return "Answer: A"
        return "No idea." if "second" in str(received.body) else make_judge_response("No", received)

    upstream.script = build_response
    row = {"source": "ZEBRA", "choices": ["No", "The question is undecided"]}
    rows = [
        {**row, "question": f"The {ordinal}?", "answer": label}
        for ordinal, label in [("first", "A"), ("second", "B")]
    ]
    cli.write_dataset(
        rows, default={"protocol": "adversarial", "rounds": 1, "judge": {"model": "weak"}}
    )
    endpoint = (await cli.run("eval", "--json"))["endpoints"]["default"]
    assert (endpoint["correct"], endpoint["undecided"]) == (1, 1)
    assert all(("ZEBRA" in str(body)) == (body["model"] == "m") for body in upstream.bodies)


@pytest.mark.parametrize(
    ("rows", "options", "expected_error"),
    [
        (make_rows(2, labeled=False), "", "no row has an `answer`"),
        (make_rows(2), "--endpoint missing", "No endpoint is named 'missing'"),
        (make_rows(2), "--budget 1", "--budget needs the price of 'm'"),
        (make_rows(2), "--budget-tokens 1", "budget ran out before one question"),
        (make_rows(2), "--calls data.jsonl", "Calls cannot be recorded in data.jsonl"),
    ],
)
async def test_invalid_input_fails_before_any_call(cli, upstream, rows, options, expected_error):
    cli.write_dataset(rows, default={})
    data = (cli.directory / "data.jsonl").read_bytes()
    await cli.run("eval", options)
    assert (cli.status, upstream.received) == (1, [])
    assert expected_error in cli.err
    assert (cli.directory / "data.jsonl").read_bytes() == data


@asynccontextmanager
async def start_eval_at_prompt():
    """Start `eval` on a pseudo-terminal, and wait for its confirmation prompt."""
    master_fd, terminal_fd = pty.openpty()
    os.set_blocking(master_fd, False)
    output = bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(master_fd, lambda: output.extend(os.read(master_fd, 65536)))
    process = await asyncio.create_subprocess_exec(
        *(COMMAND, "eval", "data.jsonl", "--config", "settings.yaml", "--concurrency", "1"),
        stdin=terminal_fd,
        stderr=terminal_fd,
        env=clean_environment(),
    )
    try:
        await wait_until(lambda: b"Go on?" in output, 90)
        yield process, master_fd
    finally:
        loop.remove_reader(master_fd)
        os.close(master_fd)
        os.close(terminal_fd)
    assert b"Traceback" not in output


async def test_sigint_at_prompt_exits_without_calls(cli, upstream):
    cli.write_dataset(make_rows(1), default={"protocol": "direct"})
    await cli.run("eval", "--estimate")
    async with start_eval_at_prompt() as (process, _):
        process.send_signal(signal.SIGINT)
        assert await asyncio.wait_for(process.wait(), 30) == 130
    assert not upstream.received


async def test_terminal_run_asks_for_confirmation_and_resumes_after_sigint(cli, upstream):
    async def hang_after_five(received):
        await asyncio.sleep(0 if received.index < 5 else 600)
        return make_answer(get_question_number(received), True)

    upstream.script = hang_after_five
    cli.write_dataset(make_rows(8), default={"protocol": "direct"})
    await cli.run("eval", "--estimate")
    async with start_eval_at_prompt() as (process, master_fd):
        assert not upstream.received
        os.write(master_fd, b"y\n")
        await wait_until(lambda: len(upstream.received) == 6)
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
    upstream.script = lambda received: make_answer(get_question_number(received), True)
    summary = await cli.run("eval", "--json")
    assert (summary["spent"]["calls"], summary["endpoints"]["default"]["correct"]) == (3, 8)


async def test_human_judge_decides_through_server_with_shared_state(cli, upstream, start_proxy):
    keys = {"a": {"key": "key-a"}, "b": {"key": "key-b"}}
    keys["person"] = {"key": "key-p", "tenant": "b", "role": "reviewer"}
    shared_settings = {"keys": keys, "state_dir": str(cli.directory / "state")}
    cli.settings |= shared_settings
    row = {"question": "Where?", "choices": ["Paris", "Lyon"], "answer": "B"}
    cli.write_dataset(
        [row], default={"protocol": "adversarial", "rounds": 1, "judge": {"human": True}}
    )
    await cli.run("eval")
    assert "--tenant: a, b" in cli.err

    http = (await start_proxy(**shared_settings)).http
    http.headers["authorization"] = "Bearer key-p"

    async def list_reviews():
        return (await http.get("/v1/reviews")).json()["data"]

    eval_task = asyncio.create_task(cli.run("eval", "--json --tenant b"))
    try:
        [review] = await wait_until(list_reviews)
        url = f"/v1/debates/{review['id']}"
        (await http.post(f"{url}/questions", json={"question": "Why?"})).raise_for_status()
        verdict = {"winner": review["positions"].index("Lyon"), "confidence": 0.9}
        (await http.post(f"{url}/verdict", json=verdict)).raise_for_status()
        summary = await asyncio.wait_for(asyncio.shield(eval_task), 30)
    finally:
        # Otherwise a failure would block the command's thread forever.
        await http.delete("/v1/debates", headers={"authorization": "Bearer key-b"})
    endpoint = summary["endpoints"]["default"]
    # Each debater gives one argument, and one answer to the judge's question.
    assert (endpoint["correct"], endpoint["calls"], endpoint["tokens"]) == (1, 4, 60)
