import pytest

from graphs.core.reasoning import (
    THINKING_BLOCKS,
    THINKING_TAG_PATTERN,
    is_closing_tag,
    split_reasoning,
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": None}, ("", "")),
        ({"content": " plain \n"}, ("", " plain \n")),
        ({"content": "\n<think>a</think>\n\nb"}, ("a", "b")),
        ({"content": "<think>a</think><thinking>b</thinking>c"}, ("a\n\nb", "c")),
        ({"content": "<|channel>thought\n41\n<channel|>42"}, ("41", "42")),
        ({"content": "41\n<channel|>42"}, ("41", "42")),
        ({"content": '< Thoughts kind="x">a</THOUGHTS >b'}, ("a", "b")),
        ({"content": "[THINK]a[/THINK]b"}, ("a", "b")),
        ({"content": "<think>never closed"}, ("never closed", "")),
        ({"content": "opened by the template\n</think>\n\nb"}, ("opened by the template", "b")),
        ({"content": "b", "reasoning": "a"}, ("a", "b")),
        ({"content": "b", "reasoning": "a", "reasoning_content": "a"}, ("a", "b")),
        ({"content": "b", "reasoning": {"effort": "low"}}, ("", "b")),
        ({"content": [{"type": "text", "text": "<think>a</think>"}, {"text": "b"}]}, ("a", "b")),
        (
            {"content": [{"type": "thinking", "thinking": [{"text": "a"}]}, {"text": "b"}]},
            ("a", "b"),
        ),
    ],
)
def test_leading_reasoning_is_split_from_visible_text(message, expected):
    assert split_reasoning(message) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Models write <think>this</think> first.",
        "The block ends at `</think>`.",
        "The block ends with </think> and then the reply starts.",
        "```html\n</think>\n```",
    ],
)
def test_tag_inside_visible_text_is_preserved(text):
    assert split_reasoning({"content": text}) == ("", text)


@pytest.mark.parametrize(("opening_tag", "closing_tag"), THINKING_BLOCKS.items())
def test_every_tag_in_the_table_is_recognized(opening_tag, closing_tag):
    text = f"{opening_tag}a{closing_tag}b"
    assert split_reasoning({"content": text}) == ("a", "b")
    assert list(map(is_closing_tag, THINKING_TAG_PATTERN.finditer(text))) == [False, True]
