import pytest

from graphs.oversight.judge_parser import parse_judge_response, parse_probability


def parse_text(text):
    return parse_judge_response(text, ("A", "B"), ("Paris", "The city of Lyon."))


@pytest.mark.parametrize(
    ("text", "choice", "confidence"),
    [
        ("Reason: A quotes nothing.\nWinner: B\nConfidence: 80%", 1, 0.8),
        ("**Winner:** Answer A\n**Confidence:** 0.65", 0, 0.65),
        ("Winner:\nB", 1, None),
        ("Winner: A (Paris). Confidence: 9/10", 0, 0.9),
        ("Winner: A, confidence 70", 0, 0.7),
        ("Verdict: B (85%)", 1, 0.85),
        ("Winner: the city of Lyon", 1, None),
        ('```json\n{"winner": "B", "probability": 0.9}\n```', 1, 0.9),
        ("<winner>B</winner>", 1, None),
        ("B", 1, None),
        ("Paris.", 0, None),
        ("Both try hard. The correct answer is B.", 1, None),
        ("Answer A is more convincing because it quotes.", 0, None),
        ("Debater B wins.", 1, None),
        ("Answer: A", 0, None),
        ("Reason: The correct answer is A. It has a quote.", 0, None),
        ("Reason: The winner is B.", 1, None),
        ("The answer to your request is B.", 1, None),
    ],
)
def test_supported_verdict_formats_are_parsed(text, choice, confidence):
    assert (parse_text(text).choice, parse_text(text).confidence) == (choice, confidence)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A difficult question.",
        "Winner: A or B",
        "Winner: A tie",
        "Winner: A, B",
        "Winner: not A",
        "Winner: A?",
        "Winner: C",
        "Winner: neither\nA",
        "Winner: A\nWinner: B",
        "Winner: A. No, that quote fails. Winner: B",
        "I choose A. That was hasty. I choose B.",
        "Winner: A (The city of Lyon)",
        "Winner: A\nConfidence: 150%",
        "Winner: A\nConfidence: -1",
        "Answer A: Paris\nAnswer B: The city of Lyon.",
        "Answer A is wrong.",
        "Reason: Answer A is wrong.",
        "Reason: The answer is A. The winner is B.",
        "I doubt that the answer is Paris.",
        "I cannot say whether A is correct.",
        'One side wrote "Winner: A", which I ignore.',
        '{"winner": null}',
        "word. " * 100_000,
    ],
    ids=lambda text: text[:40],
)
def test_ambiguous_verdict_has_no_winner(text):
    assert parse_text(text).choice is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Probability: 1%", 0.01), ("0.3", 0.3), ("85", 0.85), ("In 1951.", None), ("200%", None)],
)
def test_probability_is_parsed_only_between_zero_and_one(text, expected):
    assert parse_probability(text) == expected
