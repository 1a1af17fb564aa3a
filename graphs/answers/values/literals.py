"""Parse the output of a program, in which case and whitespace are significant."""

import re

from graphs.answers.answer import Answer
from graphs.answers.text import escape_surrogates

_MAX_DISPLAY_CHARACTERS = 200
_ASSERTION = re.compile(r"(?:assert )?\w+\(.*\) == (?=\S)")
_ESCAPED_QUOTE = re.compile(r"""\\(['"])""")


def parse_literal(text: str) -> Answer:
    """Return an answer that ignores only the quotes around a string, and how it is escaped."""
    if assertion := _ASSERTION.match(text):
        text = text[assertion.end() :]
    if len(text) > 2 and text[0] == text[-1] == "`":
        text = text.strip("`")
    content, stripped_text = text, text.strip()
    if len(stripped_text) > 1 and stripped_text[0] == stripped_text[-1] in "'\"":
        content = _ESCAPED_QUOTE.sub(r"\1", stripped_text[1:-1])
    key = escape_surrogates(content).replace("\n", r"\n").replace("\t", r"\t")
    return Answer("literal", escape_surrogates(text[:_MAX_DISPLAY_CHARACTERS]) or "''", key)
