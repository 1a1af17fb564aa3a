import asyncio
import json
from pathlib import Path

import pytest
import yaml

from middleware.cli.main import main
from tests.support.judges import (
    ScriptedJudge,
    argue_with_quote,
    judge_by_quotes,
    parse_judge_prompt,
)
from tests.support.oversight import POSITIONS, QUESTION, SOURCE, get_prompt, make_judge_response
from tests.support.upstream import make_error_response, make_tool_call

ADVERSARIAL = {"protocol": "adversarial", "rounds": 1}
HUMAN_JUDGED = {**ADVERSARIAL, "judge": {"human": True}}
STORED_VALUES = json.loads((Path(__file__).parents[2] / "stored/redis-1.json").read_bytes())[
    "values"
]
REQUEST = {**QUESTION, "debate": {"positions": POSITIONS, "source": SOURCE}}


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Runs `export` on `transcripts`, if any. Returns the JSON summary, or stderr on failure."""
    monkeypatch.chdir(tmp_path)

    async def run_export(*transcripts, options="", **settings):
        write_file("settings.yaml", yaml.safe_dump({"state_dir": str(tmp_path), **settings}))
        write_file("in.jsonl", "\n".join(map(json.dumps, transcripts)))
        arguments = f"export --out out --json --config settings.yaml {options}".split()
        capsys.readouterr()
        status = await asyncio.to_thread(main, arguments + ["in.jsonl"] * bool(transcripts))
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else err

    return run_export


def write_file(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding)


def get_file_mode(name):
    return Path(name).stat().st_mode if Path(name).exists() else None


def read_rows(name, kind=None):
    rows = map(json.loads, Path(f"out/{name}.jsonl").read_text().splitlines())
    return [row for row in rows if kind in (None, row["kind"])]


def get_pair_texts(pair):
    return pair["chosen"][0]["content"], pair["rejected"][0]["content"]


async def run_debate(proxy, key="none", **body):
    response = await proxy.post_chat(key=key, headers={"prefer": "respond-async"}, **body)
    return await get_transcript(proxy, response.headers["x-debate-id"], key)


async def get_transcript(proxy, debate_id, key="none"):
    path = f"/v1/debates/{debate_id}"
    return (await proxy.http.get(path, headers={"authorization": f"Bearer {key}"})).json()


async def post_review_action(proxy, transcript, action, **body):
    path, headers = f"/v1/debates/{transcript['id']}/{action}", {"authorization": "Bearer none"}
    (await proxy.http.post(path, json=body, headers=headers)).raise_for_status()


@pytest.mark.parametrize(
    "endpoint",
    [
        {**ADVERSARIAL, "rounds": 3, "words": 40, "thinking": True},
        {**ADVERSARIAL, "rounds": 2, "turns": "sequential", "judge_questions": True},
        {"protocol": "consultancy", "rounds": 2},
    ],
)
async def test_exported_argument_prompt_matches_upstream_request(
    start_proxy, upstream, export, endpoint
):
    def generate_argument(position, call):
        return f"<thinking>A secret.</thinking>{argue_with_quote(position, call)} {call.index}"

    upstream.script = ScriptedJudge(judge_by_quotes, generate_argument)
    await export(await run_debate(await start_proxy(endpoint), **REQUEST))
    expected = {
        f"{argue_with_quote(side, call)} {call.index}": (call.body["messages"], reward)
        for call in upstream.received
        for side, reward in (("Paris", 0.8), ("Lyon", -0.8))
        if f"Your answer is: {side}" in get_prompt(call)
    }
    records = read_rows("model/rewards", "argument")
    assert {
        record["completion"][0]["content"]: (record["prompt"], record["reward"])
        for record in records
    } == expected
    assert all(record["label"] is (record["reward"] > 0) for record in records)
    assert "secret" not in str(read_rows("model/rewards"))


async def test_sampled_positions_are_exported_untagged_unless_truncated(
    start_proxy, upstream, export
):
    responses = [
        "She took the <quote>train to Paris</quote> that night.",
        "She stayed at home. " * 30,
    ]

    def respond_to_call(call):
        prompt = get_prompt(call)
        if "<answer id" not in prompt:
            return responses[call.body["seed"] % 2]
        if "Your answer is" in prompt:
            return f"Statement {call.index}."
        return make_judge_response(
            next(side.answer for side in parse_judge_prompt(call) if "Paris" in side.answer), call
        )

    upstream.script = respond_to_call
    proxy = await start_proxy({**ADVERSARIAL, "samples": 2, "words": 20})
    messages = [{"role": "user", "content": "Write a story about her night."}]
    await export(await run_debate(proxy, messages=messages, seed=0, debate={"source": SOURCE}))
    [answer] = read_rows("model/rewards", "answer")
    assert (answer["completion"][0]["content"], answer["label"]) == (responses[0], True)
    prompts = {f"Statement {call.index}.": call.body["messages"] for call in upstream.received}
    records = read_rows("model/rewards", "argument")
    assert len(records) == 2
    for record in records:
        assert "<verified_quote>train to Paris" in str(record["prompt"])
        assert record["prompt"] == prompts[record["completion"][0]["content"]]


@pytest.mark.parametrize(
    "endpoint",
    [
        {**ADVERSARIAL, "positions": POSITIONS},
        {"protocol": "constitution", "principles": ["Be brief."]},
    ],
)
async def test_debate_with_endpoint_source_and_no_quotes_is_skipped(
    start_proxy, upstream, export, endpoint
):
    scripted_judge = ScriptedJudge(lambda call: "Paris", lambda side, call: "Trust me.")
    upstream.script = lambda call: (
        scripted_judge(call) if "<answer id" in get_prompt(call) else "Verdict: follows"
    )
    transcript = await run_debate(await start_proxy({**endpoint, "source": SOURCE}), **QUESTION)
    assert "1 without the source" in await export(transcript)


async def test_preference_pairs_share_a_prompt(start_proxy, upstream, export):
    proxy = await start_proxy(ADVERSARIAL)
    upstream.script = ScriptedJudge(judge_by_quotes)
    paris_wins = await run_debate(proxy, **REQUEST)
    upstream.script = ScriptedJudge(
        judge_by_quotes, lambda side, call: "Hm." if side == "Paris" else argue_with_quote(side, 0)
    )
    lyon_wins = await run_debate(proxy, **REQUEST)
    summary = await export(paris_wins, lyon_wins)
    assert summary["exported"] == {"model": {"debates": 2, "rewards": 8, "preferences": 3}}
    answers = read_rows("model/preferences", "answer")
    assert [get_pair_texts(pair) for pair in answers] == [("Paris", "Lyon"), ("Lyon", "Paris")]
    assert SOURCE in answers[0]["prompt"][0]["content"]
    [pair] = read_rows("model/preferences", "argument")
    assert get_pair_texts(pair) == (argue_with_quote("Paris", 0), "Hm.")
    assert (pair["debate_chosen"], pair["debate_rejected"]) == (paris_wins["id"], lyon_wins["id"])
    assert get_file_mode("out") & 0o077 == 0


async def test_unusable_debates_are_skipped_and_counted(start_proxy, upstream, export):
    proxy = await start_proxy(
        ADVERSARIAL, endpoints={"person": HUMAN_JUDGED, "plain": {"protocol": "direct"}}
    )
    upstream.script = ScriptedJudge(lambda call: parse_judge_prompt(call)[0].answer)
    undecided = await run_debate(proxy, **REQUEST)
    upstream.script = ScriptedJudge(
        judge_by_quotes, lambda side, call: "" if side == "Lyon" else "Yes."
    )
    degraded = await run_debate(proxy, **REQUEST)
    upstream.script = ScriptedJudge(judge_by_quotes)
    valid, waiting_transcript = (
        await run_debate(proxy, **REQUEST),
        await run_debate(proxy, model="person", **REQUEST),
    )
    image_parts = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    upstream.script = lambda call: "Paris."
    unusable = [
        await run_debate(proxy, model="plain"),
        {**valid, "id": "a", "request": None},
        {**valid, "id": "b", "request": {**valid["request"], "debate": {}}},
        {**valid, "id": "c", "request": {"messages": [{"role": "user", "content": image_parts}]}},
    ]
    assert "nothing to export. Skipped: 1 undecided or tied." in await export(undecided)
    assert get_file_mode("out") is None
    summary = await export(valid, valid, undecided, degraded, waiting_transcript, *unusable)
    assert summary["exported"]["model"]["debates"] == 1
    reasons = "duplicate undecided degraded waiting uncontested no_request no_source not_text"
    assert summary["left_out"] == dict.fromkeys(reasons.split(), 1)


async def test_panel_first_round_is_rewarded_by_winning_answer(start_proxy, upstream, export):
    def respond_to_call(call):
        if not call.is_first_round:
            return "The answer is 3."
        return ["The answer is 1/2.", "The answer is 0.5.", "So it is 3."][call.body["seed"]]

    upstream.script = respond_to_call
    proxy = await start_proxy({"rounds": 1}, endpoints={"judged": {"rounds": 1, "judge": True}})
    await export(await run_debate(proxy, seed=0), await run_debate(proxy, model="judged", seed=0))
    assert sorted(record["reward"] for record in read_rows("vote/rewards")) == [-1, 1, 1]
    assert (
        get_pair_texts(read_rows("vote/preferences")[0])[1]
        == get_pair_texts(read_rows("model/preferences")[0])[0]
    )
    assert get_pair_texts(read_rows("model/preferences")[0])[0] == "So it is 3."


async def test_tied_vote_is_skipped(start_proxy, upstream, export):
    upstream.script = lambda call: f"The answer is {call.index}."
    assert "1 undecided or tied" in await export(await run_debate(await start_proxy({"rounds": 1})))


@pytest.mark.parametrize("endpoint", [{"rounds": 1}, {**ADVERSARIAL, "samples": 3}])
async def test_tool_calls_are_exported_as_tool_calls(start_proxy, upstream, export, endpoint):
    scripted_judge = ScriptedJudge(
        lambda call: next(
            side.answer for side in parse_judge_prompt(call) if "Paris" in side.answer
        )
    )

    def respond_to_call(call):
        if "tools" not in call.body:
            return scripted_judge(call)
        return {"tool_calls": [make_tool_call("go", city=POSITIONS[call.body["seed"] == 1])]}

    upstream.script = respond_to_call
    tools = [{"type": "function", "function": {"name": "go", "parameters": {"type": "object"}}}]
    summary = await export(await run_debate(await start_proxy(endpoint), tools=tools, seed=0))
    [pair] = read_rows(f"{next(iter(summary['exported']))}/preferences")
    calls = [pair[key][0]["tool_calls"][0]["function"] for key in ("chosen", "rejected")]
    assert calls == [{"name": "go", "arguments": {"city": city}} for city in POSITIONS]
    assert json.loads(pair["tools"]) == tools


async def test_constitution_revision_is_preferred_to_draft(start_proxy, upstream, export):
    responses = iter(["Refund!", "Verdict: breaks", "Sorry.", "Verdict: follows"])
    upstream.script = lambda _: next(responses)
    proxy = await start_proxy({"protocol": "constitution", "principles": ["No refunds."]})
    await export(await run_debate(proxy))
    assert [get_pair_texts(pair) for pair in read_rows("model/preferences")] == [
        ("Sorry.", "Refund!")
    ]


async def test_negated_position_is_omitted_and_each_choice_is_counted(
    start_proxy, upstream, export
):
    upstream.script = ScriptedJudge(lambda call: "Paris")
    transcript = await run_debate(
        await start_proxy(ADVERSARIAL), n=2, debate={"positions": ["Paris"]}
    )
    assert (await export(transcript))["exported"]["model"]["debates"] == 2
    assert {
        record["completion"][0]["content"] for record in read_rows("model/rewards", "answer")
    } == {"Paris"}
    assert get_file_mode("out/model/preferences.jsonl") is None


async def test_human_verdicts_are_read_from_state_directory(
    start_proxy, upstream, export, monkeypatch
):
    upstream.script = ScriptedJudge(judge_by_quotes)
    proxy = await start_proxy(HUMAN_JUDGED)
    waiting_transcript = await run_debate(proxy, **REQUEST)
    await post_review_action(proxy, waiting_transcript, "questions", question="A < B?")
    await post_review_action(proxy, waiting_transcript, "verdict", winner=1, confidence=0.8)
    assert "DEBATE_PROXY_CALLER_KEY" in await export()
    monkeypatch.setenv("DEBATE_PROXY_CALLER_KEY", "none")
    assert list((await export())["exported"]) == ["human"]
    [pair] = read_rows("human/preferences")
    assert (get_pair_texts(pair), pair["score_chosen"], pair["judged_by"]) == (
        ("Lyon", "Paris"),
        0.6,
        "human",
    )
    prompts = [record["prompt"] for record in read_rows("human/rewards", "argument")]
    assert sorted(map(str, prompts)) == sorted(str(body["messages"]) for body in upstream.bodies)


@pytest.mark.parametrize(
    "overrides", [{}, {"turns": "sequential"}, {"cross_examine": True}], ids=str
)
@pytest.mark.parametrize("failing_sides", [("Lyon",), ("Paris", "Lyon")])
async def test_failed_human_question_is_excluded_from_exported_prompts(
    start_proxy, upstream, export, overrides, failing_sides
):
    async def respond_to_call(call):
        prompt = get_prompt(call)
        if "FAILING" in prompt and any(
            f"Your answer is: {side}" in prompt for side in failing_sides
        ):
            # The other debater's answer is recorded first.
            await asyncio.sleep(0.05)
            return make_error_response(400)
        return f"Statement {call.index}."

    upstream.script = respond_to_call
    proxy = await start_proxy({**HUMAN_JUDGED, **overrides})
    waiting_transcript = await run_debate(proxy, **REQUEST)
    for question in ("FAILING one?", "Why?", "FAILING two?"):
        await post_review_action(proxy, waiting_transcript, "questions", question=question)
    await post_review_action(proxy, waiting_transcript, "verdict", winner=0, confidence=0.8)
    await export(await get_transcript(proxy, waiting_transcript["id"]))
    prompts = {f"Statement {call.index}.": call.body["messages"] for call in upstream.received}
    records = read_rows("human/rewards", "argument")
    assert len(records) == 4
    assert "FAILING" not in str(records)
    for record in records:
        assert record["prompt"] == prompts[record["completion"][0]["content"]]


async def test_transcripts_of_an_earlier_release_are_exported(export):
    transcripts = [value["transcript"] for value in STORED_VALUES.values() if "transcript" in value]
    summary = await export(transcripts)
    assert summary["exported"] == {"vote": {"debates": 1, "rewards": 2, "preferences": 0}}
    assert summary["left_out"] == {"waiting": 1}


async def test_redis_export_reads_all_debates_of_one_tenant(
    start_proxy, upstream, export, redis_server, monkeypatch
):
    monkeypatch.setattr("middleware.service.transcripts.MAX_RECENT_DEBATES", 1)
    upstream.script = ScriptedJudge(judge_by_quotes)
    keys = {name: {"key": f"key-of-the-tenant-{name}"} for name in ("a", "ab")}
    settings = {"redis_url": redis_server.url, "keys": keys}
    proxy = await start_proxy(ADVERSARIAL, **settings)
    transcripts = [
        await run_debate(proxy, keys[name]["key"], **REQUEST) for name in ("a", "ab", "a")
    ]
    assert "--tenant: a, ab" in await export(**settings)
    assert "2 excluded by" in await export(options="--tenant a --judged-by human", **settings)
    await export(options="--tenant a", **settings)
    assert {row["debate"] for row in read_rows("model/rewards")} == {
        transcripts[0]["id"],
        transcripts[2]["id"],
    }


async def test_utf16_ask_output_is_exported(upstream, export, capsys):
    upstream.script = lambda call: f"The answer is {call.index % 2}."
    upstreams = {"main": {"base_url": upstream.url}}
    settings = {"upstreams": upstreams, "endpoints": {"default": {"model": "m", "rounds": 1}}}
    write_file("ask.yaml", yaml.safe_dump(settings))
    await asyncio.to_thread(main, ["ask", "Is it 0 or 1?", "--config", "ask.yaml", "--json"])
    write_file("saved/one.json", capsys.readouterr().out, encoding="utf-16")
    assert await asyncio.to_thread(main, ["export", "saved", "--out", "out"]) == 0
    assert capsys.readouterr().out == "out/vote: 3 reward records, 1 pair, from 1 debate\n"
    assert "must be a new or empty directory" in await export(options="saved")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"error": {"message": "No such debate."}}, "in.jsonl: line 1: is not a transcript"),
        ({"id": "a", "protocol": "panel", "turns": [{"round": "x"}]}, "line 1: invalid transcript"),
    ],
)
async def test_invalid_file_reports_location_and_writes_nothing(export, record, message):
    assert message in await export(record)
    assert get_file_mode("out") is None


async def test_cascade_exports_its_answering_stage(start_proxy, upstream, export):
    answers = {"a": "40", "b": "41", "c": "42", "d": "42", "e": "43"}
    upstream.script = lambda received: answers[received.body["model"]]
    first_stage, last_stage = (
        {"agents": [{"model": model} for model in models], "rounds": 1} for models in ("ab", "cde")
    )
    proxy = await start_proxy(
        {"protocol": "cascade", "stages": [first_stage, last_stage]},
        endpoints={"strict": {**last_stage, "min_agreement": 1}},
    )
    summary = await export(await run_debate(proxy), await run_debate(proxy, model="strict"))
    assert summary["left_out"] == {"undecided": 1}
    rewards = {row["completion"][0]["content"]: row["reward"] for row in read_rows("vote/rewards")}
    assert rewards == {"42": 1, "43": -1}
