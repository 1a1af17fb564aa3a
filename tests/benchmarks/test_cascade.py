"""The replay benchmark's upstream, folds and baselines, on a small synthetic recording."""

import gzip
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer

from benchmarks import cascade
from benchmarks.policy_scores import RowScore, compute_accuracy, compute_cost, score_random_routing
from benchmarks.recorded_upstream import create_app, run_recorded_upstream

REFERENCE = cascade.REFERENCE_MODEL
PRICES = {REFERENCE: 10, "small-a": 0.1, "small-b": 0.2}


def make_row(index):
    """Each small model is wrong on a different fifth of the rows."""
    errors = {REFERENCE: 0, "small-a": index % 5 == 0, "small-b": index % 5 == 1}
    return {
        "id": index,
        "messages": [{"role": "user", "content": f"What is {index} plus 100?"}],
        "answer": str(index + 100),
        "replies": [
            {"model": model, "content": f"It is {index + 100 + error}.", "correct": not error}
            for model, error in errors.items()
        ],
    }


async def test_upstream_replays_only_recorded_requests():
    row = make_row(1)
    body = {"model": "small-b", "messages": row["messages"]}
    async with TestClient(TestServer(create_app([row]))) as client:
        completion = await (await client.post("/v1/chat/completions", json=body)).json()
        assert completion["choices"][0]["message"]["content"] == "It is 102."
        assert completion["usage"] == {
            "prompt_tokens": 5,
            "completion_tokens": 3,
            "total_tokens": 8,
        }
        for changes in ({"model": "other"}, {"messages": row["messages"] * 2}):
            response = await client.post("/v1/chat/completions", json=body | changes)
            assert response.status == 400
            assert (await response.json())["error"]["code"] == "not_recorded"
        assert await (await client.get("/counts")).json() == {"small-b": 1, "unrecorded": 2}


def test_folds_test_each_row_once_and_never_train_on_it():
    folds = [cascade.split_fold(13, fold) for fold in range(cascade.FOLD_COUNT)]
    assert all(sorted(training + test) == list(range(13)) for training, test in folds)
    assert cascade.merge_folds([test for _, test in folds]) == list(range(13))


def test_unrecorded_reply_is_not_scored():
    with pytest.raises(ValueError, match="row 1"):
        cascade.is_correct(make_row(1), "It is 7.")


def test_random_routing_selects_on_training_rows_and_matches_cost():
    scores_by_model = {
        "best in training": [RowScore(0.5, 1), RowScore(0, 1)],
        "best in test": [RowScore(0, 1), RowScore(1, 1)],
        "reference": [RowScore(1, 5), RowScore(1, 5)],
    }
    scores = score_random_routing(scores_by_model, [0], [1], mean_cost=2)
    assert (compute_accuracy(scores), compute_cost(scores)) == (0.25, 2)


def test_tuned_cascade_answers_held_out_rows_at_lower_cost(tmp_path):
    recording_path = tmp_path / "sums.jsonl.gz"
    lines = "".join(json.dumps(make_row(index)) + "\n" for index in range(60))
    recording_path.write_bytes(gzip.compress(lines.encode()))
    prices = {model: {"input": price, "output": price} for model, price in PRICES.items()}
    (tmp_path / "prices.json").write_text(json.dumps(prices))
    with run_recorded_upstream(recording_path) as upstream:
        replay = cascade.Replay(recording_path, upstream, tmp_path)
        summary = replay.run_tune("sums", range(50), has_labels=False, options=["--margin=10%"])
        reference = {"protocol": "direct", "model": REFERENCE}
        scores, reference_scores = replay.score_endpoints(
            [
                (endpoint, range(50, 60))
                for endpoint in (cascade.select_endpoint(summary), reference)
            ]
        )
    assert compute_accuracy(scores) == 1
    # Both small models answer every row, and the reference answers two rows in five.
    assert compute_cost(scores) / compute_cost(reference_scores) == pytest.approx(0.43)
