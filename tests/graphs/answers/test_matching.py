import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.answers import ParsedQuestion, extract_answer, find_medoid_index, group_answers

QUESTION = ParsedQuestion({"messages": [{"role": "user", "content": "How much is it?"}]})
DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, max_examples=150)


async def extract_from_text(text, question=QUESTION):
    return await extract_answer({"content": text}, question)


async def group_texts(*texts):
    return (await group_answers([await extract_from_text(text) for text in texts])).groups


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], []),
        (["", "1", "2", "2", "1", "3", "3", "3"], [[5, 6, 7], [1, 4], [2, 3]]),
        (["18", "$18", "$18 a day"], [[0, 1, 2]]),
        (["5", "5 km", "5 m"], [[0], [1], [2]]),
        (["5", "5 m", "5 km", "5 km"], [[0, 2, 3], [1]]),
        (["$5 a day", "$5 a week", "$5"], [[0], [1], [2]]),
    ],
)
async def test_groups_are_sorted_by_size_then_first_index(texts, expected):
    assert await group_texts(*texts) == expected


@DETERMINISTIC_SETTINGS
@given(st.lists(st.sampled_from(["5", "5 km", "5 m", "$5", "$5 a day", "5 a day", "6", ""])))
async def test_every_answer_is_in_one_group_whose_members_do_not_conflict(texts):
    answers = [await extract_from_text(text) for text in texts]
    groups = (await group_answers(answers)).groups
    assert sorted(i for group in groups for i in group) == [i for i, a in enumerate(answers) if a]
    for group in groups:
        members = [answers[index] for index in group]
        assert all(
            a.canonical_key == b.canonical_key and a.is_compatible_with(b)
            for a in members
            for b in members
        )


@DETERMINISTIC_SETTINGS
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from(["{}", "It is {:,}.", "**Answer:** {}", "So we get \\boxed{{{:,}}}", "{}.00"]),
)
async def test_number_matches_itself_but_not_its_successor(number, style):
    assert await group_texts(str(number), style.format(number), style.format(number + 1)) == [
        [0, 1],
        [2],
    ]


FRAGMENTS = [
    *"0179AB.,:;!?-/^=$%()[]{}\\*_#<>\"'\n\n   ",
    *["the answer is ", "Answer:", "**", "\\boxed{", "\\frac", "```", "Wait, ", " or ", " and "],
    *["not ", "km", "one ", "half", "是", "十", "٣", "²", "½", "İ", "ß", "\ud800", "July ", "So "],
    *["(a) ", "(b) ", " is ", "1,000", "e9", "million", " because ", "yes", "Paris", "oops "],
]
ANY_TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join) | st.text(max_size=40)
QUESTION_TEXTS = [
    "",
    "How many?",
    "Who?",
    "Where?",
    "Is it?",
    "Which, x or y?",
    "Pick\nA. 1\nB. so",
    "Why?",
]


@settings(DETERMINISTIC_SETTINGS, max_examples=600)
@given(ANY_TEXT, st.sampled_from(QUESTION_TEXTS) | ANY_TEXT)
async def test_extraction_is_deterministic_for_any_text(text, question_text):
    question = ParsedQuestion({"messages": [{"role": "user", "content": question_text}]})
    answer = await extract_from_text(text, question)
    question.answer_cache.clear()
    assert await extract_from_text(text, question) == answer


@pytest.mark.parametrize(
    "fragment", [*"1a $(*\n", "1,", "answer is ", "\\boxed{", "<think>", "A. "]
)
async def test_final_marker_of_a_huge_reply_is_extracted(fragment):
    filler = fragment * (400_000 // len(fragment))
    question = ParsedQuestion({"messages": [{"role": "user", "content": f"{filler}\nHow many?"}]})
    answer = await extract_from_text(f"Working.\n{filler}\nDone.\n\nThe answer is 42.", question)
    assert answer.text == "42"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["alone"], 0),
        (["same", "same", "same"], 0),
        (["", "one", "two"], 1),
        (["Rain is due.", "The cat sat.", "The cat sat on the mat.", "A dog sat on the mat."], 2),
        (["明天会下雨", "猫坐在垫子上", "猫坐在垫子上睡觉"], 1),
        (["बारिश होगी", "बिल्ली सो रही है", "बिल्ली अभी सो रही है"], 1),
        (["other words " * 40_000, "the cat sat " * 40_000, "the cat ran " * 40_000], 1),
    ],
)
async def test_medoid_is_the_text_most_similar_to_the_others(texts, expected):
    assert await find_medoid_index(texts) == expected
