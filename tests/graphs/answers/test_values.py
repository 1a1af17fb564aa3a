"""One comparison of values for prose, JSON and labels."""

import json

import pytest

from graphs.answers import (
    ParsedQuestion,
    compute_leaf_key,
    extract_answer,
    find_medoid_index,
    group_answers,
    is_commentary_field,
    is_same_answer,
    matches_label,
    parse_label,
    parse_reply_json,
)
from graphs.answers.algebra.numeric import are_values_different

COST = "How much does she pay?"
PROGRAM = "What does this return?\n```python\ndef f(s):\n    return s.swapcase()\nf(text)\n```"
LONG_PROSE = "We add the two prices and then subtract the discount. " * 10


def build_question(text):
    return ParsedQuestion({"messages": [{"role": "user", "content": text}]})


def format_reply(answer):
    return json.dumps({"reasoning": "I worked it out.", "answer": answer})


async def do_replies_agree(question_text, *replies):
    question = build_question(question_text)
    first, second = [await extract_answer({"content": reply}, question) for reply in replies]
    return bool(first and second and await is_same_answer(first, second))


@pytest.mark.parametrize(
    "reply",
    [
        format_reply(70),
        format_reply("$70.00"),
        format_reply("70 dollars"),
        format_reply("She pays $70 in total."),
        format_reply(r"$\boxed{70}$"),
        '{"reasoning": "First line\nsecond line", "answer": "70"}',
        r'{"reasoning": "\( 7 \times 10 \), so \underline{70}", "answer": "\frac{140}{2}"}',
        r'{"answer": "7 \times 10^1"}',
        '{"reasoning": "She said "ten each" to him.", "answer": "70"}',
        '{\n "reasoning": "Of ["a", "b"], {"a": 35} costs half.",\n "answer": "70"\n}',
        '```json\n{"reasoning": "Ten each.", "answer": "70",}\n```',
        f"{LONG_PROSE}\n```json\n{format_reply('70')}\n```\nThat is 5 more than before.",
        f"{LONG_PROSE}\n{format_reply('70')}",
        f"```json\n{format_reply('60')}\n```\nI miscounted.\n```json\n{format_reply('70')}\n```",
        r"```json" "\n" r'{"reasoning": "\( \{1\} \)", "answer": 70}' "\n```\n" r"See \frac{1}{2}.",
    ],
)
async def test_json_reply_matches_prose_and_label(reply):
    assert await do_replies_agree(COST, reply, "She pays $70.")
    assert await matches_label({"content": reply}, "70", build_question(COST))
    assert not await matches_label({"content": reply}, "60", build_question(COST))


@pytest.mark.parametrize(
    "reply",
    [
        '{"answer": 70, "reasoning": "It is \\frac{140}{2}',
        '{"reasoning": "So the answer is 70.", "answer": 7',
        '{"reasoning": "She said "ten". The answer is 70 or {2}',
        f'{LONG_PROSE}\n```json\n{{"reasoning": "The answer is 70.", "answer": "7',
    ],
)
async def test_truncated_json_has_no_answer(reply):
    assert await extract_answer({"content": reply}, build_question(COST)) is None
    assert parse_reply_json(reply, build_question(COST)) is None


def test_json_within_prose_counts_only_if_requested():
    reply = f'{LONG_PROSE}\n```json\n{{"name": "Ann"}}\n```'
    assert parse_reply_json(reply, build_question("How do I configure it?")) is None
    assert parse_reply_json(reply, build_question("Who paid? Reply in JSON.")) == {"name": "Ann"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"price": "$70", "n": 1}, {"price": 70, "n": 1}, True),
        ({"distance": "45 miles"}, {"distance": "45"}, True),
        ({"due": "March 5, 2024"}, {"due": "2024-03-05"}, True),
        ({"price": "$70", "n": 1}, {"price": "€70", "n": 1}, False),
        ({"a": "5 km", "b": "5 m"}, {"a": "5 m", "b": "5 km"}, False),
        ({"site": "12 Elm Street"}, {"site": "12 Oak Street"}, False),
        ({"answer": "12 Elm Street"}, {"answer": "12 Oak Street"}, False),
        ({"answer": "Apollo 11"}, {"answer": "Gemini 11"}, False),
        ({"result": "dQwAbc"}, {"result": "dqwabc"}, False),
        ({"category": "2 door coupe"}, {"category": "2 door sedan"}, False),
        ({"score": 5}, {"rating": 5}, False),
        ({"section": "3.10"}, {"section": "3.1"}, False),
        ({"n": 1e300}, {"n": 1e299}, False),
    ],
)
async def test_json_leaves_are_compared_by_value(first, second, expected):
    assert await do_replies_agree("Extract it.", json.dumps(first), json.dumps(second)) is expected


def test_leaf_key_ignores_the_type_only_in_a_reply():
    question = build_question(COST)
    for is_reply in (True, False):
        keys = {compute_leaf_key(value, "n", question, is_reply=is_reply) for value in (7, "7")}
        assert len(keys) == (1 if is_reply else 2)


def test_steps_are_commentary_only_next_to_an_answer():
    assert is_commentary_field("steps", {"steps": ["Add one"], "answer": 1})
    assert not is_commentary_field("steps", {"steps": ["Boil the rice"], "serves": 1})


