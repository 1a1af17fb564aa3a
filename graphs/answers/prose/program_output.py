"""Find a program's output in a reply, before the prose rules normalize its case and spaces."""

import re

from graphs.answers.lexicon import RETRACTION

_COPULA = r"(?: is| will be| would be)?[*: \n]++"
_FENCE = r"```(?:\w{1,9})?\n([^`]{1,2000}?)\n```"
_INLINE = r"""(?:`([^`\n]{1,500})`|('[^\n]{0,500}'|"[^\n]{0,500}")(?=[*.]*+(?:\n|\Z)))"""
_BARE_OUTPUT = r"[\[({].*[\])}]|assert .*|`[^`]+`|\S*[^\s.*]|(?!(?i:it|the|this) )[^.:*`]{1,60}"
# In order of precedence: an explanation often says what an inner call returns.
_OUTPUT_PATTERNS = [
    re.compile(pattern)
    for pattern in [
        r"(?s)\[ANSWER\]\s*+(.{1,2000}?)\s*\[/ANSWER\]|<answer>(.{1,2000}?)</answer>",
        rf"\A(?:{_FENCE}|({_BARE_OUTPUT}))\Z",
        rf"(?i:output|answer){_COPULA}(?:{_FENCE}|{_INLINE})",
        rf"(?i:prints?|printed|result|returns?){_COPULA}(?:{_FENCE}|{_INLINE})",
    ]
]


def find_program_output(reply: str) -> str | None:
    """Return the output if `reply` contains only that, or delimits it and does not retract it."""
    for pattern in _OUTPUT_PATTERNS:
        if matches := list(pattern.finditer(reply)):
            remainder = reply[matches[-1].end() :].lower()
            is_revised = "answer" in remainder or RETRACTION.search(remainder)
            return None if is_revised else "".join(matches[-1].groups(""))
    return None
