import tomllib
from pathlib import Path

import pytest

from graphs.answers import ParsedQuestion, extract_answer, group_answers, matches_label

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]
]
LABELED_CASES = [case for case in CASES if "labels" in case]


def build_question(text):
    return ParsedQuestion({"messages": [{"role": "user", "content": text}]})


@pytest.mark.parametrize(
    ("question", "label", "reply"),
    [
        (case["question"], label, reply)
        for case in LABELED_CASES
        for label, replies in case["labels"].items()
        for reply in replies
    ],
)
async def test_reply_matches_its_label(question, label, reply):
    assert await matches_label({"content": reply}, label, build_question(question))


@pytest.mark.parametrize("case", LABELED_CASES, ids=lambda case: case["question"][:40])
async def test_replies_group_by_label(case):
    question = build_question(case["question"])
    rows = [(label, reply) for label, replies in case["labels"].items() for reply in replies]
    answers = [await extract_answer({"content": reply}, question) for _, reply in rows]
    groups = (await group_answers(answers)).groups
    labels = [sorted({rows[index][0] for index in group}) for group in groups]
    assert sorted(labels) == sorted([label] for label in case["labels"])


@pytest.mark.parametrize(
    ("question", "reply"),
    [(case["question"], reply) for case in CASES for reply in case.get("open", [])],
)
async def test_open_ended_reply_has_no_answer(question, reply):
    assert await extract_answer({"content": reply}, build_question(question)) is None


@pytest.mark.parametrize(
    ("question", "label", "reply"),
    [
        (case["question"], label, reply)
        for case in CASES
        for label, replies in case.get("not", {}).items()
        for reply in replies
    ],
)
async def test_reply_does_not_match_a_wrong_label(question, label, reply):
    assert not await matches_label({"content": reply}, label, build_question(question))
