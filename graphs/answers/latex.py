"""Simplify LaTeX to plain text, and find boxed answers."""

import re

MAX_EXPRESSION_CHARACTERS = 200

# Applied in order. Each entry is (required substring, pattern, replacement).
_REWRITES = [
    (required_substring, re.compile(pattern), replacement)
    for required_substring, pattern, replacement in [
        ("$$", r"\$\$", ""),
        ("\\", r"\\(?:(?<!\\\\)[()\[\]]|(?:left|right|displaystyle|[bB]igg?)(?![a-z])|!)", ""),
        # Between two prices the second dollar sign follows a space or precedes a digit.
        ("$", r"\$(?<!\\\$)(?! )((?:\\\$|[^$\n]){1,200})(?<![ \\(*])\$(?!\d)", r"\1"),
        ("$ ", r"\$ (?<![\\\d]\$ )(?<!\d \$ )([^$\n]{1,200}) \$(?!\d)", r"\1"),
        ("bf{", r"\\(?:textbf|mathbf)\{([^{}]{0,200})\}", r"**\1**"),
        ("{", r"\\(?:text|textrm|textit|mathrm|mbox|operatorname) ?\{([^{}]{0,200})\}", r"\1"),
        ("\\", r"\\(?:(?<!\\\\)[,;: ]|q?quad)", " "),
        ("~", r"~(?<=\d~)", " "),
        ("{,}", r"\{,\}", ","),
        ("\\", r"\\([$%])", r"\1"),
        ("\\circ", r"\^ ?(?:\\circ|\{\\circ\})", "°"),
        ("\\degree", r"\\degree", "°"),
        ("\\approx", r"\\approx", "≈"),
        ("frac", r"\\[dt]frac", r"\\frac"),
        ("frac", r"\\frac ?(\d|\{\d+\}) ?(\d)", r"\\frac{\1}{\2}"),
        ("frac", r"\\frac ?(\d)\{", r"\\frac{\1}{"),
        ("{{", r"\{\{(\d+)\}\}", r"{\1}"),
        ("frac", r"(\d) ?\\frac\{(\d+)\}\{(\d+)\}(?! ?[\\(^]|\w)", r"\1 \2/\3"),
        (
            "frac",
            r"\\frac(?<![\w})^/]\\frac)\{(-?\d+)\}\{(\d+)\}(?! ?[\\(^]| ?[a-zA-Z]\b|\w)",
            r"\1/\2",
        ),
        ("  ", r"  +", " "),
    ]
]
_PYTHON_POWER = re.compile(r"\*\*(?<=(?<![A-Za-z]{2})[a-z\d)]\*\*)(?=\d)")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BRACE = re.compile(r"(?<!\\)[{}]")


def simplify_latex(text: str) -> str:
    """Remove math delimiters, spacing and font commands, and rewrite simple fractions as a/b."""
    if "**" in text:
        text = _PYTHON_POWER.sub("^", text)
    if "\\" in text or text.count("$") > 1:
        for required_substring, pattern, replacement in _REWRITES:
            if required_substring in text:
                text = pattern.sub(replacement, text)
    return text


def find_boxes(text: str) -> list[tuple[int, int, str]]:
    """Return the start offset, end offset and content of each closed `\\boxed{…}`."""
    boxes = []
    offset = 0
    while opening_match := _BOX.search(text, offset):
        depth, offset = 1, opening_match.end()
        for brace in _BRACE.finditer(text, offset, offset + 2 * MAX_EXPRESSION_CHARACTERS):
            depth += 1 if brace[0] == "{" else -1
            offset = brace.end()
            if depth == 0:
                boxes.append(
                    (opening_match.start(), offset, text[opening_match.end() : brace.start()])
                )
                break
    return boxes
