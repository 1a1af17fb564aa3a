"""`eval` in one process, and a human judge who uses `serve` in another."""

import asyncio
import json

import pytest

from tests.support.programs import COMMAND, clean_environment, wait_until
from tests.support.proxy import run_proxy_process

KEYS = {"app": {"key": "app"}, "mira": {"key": "mira", "role": "reviewer", "tenant": "app"}}
HUMAN_ENDPOINT = {"protocol": "adversarial", "model": "m", "rounds": 1, "judge": {"human": True}}
# Paris (index 0) is always correct: two verdicts are correct, one is wrong and one is undecided.
WINNERS = {"Where is Ada?": 0, "Where is Bob?": 0, "Where is Cy?": 1, "Where is Di?": None}
ROW = {"choices": ["Paris", "Lyon"], "answer": "A", "source": "All took the train. ZEBRA."}


@pytest.mark.parametrize("storage", ["sqlite", "redis"])
async def test_eval_scores_human_verdicts_posted_to_a_server(upstream, tmp_path, storage, request):
    upstream.script = lambda _: "<thinking>SECRET</thinking><quote>took the train</quote>"
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "keys": KEYS,
        "endpoints": {"default": HUMAN_ENDPOINT},
    }
    if storage == "redis":
        settings["redis_url"] = request.getfixturevalue("redis_server").url
    rows = [json.dumps({"question": question, **ROW}) for question in WINNERS]
    (tmp_path / "data.jsonl").write_text("\n".join(rows))

    async with run_proxy_process(tmp_path, settings) as server:
        http = server.http
        http.headers["authorization"] = "Bearer mira"
        eval_process = await asyncio.create_subprocess_exec(
            *(COMMAND, "eval", "data.jsonl", "--config", server.config, "--json"),
            cwd=tmp_path,
            env=clean_environment(DEBATE_PROXY_STATE_DIR=str(tmp_path)),
            stdout=asyncio.subprocess.PIPE,
        )

        async def get_full_queue():
            assert eval_process.returncode is None
            queue = (await http.get("/v1/reviews")).json()["data"]
            return len(queue) == len(WINNERS) and queue

        try:
            for entry in await wait_until(get_full_queue, 120):
                url = f"/v1/debates/{entry['id']}"
                question_response = await http.post(
                    f"{url}/questions", json={"question": "Which train?"}
                )
                assert question_response.json()["docket"]["questions_left"] == 2
                verdict = {"winner": WINNERS[entry["question"]], "confidence": 0.9}
                verdict_response = await http.post(f"{url}/verdict", json=verdict)
                assert verdict_response.json()["status"] == "finished"
                assert not any(
                    word in question_response.text + verdict_response.text
                    for word in ("ZEBRA", "SECRET")
                )
            output, _ = await asyncio.wait_for(eval_process.communicate(), 120)
        finally:
            if eval_process.returncode is None:
                eval_process.kill()
                await eval_process.communicate()
        assert (await http.get("/v1/reviews")).json()["data"] == []

    score = json.loads(output)["endpoints"]["default"]
    assert (eval_process.returncode, score["correct"], score["accuracy"]) == (0, 2, 0.5)