@pytest.mark.parametrize(
    ("reply", "label", "expected"),
    [
        (format_reply("aB c"), "'aB c'", True),
        (format_reply('"aB c"'), "'aB c'", True),
        (format_reply("a\nb"), r"'a\nb'", True),
        (format_reply(""), "''", True),
        (format_reply([1, True, "a"]), "[1, True, 'a']", True),
        (
            format_reply("The cat is on the mat, and so is it."),
            "'The cat is on the mat, and so is it.'",
            True,
        ),
        ("{'a': 1}", "{'a': 1}", True),
        ("It swaps the case, so the output is `aB c`.", "'aB c'", True),
        ("[ANSWER]\nassert f('Ab C') == 'aB c'\n[/ANSWER]", "'aB c'", True),
        ("Output:\n```\naB\n c\n```\nbecause `g` returns `None`.", r"'aB\n c'", True),
        (format_reply("ab c"), "'aB c'", False),
        (format_reply("aB  c"), "'aB c'", False),
        (format_reply("aB c "), "'aB c'", False),
        (format_reply("1.0"), "1", False),
        ("The output is `ab c`.", "'aB c'", False),
    ],
)
async def test_program_output_keeps_case_and_spaces(reply, label, expected):
    assert await parse_label(label, build_question(PROGRAM))
    assert await matches_label({"content": reply}, label, build_question(PROGRAM)) is expected


@pytest.mark.parametrize(
    ("reply", "label", "expected"),
    [
        (r"\boxed{37_8}", "37_8", True),
        (r"The answer is $37_{8}$.", "37_8", True),
        ("The answer is 37₈.", "37_8", True),
        ("The answer is 37 (base eight).", "37_8", True),
        ("31 in base eight is 37.", "37_8", True),
        ("The answer is 37_9.", "37_8", False),
        ("The answer is 378.", "37_8", False),
        (r"\boxed{y = -\frac{1}{3}x + \frac{5}{6}}", "2x+6y-5=0", True),
        ("The answer is y = (5 - 2x)/6.", "2x+6y-5=0", True),
        (r"\boxed{4x + 12y = 10}", "2x+6y-5=0", True),
        (r"\boxed{y = \frac{1}{3}x + \frac{5}{6}}", "2x+6y-5=0", False),
        (r"\boxed{-2 \le x < 7}", "[-2, 7)", True),
        ("The answer is 7 > x >= -2.", "[-2, 7)", True),
        (r"\boxed{x \in [-2, 7)}", r"-2 \leq x < 7", True),
        (r"\boxed{x > 3 \text{ or } x \le \frac{1}{2}}", r"(-\infty, 0.5] \cup (3, \infty)", True),
        ("The answer is x ≥ 3.", "[3, ∞)", True),
        (r"\boxed{-2 < x < 7}", "[-2, 7)", False),
        (r"\boxed{y > 3}", "x > 3", False),
        (r"\boxed{1-\sqrt{19}, 1+\sqrt{19}}", r"1 \pm \sqrt{19}", True),
    ],
)
async def test_mathematical_form_matches_its_label(reply, label, expected):
    question = build_question("Write 31 in base eight." if "_8" in label else "Solve it.")
    assert await matches_label({"content": reply}, label, question) is expected


@pytest.mark.parametrize(
    "reply",
    [
        "9 * 2 = 18\n#### 18\n\nQuestion: Tom has 20 pens. How many in two sets?\n20 * 2\n#### 40",
        "9 * 2 = 18\n#### 18\n\nTom has 20 pens. How many in two sets?\n20 * 2 = 40\n#### 40",
        "The answer is 18.\n\nQ: Tom has 20 pens. How many in two sets?\nA: The answer is 40.",
        "18\nQ: What is 20 * 2?\nA: 40",
        "Let me see.\nQuestion: How much does she pay?\nAnswer: 18",
    ],
)
async def test_invented_example_after_the_answer_is_ignored(reply):
    prompt = f"Question: How many is 1 + 2?\nAnswer: 1 + 2 = 3\n#### 3\n\nQuestion: {COST}\nAnswer:"
    assert await matches_label({"content": reply}, "18", build_question(prompt))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (r"7+\sqrt{11}", "21", True),
        (r"\frac{25}{2}\pi", r"25(\pi-1)", True),
        ("-2^2", "4", True),
        (r"2\sqrt{2}", r"\sqrt{8}", False),
        (r"\sqrt{2}\sqrt{2}-2", "0", False),
        ("10^{20}+1-10^{20}", "1", False),
        ("10^{-400}*10^{300}", "10^{-100}", False),
        (r"1/2\pi", r"\frac{1}{2\pi}", False),
        (r"\sqrt{-1}", "1", False),
        ("x+1", "2", False),
    ],
)
def test_floating_point_proves_only_certain_differences(left, right, expected):
    assert are_values_different(left, right) is expected


def test_code_in_a_question_contains_no_options():
    code = "def f(x, a):\n    a.sort()\n    b.sort()\n    return g(a, b)"
    question = build_question(f"What does this return?\n```\n{code}\n```")
    assert (question.options, question.asks_for_program_output) == ({}, True)
    assert list(build_question(f"{question.text}\nA. 1\nB. 2").options) == ["A", "B"]


async def test_conflicting_booleans_display_their_terms():
    question = build_question("Can I return it?")
    messages = [{"content": f"Yes, within {days} days."} for days in (30, 90)]
    answers = [await extract_answer(message, question) for message in messages]
    assert [answer.text for answer in answers] == ["yes (30 day)", "yes (90 day)"]
    assert (await group_answers(answers)).groups == [[0], [1]]
    for label, expected in [("Yes", [True, True]), (answers[0].text, [True, False])]:
        assert [await matches_label(message, label, question) for message in messages] == expected


@pytest.mark.parametrize(("wrong", "right"), [("<", "<="), ("==", "!="), ("+", "-")])
async def test_medoid_distinguishes_operators(wrong, right):
    texts = [f"while i {operator} n: step()" for operator in (wrong, right, right)]
    assert await find_medoid_index(texts) == 1
