"""Files written by release 0.1.0 must load in every later release. Never regenerate them."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from selfplay.pixels.game import DebateImage, Game
from selfplay.pixels.judge import Judge
from selfplay.pixels.policy import Policy
from tests.support.datasets import CliRunner

DATA_DIRECTORY = Path(__file__).parent
TOOLS = [{"type": "function", "function": {"name": "weather"}}]
TOOL_CALL = {"name": "weather", "arguments": {"city": "Paris"}}


async def test_recorded_calls_are_replayed(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA_DIRECTORY / "calls-1.sqlite", "calls.sqlite")
    runner = CliRunner(tmp_path, upstream, capsys)
    # The URL is part of each call's key. The estimate asserts that no call will be sent to it.
    runner.settings["upstreams"]["main"]["base_url"] = "http://127.0.0.1:41113/v1"
    rows = [
        *[{"question": "What is 6 times 7?", "answer": 42}] * 2,
        {"question": "Météo à Paris ?", "tools": TOOLS, "answer": TOOL_CALL},
        {"question": "Which is a fruit?", "choices": ["a plum", "a leek"], "answer": "B"},
        {"question": "How long is too long?", "answer": 1},
    ]
    runner.write_dataset(rows, default={"agents": 3, "rounds": 1})
    estimate = await runner.run("eval", "--calls calls.sqlite --json --estimate")
    assert estimate["estimate"]["most"]["calls"] == 0

    summary = await runner.run("eval", "--calls calls.sqlite --json")
    score = summary["endpoints"]["default"]
    assert (score["correct"], score["failed"], score["unreadable"], score["tokens"]) == (
        3,
        1,
        0,
        36,
    )
    assert score["latency"]["p95"] == pytest.approx(0.0954524)
    assert summary["failed_calls"] == {"The prompt is too long.": 3}


async def test_stored_labels_are_exported(start_proxy, tmp_path):
    shutil.copy(DATA_DIRECTORY / "marks-1.sqlite", tmp_path / "records.sqlite")
    proxy = await start_proxy()
    lines = (await proxy.http.get("/console/api/marked.jsonl")).text.splitlines()
    plain, with_tools, judged = map(json.loads, lines)
    assert (plain["question"], plain["answer"]) == ("What is 6 times 7?", "42")
    assert [turn["content"] for turn in with_tools["messages"]] == ["Be brief.", "Météo à Paris ?"]
    assert (with_tools["tools"], json.loads(with_tools["answer"])) == (TOOLS, TOOL_CALL)
    assert (judged["choices"], judged["answer"]) == (["Ann", "Bob"], "Bob")
    assert judged["source"] == "Bob took the key."
    labels = (await proxy.http.get("/console/api/marks")).json()["data"]
    assert [label["endpoint"] for label in labels] == ["court", "default", "default"]


def test_stored_judge_and_policy_reproduce_a_game(tmp_path):
    """Both were trained on digit d as a bar in row 2d. Their weights are rounded to compress."""
    with tarfile.open(DATA_DIRECTORY / "pixels-1.tar.xz") as archive:
        for name in ("judge.npz", "policy.npz"):
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
    judge, policy = Judge.load_weights(tmp_path), Policy.load_weights(tmp_path)
    arrays = (
        judge.embeddings,
        judge.bias,
        policy.pixel_embeddings,
        policy.keys,
        policy.context_weights,
    )
    assert [abs(array).sum() for array in arrays] == pytest.approx(
        [5065.75, 11.96798, 66, 144.5, 426.78]
    )

    image = np.zeros((28, 28), np.uint8)
    image[14, 8:16], image[24, 8:16] = 200, 90
    game = Game(DebateImage(judge, image.ravel(), 7), 3, honest_first=True)
    game.play_to_end(policy.choose_move, Game.find_best_move)
    assert game.revealed[::2] == [401, 400]
    assert game.compute_odds() == pytest.approx(27.307, rel=1e-3)
