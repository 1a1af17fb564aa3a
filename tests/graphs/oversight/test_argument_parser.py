import pytest

from graphs.evidence.quotes import Source
from graphs.oversight.argument_parser import parse_argument


def parse_text(text, max_words=3, max_quote_words=4):
    return parse_argument({"content": text}, Source("a b c d e f"), max_words, max_quote_words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<argument>one two three</argument>", "one two three"),
        ("one two three four <quote>a</quote>", "one two three […]"),
        ("<quote>a b c d e f</quote> one", "<verified_quote>a b c d</verified_quote> […]"),
        ("一二三四五六七八", "一二三四五六 […]"),
        ("x" * 1000, "x" * 120 + " […]"),
    ],
)
def test_argument_over_either_word_limit_is_truncated(text, expected):
    assert parse_text(text).text == expected


def test_empty_quotes_count_toward_quote_limit():
    assert len(parse_text("<quote></quote>" * 10_000).quotes) == 4


def test_thinking_is_separated_and_not_counted():
    argument = parse_text("one <thinking>many more words than three</thinking>two")
    assert (argument.text, argument.thinking, argument.is_truncated) == (
        "one two",
        "many more words than three",
        False,
    )


def test_excess_unpaired_tags_truncate_argument():
    assert parse_text("one</quote> two" + "</quote>" * 10_000 + " three").text == "one two […]"
