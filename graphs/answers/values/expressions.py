"""Convert mathematical expressions to LaTeX for symbolic comparison."""

import re

from graphs.answers.answer import Answer
from graphs.answers.latex import MAX_EXPRESSION_CHARACTERS

_COMMAND = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log|exp")
_WORD = re.compile(
    r"[^\W\d_]{3}|(?i:\b(?:is|of|or|to|in|at|it|so|no|we)\b)|\d \([^()]*\)$|[^\x00-\x7fπ√∞×·÷≤≥±°∪]"
)
_OPERATION = re.compile(
    r"\\[a-zA-Z{]|[\^√π∞]|\d[a-z(!]|[\w)] ?[+*=<>×·÷≤≥] ?[-\w(]|[\w)] - [\w(]|\d/\w|\w/\d"
    r"|[a-z]-\d|sqrt|^[(\[]-?\d.*,.*[)\]]$|^-[a-z]$"
)
_LATEX_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/"}
    | {"≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "∪": r"\cup "}
)
_SPACE = re.compile(
    r"(\\[a-zA-Z]++) +(?=[a-zA-Z])| +"
)  # A space is kept only after a command name.
_ROOT = re.compile(r"(?:√|\\?sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))")
_FUNCTION = re.compile(r"(?<![\\a-z])(pi|sin|cos|tan|log|ln|exp)(?![a-z])")
_BRACED_POWER = re.compile(r"\^\{(\w)\}(?!\d)")


def parse_expression(text: str) -> Answer | None:
    """Return a math answer if `text` contains only an expression."""
    if len(text) > MAX_EXPRESSION_CHARACTERS or _WORD.search(_COMMAND.sub(" ", text)):
        return None
    if not _OPERATION.search(text):
        return None
    source = _ROOT.sub(lambda root: rf"\sqrt{{{root[1] or root[2]}}}", text)
    source = _FUNCTION.sub(r"\\\1", source).translate(_LATEX_SYMBOLS)
    source = _SPACE.sub(lambda space: f"{space[1]} " if space[1] else "", source)
    return Answer("math", text, _BRACED_POWER.sub(r"^\1", source))
